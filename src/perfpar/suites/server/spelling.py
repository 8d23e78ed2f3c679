"""Finding the tokens behind a reply: a spelling of its text in which each is within the margin.

Encoding the text again need not give the server's tokens. So that is only the first guess, which
one pass of the reference scores. Where another token fits the text better, the search goes on from
there, with one more pass.
"""

import codecs
import heapq
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from perfpar.suites.server.declared import Allowance
from perfpar.suites.server.replies import LOST, Reply
from perfpar.suites.server.tokens import ChatTokenizer, Ids

Row = dict[int, float]  # log-probabilities by id, the best first
Spelling = tuple[tuple["Step", ...], Row | None]  # the `steps` and `after` of a `Reading`
# It yields the tokens so far and a guess at the rest, and is sent the reference's rows for them.
Search = Generator[tuple[Ids, Ids], list[Row], Spelling]

_PASSES_A_TOKEN, _SPARE_TOKENS = 2, 8
# Another spelling of an early word changes little that follows, and there are ever so many.
_CHARACTERS_REVISED, _SPELLINGS_TO_A_PLACE = 24, 2
_CHARACTERS_A_TOKEN = 3


class Place(NamedTuple):
    at: int = 0  # in the text
    pending: bytes = b""  # the start of a character
    trims: bool = False  # whether white space may have been left out here


@dataclass(frozen=True)
class Step:
    id: int | None  # None where no token spells what follows
    row: Row
    start: int
    end: int

    @property
    def best(self) -> int:
        return next(iter(self.row))

    @property
    def gap(self) -> float:
        return float("inf") if self.id is None else self.row[self.best] - self.row[self.id]


@dataclass(frozen=True)
class Reading:
    """What the reference makes of a reply."""

    reply: Reply
    prompt: Ids
    steps: tuple[Step, ...]  # up to the first that left the margin, unless the server named more
    after: Row | None  # the row after the whole text, if the search got there

    def could_go_on_with(self, is_meant: Callable[[int], bool], margin: float) -> bool:
        row = self.after or {}
        return any(max(row.values()) - row[id] <= margin for id in filter(is_meant, row))


@dataclass(frozen=True)
class ReplyText:
    """A reply's text. Servers differ in what they show of broken characters, so none is kept."""

    original: ChatTokenizer
    whole: str
    trimmed: bool  # whether the server may have stripped its ends

    @classmethod
    def of(cls, original: ChatTokenizer, text: str, is_chat: bool) -> "ReplyText":
        whole = text.encode(errors="ignore").decode().replace(LOST, "")
        return cls(original, whole, is_chat or original.strips_first_space)

    @property
    def start(self) -> Place:
        return Place(trims=self.trimmed)

    def after(self, place: Place, id: int) -> Place | None:
        """Where a token leads, or None if it does not fit the text."""
        data = place.pending + self.original.bytes_of(id)
        shown, used = codecs.utf_8_decode(data, "ignore", False)
        shown = shown.replace(LOST, "")
        if self.whole.startswith(shown, place.at):
            return Place(place.at + len(shown), data[used:], place.trims and not shown)
        if id in self.original.markup:
            return Place(place.at, place.pending, True)
        for kept in (shown[1:], shown.lstrip()) if place.trims and shown[0].isspace() else ():
            if self.whole.startswith(kept, place.at):
                return Place(place.at + len(kept), data[used:], not kept)
        if self.trimmed and shown.rstrip() == self.whole[place.at :]:
            return Place(len(self.whole))
        return None

    def guess(self, place: Place) -> Ids:
        rest = self.whole[place.at :]
        if place.pending and rest:
            character = rest[0].encode()
            if character.startswith(place.pending):
                ending = self.original.spell_bytes(character[len(place.pending) :])
                return ending + self.original.continuation(rest[1:])
        return self.original.continuation(rest) if rest else ()

    def follow(self, named: Sequence[Sequence[int]]) -> tuple[Ids, Place]:
        """The tokens that the server has named, as far as they are clear and fit the text."""
        ids: list[int] = []
        place = self.start
        for meanings in named:
            fitting = [(id, then) for id in meanings if (then := self.after(place, id))]
            if len(fitting) != 1:
                break
            ids.append(fitting[0][0])
            place = fitting[0][1]
        return tuple(ids), place


def spell(
    text: ReplyText,
    named: Sequence[Sequence[int]],
    allowance: Allowance,
    max_tokens: int,
    room: int,
) -> Search:
    """Best first, where a token costs its gap and earns a little for each character it spells."""
    limit, margin = min(max_tokens + _SPARE_TOKENS, room), allowance.margin
    passes = _PASSES_A_TOKEN * limit
    known, known_end = text.follow(named[:limit])
    rows: dict[Ids, Row] = {}

    def score(ids: Ids, place: Place) -> Generator[tuple[Ids, Ids], list[Row], None]:
        nonlocal passes
        if ids not in rows:
            passes -= 1
            rest = known + text.guess(known_end) if not ids else text.guess(place)
            rest = rest[: limit - len(ids)]
            for number, row in enumerate((yield ids, rest)):
                rows.setdefault(ids + rest[:number], row)

    def choices(ids: Ids, place: Place) -> Iterator[tuple[Step, Place]]:
        row = rows[ids]
        for id in known[len(ids) : len(ids) + 1] or row:
            if id in row and (then := text.after(place, id)):
                yield Step(id, row, place.at, then.at), then

    order = count()
    reward = max(allowance.mean_gap, 1e-9) * 2 / _CHARACTERS_A_TOKEN
    waiting: list[tuple[float, int, Ids, tuple[Step, ...], Place]] = [(0, 0, (), (), text.start)]
    furthest: tuple[tuple[Step, ...], Place] = ((), text.start)
    record = (0, 0, 0)
    arrivals: Counter[tuple[Place, int]] = Counter()
    while waiting:
        cost, _, ids, steps, place = heapq.heappop(waiting)
        if (reached := (min(len(ids), len(known)), place.at, len(place.pending))) > record:
            furthest, record = (steps, place), reached
        if place.at == len(text.whole) and len(ids) >= len(known):
            yield from score(ids, place)
            return steps, rows[ids]
        arrival = place, sum(step.start == place.at for step in steps)  # some tokens show nothing
        arrivals[arrival] += 1
        if arrivals[arrival] > _SPELLINGS_TO_A_PLACE or place.at < record[1] - _CHARACTERS_REVISED:
            continue
        if passes <= 0:
            return furthest[0], None  # undecided, so only what was found counts
        if len(ids) >= limit:
            if 2 * sum(step.end > step.start for step in steps) > limit:
                return steps, None  # it has ignored max_tokens, which another case judges
            continue
        yield from score(ids, place)
        for step, then in choices(ids, place):
            if (step.gap <= margin or len(ids) < len(known)) and step.id is not None:
                total = cost + step.gap - reward * (then.at - place.at)
                entry = (total, -next(order), (*ids, step.id), (*steps, step), then)
                heapq.heappush(waiting, entry)
    # It has left the margin, by the best token that takes the text on from the furthest place.
    steps, place = furthest
    ids = tuple(step.id for step in steps if step.id is not None)
    yield from score(ids, place)
    onwards = [step for step, _ in choices(ids, place) if step.gap > margin]
    unspelled = Step(None, rows[ids], place.at, place.at + 1)
    shown = [step for step in onwards if step.end > step.start] or onwards
    return (*steps, min(shown, key=lambda step: step.gap, default=unspelled)), None
