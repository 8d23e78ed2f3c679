"""Whether a reply depends on the requests before it, or beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Refused
from perfpar.suites.server import arithmetic, texts
from perfpar.suites.server.logprobs import judge_reading
from perfpar.suites.server.margin import judge_text, within_margin
from perfpar.suites.server.replies import LOST, Reply, shared_length
from perfpar.suites.server.session import ServerSession

_BLOCKS = (256, 128, 64, 32, 16, 8)  # tokens that caches keep together
_PREFIX_REPLY_TOKENS, _TOGETHER_REPLY_TOKENS = 8, 24
# By how far the shared part lies past a block's end. A short tail leaves the last word to what
# may have leaked, and a long one reaches the end of the next small block.
_TAIL_TOKENS = {1: 17, 0: 3, -1: 2}
_HEADING = "Harbour notes. "


def _judge(session: ServerSession, reply: Reply) -> Verdict:
    return judge_reading(session, session.read(reply))


def _verdict(
    session: ServerSession,
    replies: Sequence[tuple[str, Reply]],
    repeats: Sequence[tuple[str, Reply, Reply]],
) -> Verdict:
    """A wrong reply shows a leak if others are right, or if the same prompt gave another before."""
    session.read_all([reply for _, reply in replies])  # in one pass, for all that follows
    for when, first, second in repeats:
        if first.text.rstrip(LOST) != second.text.rstrip(LOST):
            for reply in (second, first):
                if not within_margin(session, session.read(reply)):
                    return replace(_judge(session, reply), metrics={}).about(
                        f"the reply changed {when}"
                    )
    verdict = worst(_judge(session, reply).about(when) for when, reply in replies)
    if verdict.passed:
        whole = judge_text(session, (session.read(reply) for _, reply in replies))
        verdict = worst([verdict, whole])
    if verdict.status is Status.FAIL and not arithmetic.is_sound(session):
        return arithmetic.left_unjudged("no reply changed, but its replies are wrong even alone")
    return replace(verdict, metrics={})


def _sharing(session: ServerSession, is_chat: bool | None) -> Iterator[tuple[str, str]]:
    """The longest first, so that each shares just that much with every prompt before it."""
    original = session.original
    room = min(session.room(_PREFIX_REPLY_TOKENS, is_chat), _BLOCKS[0] + 24)
    first = original.cut(_HEADING + texts.LONG, room)
    yield "for the first prompt", first
    ids, other = (session.prompt_ids(session.prompt(text, is_chat)) for text in (first, "0"))
    before = shared_length(ids, other)
    words = texts.ASIDE.split()
    for number, (block, past) in enumerate((b, p) for b in _BLOCKS for p in _TAIL_TOKENS):
        if 0 < block + past - before < room - 2:
            shared = original.cut(first, block + past - before)
            tail = " " + " ".join(words[number:])
            if original.encode(tail)[0] == original.encode(first[len(shared) :])[0]:
                tail = tail[1:]
            when = f"after a prompt that shares its first {block + past} tokens"
            yield when, shared + original.cut(tail, _TAIL_TOKENS[past])
    start = original.cut(first, 40)
    yield "after a prompt that goes on from it", start
    yield (
        "after a prompt that differs only in its first word",
        start.replace("Harbour", "Kitchen", 1),
    )
    yield "after a prompt that differs only in one word", start.replace("ferry", "train", 1)


def no_leak_prefix(session: ServerSession) -> Verdict:
    is_chat, logprobs = arithmetic.sharpest_way(session)
    replies, refusal = [], None
    for when, text in _sharing(session, is_chat):
        question = session.question(text, _PREFIX_REPLY_TOKENS, is_chat, logprobs)
        try:
            replies.append((when, session.ask(question)))
        except Refused as too_long:
            refusal = too_long
    if refusal and not replies:
        raise refusal
    when = "after prompts that share a prefix with it"
    repeats = [(when, reply, session.ask(reply.question)) for _, reply in (replies[-3], replies[0])]
    return _verdict(session, [*replies, *((when, again) for _, _, again in repeats)], repeats)


def no_leak_concurrent(session: ServerSession) -> Verdict:
    is_chat, logprobs = arithmetic.sharpest_way(session)
    count = session.settings.concurrency
    # Their lengths differ, so that a batch needs padding, and its rows end at different steps.
    prompts = [f"{'So: ' * (n // 12)}{texts.OPENINGS[n % 12]}" for n in range(count)]
    prompts[1] = session.original.cut(texts.ASIDE, 70)
    questions = [
        session.question(text, _TOGETHER_REPLY_TOKENS - 3 * (n % 4), is_chat, logprobs)
        for n, text in enumerate(prompts)
    ]
    # Together first: a cache that the prompts had filled alone would spare them a shared prefill.
    together = session.ask_together(questions)
    alone = list(map(session.ask, questions))
    again = session.ask_together(questions[::-1])[::-1]
    when = f"beside {count - 1} other requests"
    repeats = [
        (when, *pair) for both in (together, again) for pair in zip(alone, both, strict=True)
    ]
    return _verdict(session, [(when, reply) for reply in together + again], repeats)
