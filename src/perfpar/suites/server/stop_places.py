"""Where in a server's own reply stop strings are placed, so that each tries something."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from perfpar.errors import Skip
from perfpar.suites.server.replies import LOST, Reply
from perfpar.suites.server.session import ServerSession

_NEVER = "\u2603\u2603"  # ends a stop string that no reply completes
KINDS_OF_STOP = 9  # that `placed_stops` places in a reply that max_tokens ends
IN_LAST_TOKEN = "in the last token"
AT_END_TOKEN = "that has begun when the end token comes"


def _token_spans(session: ServerSession, reply: Reply) -> list[tuple[int, int]]:
    """Those of the server's own tokens, where the reference can tell them."""
    with suppress(Skip):
        if LOST not in reply.text and (reading := session.read(reply)).after is not None:
            return [(step.start, step.end) for step in reading.steps if step.end > step.start]
    return session.original.offsets(reply.text)


def placed_stops(session: ServerSession, base: Reply) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Stop strings cut from the server's own reply, each with what it tries."""
    text = base.text
    spans = _token_spans(session, base)
    tokens = spans[1:]

    def first_at_home(places: list[tuple[int, int]]) -> list[str]:
        found = [(start, text[start:end]) for start, end in places]
        return [s for at, s in found if s.strip() and LOST not in s and text.find(s) == at]

    whole = first_at_home(tokens)
    inside = first_at_home([(start + 1, end - 1) for start, end in tokens])
    across = first_at_home([(a[1] - 1, b[0] + 1) for a, b in pairwise(tokens)])
    longer = first_at_home([(a[1] - 1, c[0] + 1) for a, c in zip(tokens, tokens[2:], strict=False)])
    for name, found in (("in one token", inside or whole), ("across tokens", across)):
        yield from ((name, (stop,)) for stop in found[len(found) // 3 :][:1])
    yield from (("across three tokens", (stop,)) for stop in longer[len(longer) // 2 :][:1])
    if len(whole) > 2 and text.find(whole[1]) + len(whole[1]) < text.find(whole[-1]):
        yield "that is second in the list", (whole[-1], whole[1])
    # One token completes both, so the order of the list must not decide.
    for start, end in spans:
        early = first_at_home([(at, end - 1) for at in range(end - 2, max(start - 3, -1), -1)])[:1]
        late = first_at_home([(at, end) for at in range(end - 1, max(start - 2, -1), -1)])[:1]
        if (
            end - start > 1
            and early
            and late
            and text[text.find(early[0]) : text.find(late[0])].strip()
        ):
            yield "that is listed after a later one in its token", (*late, *early)
            yield "that is listed before a later one in its token", (*early, *late)
            break
    if base.finish == "length":
        last = first_at_home([(start, len(text)) for start, _ in tokens[::-1]])
        yield from ((IN_LAST_TOKEN, (stop,)) for stop in last[:1])
    near = [*(stop + _NEVER for stop in whole[:1]), base.question.text[-6:] + text[:1]]
    if near := [stop for stop in near if stop not in text and LOST not in stop]:
        yield "that never comes", tuple(near)
    if (tail := text[max(len(text.rstrip()) - 2, 0) :]).strip() and LOST not in tail:
        is_cut = base.finish == "length"
        yield "that has begun at max_tokens" if is_cut else AT_END_TOKEN, (tail + _NEVER,)
