"""Telling a repetition penalty that stays on from any other reason for a wrong token."""

from collections.abc import Sequence

from perfpar.suites.server import texts
from perfpar.suites.server.replies import Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading

_SIGNS, _REPLY_TOKENS, _MOST_ROUNDS = 14, 24, 3
_LEAST_SHARE = 0.85  # since the token that left the margin may have been misread
CAUSE = (
    "The cause is a repetition penalty: it passes over only tokens that it has seen, and the "
    "request cannot turn that off. For Ollama, add `PARAMETER repeat_penalty 1` to the Modelfile. "
    "Start vLLM with `--generation-config vllm`, and llama-server with `--repeat-penalty 1`"
)


def _passed_over_only_seen(session: ServerSession, readings: Sequence[Reading]) -> list[bool]:
    """For each step outside the margin: whether the context holds all that it passed over."""
    answers, margin = [], session.allowance.margin
    for reading in readings:
        seen = set(reading.prompt)
        for step in reading.steps:
            if step.id is not None:
                if better := {id for id, x in step.row.items() if x > step.row[step.id] + margin}:
                    answers.append(better <= seen)
                seen.add(step.id)
    return answers


def is_penalised(session: ServerSession, readings: Sequence[Reading]) -> bool:
    """Wrong arithmetic, too, may pass over a token that it has seen, but not time after time."""
    only_seen, is_chat = (
        _passed_over_only_seen(session, readings),
        readings[0].reply.question.is_chat,
    )
    for number in range(_MOST_ROUNDS):
        if sum(only_seen) >= len(only_seen) / 2 > 0 and len(only_seen) < _SIGNS:
            lengths = range(20 + 2 * number, 20 + 6 * _SIGNS, 6)
            prompts = (session.original.cut(texts.LONG, length) for length in lengths)
            questions = dict.fromkeys(session.question(x, _REPLY_TOKENS, is_chat) for x in prompts)
            replies = [each for each in session.ask_all([*questions]) if isinstance(each, Reply)]
            only_seen += _passed_over_only_seen(session, session.read_all(replies))
    return len(only_seen) >= _SIGNS and sum(only_seen) >= _LEAST_SHARE * len(only_seen)
