"""The prompt that the model saw, going by the server's count of it and by the replies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Refused, Skip
from perfpar.suites.server import arithmetic, penalty, texts
from perfpar.suites.server.logprobs import judge_logprobs
from perfpar.suites.server.margin import judge_text, quoted
from perfpar.suites.server.replies import Chat, Prompt, Question, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.tokens import ChatTokenizer, Ids

Mistake = Callable[[Prompt], Ids]

_REPLY_TOKENS = 24


def _without_default_system(original: ChatTokenizer, chat: Chat) -> str:
    """A later turn shows how the template writes a user's message with nothing before it."""
    whole = original.render(chat)
    if chat[0][0] == "system":
        return whole
    earlier: Chat = (("user", "a"), ("assistant", "b"))
    turn = original.render((*earlier, *chat)).removeprefix(original.render(earlier, False))
    if not whole.endswith(turn):
        return whole
    # What stands before the system's turn is a BOS, unless every turn begins with it.
    bos = original.tokenizer.bos_token or ""
    return (bos if whole.startswith(bos) and not turn.startswith(bos) else "") + turn


def _mistakes(session: ServerSession) -> Iterator[tuple[str, Mistake]]:
    original, right = session.original, session.prompt_ids

    def rendered(write: Callable[[Chat], str]) -> Mistake:
        return lambda p: right(p) if isinstance(p, str) else original.encode(write(p))

    def changed(change: Callable[[Ids], Ids], kinds: tuple[type, ...]) -> Mistake:
        return lambda p: change(right(p)) if isinstance(p, kinds) else right(p)

    yield "a lost default system prompt", rendered(lambda c: _without_default_system(original, c))
    bos = original.tokenizer.bos_token_id
    bos = original.model.config.get("bos_token_id") if bos is None else bos
    end = sorted(original.ends)[:1]
    for kinds in ((str, tuple), (tuple,), (str,)):  # at both endpoints, or at one
        if bos is not None:
            sample = texts.CHATS[0] if tuple in kinds and not session.chat_refusal else "a"
            name = "a doubled BOS" if right(sample)[0] == bos else "a BOS that the original lacks"
            yield name, changed(lambda ids: (bos, *ids), kinds)
            yield "a missing BOS", changed(lambda ids: ids[ids[0] == bos :], kinds)
        yield "an EOS after the prompt", changed(lambda ids: (*ids, *end), kinds)
    yield (
        "a wrong chat template, with no generation prompt",
        rendered(lambda chat: original.render(chat, False)),
    )
    yield (
        "a wrong chat template, which drops the system's message",
        rendered(lambda chat: original.render(chat[chat[0][0] == "system" :])),
    )


def _questions(session: ServerSession) -> Iterator[Question]:
    if not session.chat_refusal:
        for chat in texts.CHATS:
            with suppress(Skip):  # some templates take no system's message
                room = session.original.model.context - len(session.prompt_ids(chat))
                if room > 1:
                    yield Question(chat, min(_REPLY_TOKENS, room - 1))
    if not session.completions_refusal:
        yield session.question(texts.OPENINGS[0], arithmetic.REPLY_TOKENS)


def _replies(session: ServerSession) -> list[Reply]:
    """With log-probabilities where an endpoint has them, and they can be trusted."""
    scored = arithmetic.first_logprobs(session)
    replies = []
    for question in _questions(session):
        if scored and question.is_chat:
            with suppress(Refused):
                replies.append(session.ask_once(replace(question, logprobs=True)))
                continue
        replies.append(session.ask_once(question))
    return replies


def _verdict_on(session: ServerSession, replies: Sequence[Reply], ids: Mistake) -> Verdict:
    prompts = [ids(each.question.prompt) for each in replies]
    return judge_text(session, session.read_all(replies, prompts))


def _sharper(session: ServerSession, replies: Sequence[Reply], verdict: Verdict) -> Verdict:
    """A slip that keeps the count may change no token, but it moves the log-probabilities."""
    if session.completions_refusal or not arithmetic.logprobs_at(session, False).passed:
        return verdict
    scored = judge_logprobs(session, [session.read(reply) for reply in replies if reply.scored])
    return scored if scored.status is Status.FAIL else verdict


def _diagnosis(
    session: ServerSession, replies: Sequence[Reply], counts: Sequence[int | None]
) -> str | None:
    """A known mistake that gives the server's counts, and if possible its replies."""
    prompts = [reply.question.prompt for reply in replies]
    tried, fitting_counts = [[*map(session.prompt_ids, prompts)]], []
    for name, mistake in _mistakes(session):
        with suppress(Skip):
            ids = [*map(mistake, prompts)]
            if ids in tried or any(
                n not in (None, len(i)) for n, i in zip(counts, ids, strict=True)
            ):
                continue
            tried.append(ids)
            if _verdict_on(session, replies, mistake).passed:
                return f"it looks like {name}, since the replies fit that"
            fitting_counts += [name] * any(counts)
    if fitting_counts and (session.completions_refusal or not arithmetic.is_sound(session)):
        return f"it looks like {fitting_counts[0]}, going by the counts alone"
    return None


@lru_cache(maxsize=1)
def prompt_template(session: ServerSession) -> Verdict:
    session.endpoints()
    replies = _replies(session)
    counts = [reply.prompt_tokens if session.counts_prompts else None for reply in replies]
    miscounted = [
        f"it counted {count} tokens where the original makes {expected}, for "
        f"{quoted(reply.question.text)} ({'chat' if reply.question.is_chat else 'plain prompt'})"
        for reply, count in zip(replies, counts, strict=True)
        if count not in (None, expected := len(session.prompt_ids(reply.question.prompt)))
    ]
    verdict = _verdict_on(session, replies, session.prompt_ids)
    if verdict.passed and not miscounted:
        verdict = _sharper(session, replies, verdict)
    if verdict.status is not Status.FAIL and not miscounted:
        remark = session.chat_refusal and f"only plain prompts were tried: {session.chat_refusal}"
        return replace(verdict, message=verdict.message or remark or "", metrics={})

    diagnosis = _diagnosis(session, replies, counts)
    if not (miscounted or diagnosis or arithmetic.is_sound(session)):
        return arithmetic.left_unjudged("its replies are wrong for any prompt that was tried")
    if not (miscounted or diagnosis) and penalty.is_penalised(session, session.read_all(replies)):
        return replace(verdict, message=f"{verdict.message}. {penalty.CAUSE}", metrics={})
    has_chat = any(reply.question.is_chat for reply in replies)
    diagnosis = diagnosis or f"it looks like a wrong {'chat template' if has_chat else 'tokenizer'}"
    parts = [diagnosis, *miscounted[:1], *[verdict.message] * (not verdict.passed)]
    ratio = None if verdict.passed else verdict.error_ratio
    return Verdict(Status.FAIL, "; ".join(parts), ratio, verdict.mismatch, {}, verdict.evidence)


def is_sound_everywhere(session: ServerSession) -> bool:
    """As `is_sound`, for a case that asks at both endpoints."""
    return arithmetic.is_sound(session) and prompt_template(session).status is not Status.FAIL
