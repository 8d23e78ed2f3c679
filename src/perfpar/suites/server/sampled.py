"""The tokens behind a sampled reply, with the reference's logits for each.

No margin tells which spelling of such a text is the server's, so only its own word counts: the
names of its log-probabilities, the chunks of its stream, or its count of tokens.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from perfpar.core.arrays import Array
from perfpar.suites.server.replies import LOST, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import ReplyText
from perfpar.suites.server.tokens import ChatTokenizer, Ids


class Sampled(NamedTuple):
    ids: Ids
    is_certain: bool  # or else the usual spelling of the text has merely as many tokens
    logits: Array = np.empty((0, 0))


_UNCLEAR = Sampled((), False)


def _spelled(original: ChatTokenizer, reply: Reply, pieces: Sequence[str]) -> Sampled | None:
    ids = tuple(id for piece in pieces for id in original.continuation(piece))
    count = reply.question.max_tokens if reply.finish == "length" else reply.completion_tokens
    is_by_token = all(len(x) == 1 or len(original.continuation(x)) == 1 for x in pieces)
    # The last token may not show: it ends the reply, or begins a character.
    unseen = reply.finish != "length" or (is_by_token and len(pieces) > 1)
    fits = count is None or 0 <= count - len(ids) <= unseen
    return Sampled(ids, is_by_token) if ids and fits else None


def _spellings(session: ServerSession, reply: Reply) -> list[Sampled]:
    original = session.original
    text = ReplyText.of(
        original, reply.text, reply.question.is_chat or session.templates_completions
    )
    if named := text.follow([original.named_by(token) for token in reply.scored])[0]:
        return [Sampled(named, True)]
    found: list[Sampled] = []
    may_be_stripped = text.trimmed and not reply.text[:1].isspace()
    for space in (
        ("", " ")[: 1 + may_be_stripped] if reply.chunks and LOST not in reply.text else ()
    ):
        first, *rest = (chunk.text for chunk in reply.chunks)
        ways = ([space + first, *rest], [space + reply.text])
        found += islice(filter(None, (_spelled(original, reply, way) for way in ways)), 1)
    return [each._replace(is_certain=each.is_certain and len(found) == 1) for each in found]


def _likelihood(sampled: Sampled) -> float:
    rows = sampled.logits[: len(sampled.ids)]
    return float((rows[np.arange(len(rows)), sampled.ids] - special.logsumexp(rows, 1)).sum())


def read_sampled(session: ServerSession, replies: Sequence[Reply]) -> Iterator[Sampled]:
    """No tokens for a reply in which they are not clear. All share a pass over the weights."""
    from perfpar.suites.server.scoring import Continuation

    spellings = [_spellings(session, reply) for reply in replies]
    asked = [
        Continuation(session.prompt_ids(reply.question.prompt), each.ids)
        for reply, ways in zip(replies, spellings, strict=True)
        for each in ways
    ]
    logits = session.reference.logits(asked, is_rough=True)
    for ways in spellings:
        scored = [each._replace(logits=next(logits)) for each in ways]
        yield max(scored, key=_likelihood) if len(scored) > 1 else next(iter(scored), _UNCLEAR)
