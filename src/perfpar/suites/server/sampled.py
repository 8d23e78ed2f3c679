"""The tokens behind a sampled reply, with the reference's logits for each.

No margin tells which spelling of such a text is the server's. Its log-probabilities or its stream
may. Otherwise the usual spelling is followed until another one becomes likely too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfpar.core.arrays import Array
from perfpar.suites.server.replies import LOST, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Place, ReplyText
from perfpar.suites.server.tokens import Ids

# A token that looks the same as the usual one counts unless it is so many nats less likely. One
# that ends elsewhere must be followed by just the rest, so it counts only if it is the likelier.
_LEAST_ALIKE = 4.0


class Sampled(NamedTuple):
    """One step."""

    logits: Array
    ids: Sequence[int]  # that it may have drawn
    is_guess: bool


class _Spelled(NamedTuple):
    text: ReplyText
    ids: Ids
    is_named: bool = False
    is_by_chunk: bool = False  # so that where each token ends is known
    is_counted: bool = False  # the server wrote just so many tokens


def _spelled(session: ServerSession, reply: Reply) -> _Spelled:
    original, is_chat = session.original, reply.question.is_chat or session.templates_completions
    text = ReplyText.of(original, reply.text.partition(LOST)[0], is_chat)
    if named := text.follow([original.named_by(token) for token in reply.scored])[0]:
        return _Spelled(text, named, is_named=True)
    if not text.whole:
        return _Spelled(text, ())
    space = " " * (original.strips_first_space and not text.whole[0].isspace())
    first, *rest = (chunk.text for chunk in reply.chunks)
    pieces = [*map(original.continuation, [space + first, *rest])]
    ids = tuple(id for piece in pieces for id in piece)
    count = reply.question.max_tokens if reply.finish == "length" else reply.completion_tokens
    is_single = all(len(piece) == 1 or original.is_fragment(piece[0]) for piece in pieces if piece)
    if is_single and count and 0 <= count - len(ids) <= (len(pieces) > 1):  # the last may not show
        return _Spelled(text, ids, is_by_chunk=True)
    ids = original.continuation(space + text.whole)
    return _Spelled(text, ids, is_counted=reply.finish == "length" and count == len(ids))


def _steps(spelled: _Spelled, rows: Array, temperature: float) -> Iterator[Sampled]:
    text, place = spelled.text, spelled.text.start
    for number, (id, logits) in enumerate(zip(spelled.ids, rows, strict=False)):
        if spelled.is_named:
            yield Sampled(logits, [id], False)
            continue
        if not (then := text.after(place, id)):
            return
        others = [
            other
            for other, end in _rivals(text, place, logits).items()
            if other != id
            and ((is_alike := end[:2] == then[:2]) or not spelled.is_by_chunk)
            and (logits[id] - logits[other]) / temperature < _LEAST_ALIKE * is_alike
            and not (spelled.is_counted and number + 1 + len(text.guess(end)) > len(spelled.ids))
        ]
        yield Sampled(logits, [id, *others], not spelled.is_by_chunk)
        if others:  # the context of what follows is not known
            return
        place = then


def _rivals(text: ReplyText, place: Place, logits: Array) -> dict[int, Place]:
    """The tokens that fit there, with where each leads. The likeliest may be white space."""
    rest = text.whole[place.at :]
    ids = text.original.starts_of(rest)
    if place.trims:
        ids += [*text.original.starts_of(" " + rest), int(logits.argmax())]
    return {id: end for id in ids if id < len(logits) and (end := text.after(place, id))}


def read_sampled(session: ServerSession, replies: Sequence[Reply]) -> Iterator[Iterator[Sampled]]:
    """All of them share a pass over the weights."""
    from perfpar.suites.server.scoring import Continuation

    spellings = [_spelled(session, reply) for reply in replies]
    prompts = (session.prompt_ids(reply.question.prompt) for reply in replies)
    asked = [Continuation(x, each.ids[:-1]) for x, each in zip(prompts, spellings, strict=True)]
    temperatures = (reply.question.fields["temperature"] for reply in replies)
    return map(_steps, spellings, session.reference.logits(asked, is_rough=True), temperatures)
