"""Which sampled replies must be the same, and which must not. This needs no reference."""

from collections import defaultdict
from dataclasses import replace

from perfpar.suites.server import draws, texts
from perfpar.suites.server.draws import Setting
from perfpar.suites.server.margin import quoted
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.sampler import ServerSampler, at_endpoint
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.streaming import comparable

_REPEATED_TOKENS, _SEED_TRIES = 16, 12
_FINE_NOISE = 0.1  # in nats


def _text(session: ServerSession, *together: Question) -> str | None:
    """Of the reply to the first."""
    outcome, *_ = session.ask_all([replace(x, max_tokens=_REPEATED_TOKENS) for x in together])
    return comparable(outcome) if isinstance(outcome, Reply) else None


def repeated(sampler: ServerSampler, is_chat: bool, seeds: tuple[int | None, ...]) -> str | None:
    """Replies to one prompt must differ, whether their seeds differ or they have none."""
    here = sampler.taken_at(is_chat)
    said = defaultdict(set)
    for setting, reply, _ in here:
        if ("seed" in reply.question.fields) == (None not in seeds):
            said[setting, reply.question.text].add(comparable(reply))
    if any(len(each) > 1 for each in said.values()):
        return None
    hottest = max((each.setting for each in here), key=lambda each: each.temperature)
    for text in texts.OPEN_ENDED:
        pair = {_text(sampler.session, sampler.question(hottest, is_chat, text, x)) for x in seeds}
        if len(pair) > 1:
            return None
    which = "no seed" if None in seeds else "different seeds"
    what = (
        f"two requests with {which} got the same reply to each of {len(texts.OPEN_ENDED)} prompts"
    )
    return (
        f"it is greedy, or its random numbers repeat: at {hottest}, {at_endpoint(is_chat)}, {what}"
    )


def _repeats(
    session: ServerSession, alone: Question, others: list[Question], said: list[str]
) -> bool:
    """Whether the first of `others` gets a reply that `alone` got, which are kept in `said`."""
    for attempt in range(_SEED_TRIES):  # rounding may part two replies now and then
        if attempt or not said:
            said.append(_text(session, alone) or "")
        if (_text(session, *others) or "") in said:
            return True
    return False


def ignored_seed(sampler: ServerSampler, is_chat: bool) -> str | None:
    session = sampler.session
    here = sampler.taken_at(is_chat)
    # A cut leaves few tokens, and so few near ties.
    few = [x for x in here if x.setting.top_k] or [x for x in here if x.setting.top_p] or here
    setting, reply, *_ = max(few, key=lambda each: draws.surprise(each.draws[:_REPEATED_TOKENS]))
    for seed in (0, 7):  # careless code takes 0 for no seed
        question, said = sampler.question(setting, is_chat, reply.question.text, seed), list[str]()
        ways = {at_endpoint(is_chat): [replace(question, stream=session.has_streams(is_chat))]}
        # A batch changes the rounding, which parts most replies of a coarser server.
        if session.allowance.logprobs.whole < _FINE_NOISE and is_chat == session.endpoints()[0]:
            ways["beside another request"] = [question, question.given(seed=seed + 1)]
        for where, others in ways.items():
            if not _repeats(session, question, others, said):
                how = "stream" if others[0].stream else "reply"
                what = f"no {how} for {quoted(question.text)} repeated a plain reply"
                tries = f"in {_SEED_TRIES} tries with the seed {seed}"
                return f"the seed is ignored {where}: {tries}, {what}"
        if len(session.original.encode(said[-1])) > _REPEATED_TOKENS / 2:  # or else, by chance
            break
    return None


def ignored_limit(sampler: ServerSampler, limit: Setting, is_chat: bool) -> str | None:
    """Where the server's noise hides its draws, it is held to its own greedy text."""
    session = sampler.session
    for text in texts.OPEN_ENDED:
        greedy = _text(session, session.question(text, _REPEATED_TOKENS, is_chat))
        drawn = _text(session, sampler.question(limit, is_chat, text, None))
        if drawn is None or (drawn == greedy and len(drawn) > _REPEATED_TOKENS):
            return None
    return f"at {limit}, {at_endpoint(is_chat)}: no reply is its own greedy text"
