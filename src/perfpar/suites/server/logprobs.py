"""Judging the log-probabilities that a server gives for its own tokens and their rivals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from perfpar.core.verdict import Mismatch, Status, Verdict, worst
from perfpar.suites.server.margin import judge_text, quoted
from perfpar.suites.server.replies import LOST, Scored
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading, Step
from perfpar.suites.server.tokens import ChatTokenizer

_IMPOSSIBLE = -9000.0  # servers write -9999 for minus infinity
UNDERFLOW = -80.0
_FEWEST_DECIMALS, _MOST_DECIMALS = 3, 7


@dataclass(frozen=True)
class Compared:
    """One step: the chosen token first, then those of its rivals whose names are clear."""

    reading: Reading
    number: int
    ids: list[int]
    got: list[float]
    want: list[float]


def _aligned(original: ChatTokenizer, reading: Reading) -> Iterator[tuple[int, Step, Scored]]:
    """llama-server and Ollama give no entry for a token that leaves a character unfinished."""
    scored, steps = reading.reply.scored, reading.steps
    skips = len(scored) < (reading.reply.completion_tokens or len(steps))
    entries = iter(scored)
    token = next(entries, None)
    for number, step in enumerate(steps):
        if token is None or step.id is None:
            return
        meanings = original.meanings(token)
        if step.id in meanings:
            yield number, step, token
        elif not original.is_fragment(step.id):
            return
        elif not skips:
            yield number, step, token
        elif step.start == step.end:
            continue
        token = next(entries, None)


def _compared(original: ChatTokenizer, reading: Reading) -> Iterator[Compared]:
    for number, step, token in _aligned(original, reading):
        assert step.id is not None
        pairs = [(step.id, token.value)]
        for rival in token.rivals:
            meanings = [id for id in original.meanings(rival) if id in step.row]
            # Some servers give a fragment the name of the character that it ends.
            if meanings and (rival.id is not None or not original.is_fragment(step.id)):
                id = min(meanings, key=lambda id: abs(step.row[id] - rival.value))
                if not (step.row[id] < UNDERFLOW and not rival.value > UNDERFLOW):
                    pairs += [(id, rival.value)] * ((id, rival.value) not in pairs)
        ids = [id for id, _ in pairs]
        yield Compared(reading, number, ids, [v for _, v in pairs], [step.row[id] for id in ids])


def compared_steps(original: ChatTokenizer, readings: Sequence[Reading]) -> list[Compared]:
    return [step for reading in readings for step in _compared(original, reading)]


def _misnamed(original: ChatTokenizer, reading: Reading) -> str | None:
    """The entries have to spell the text, as far as plain letters and digits show."""

    def letters(data: bytes) -> bytes:
        return bytes(byte for byte in data if bytes([byte]).isalnum())

    def shown(token: Scored) -> bytes:
        ids = original.named_by(token)
        if set(ids) & original.markup:
            return b""
        return (
            original.bytes_of(ids[0]) if ids else token.data or token.name.encode(errors="ignore")
        )

    text = original.without_markup(reading.reply.text)
    named = b"".join(map(shown, reading.reply.scored))
    if letters(named) == letters(text.encode(errors="ignore")):
        return None
    return (
        f"the values belong to other steps: their tokens spell {named.decode(errors='replace')!r}, "
        f"and the text is {reading.reply.text!r}"
    )


def _wrong_rivals(
    original: ChatTokenizer, readings: Sequence[Reading], allowed: float
) -> str | None:
    """By most steps, since rivals whose names are lost or equal may drop out of a list."""
    unknown, unlikely = [], []
    for _, step, token in (each for one in readings for each in _aligned(original, one)):
        legible = [rival for rival in token.rivals if rival.name and LOST not in rival.name]
        unknown += [not original.meanings(rival) for rival in legible]
        got = sorted((rival.value for rival in token.rivals), reverse=True)
        want = sorted(step.row.values(), reverse=True)
        if len(got) > 1 and want[1] > UNDERFLOW:
            unlikely.append(got[1] < want[1] - allowed)
    if sum(unknown) > len(unknown) / 2:
        return f"{sum(unknown)} of the {len(unknown)} top_logprobs name no token of the original"
    if sum(unlikely) > len(unlikely) / 2:
        return (
            f"top_logprobs lacks the likeliest tokens at {sum(unlikely)} of {len(unlikely)} steps"
        )
    return None


def _divergence(step: Compared) -> float:
    """KL(original ‖ server), with all the tokens that are not listed counted as one."""
    _, first = np.unique(step.ids, return_index=True)
    want, got = np.exp(np.array(step.want)[first]), np.exp(np.minimum(step.got, 0)[first])
    want, got = (np.maximum(np.append(each, 1 - each.sum()), 1e-7) for each in (want, got))
    return max(float((want * np.log(want / got) - want + got).sum()), 0.0)


def _printing_error(values: Sequence[float]) -> float:
    """For a server that rounds what it prints."""
    for decimals in range(_FEWEST_DECIMALS, _MOST_DECIMALS):
        if all(round(value, decimals) == value for value in values):
            return 0.5 * 10.0**-decimals
    return 0.0


def _neighbours_fit(steps: Sequence[Compared]) -> str:
    got, want = (np.array([getattr(s, side)[0] for s in steps]) for side in ("got", "want"))
    if len(steps) > 8:
        for word, errors in (("before", got[1:] - want[:-1]), ("after", got[:-1] - want[1:])):
            if np.median(np.abs(errors)) < 0.1 * np.median(np.abs(got - want)):
                return f"; the values fit the step {word} their own"
    return ""


def judge_logprobs(session: ServerSession, readings: Sequence[Reading]) -> Verdict:
    original, allowance = session.original, session.allowance
    tokens = [token for reading in readings for token in reading.reply.scored]
    if not tokens:
        return Verdict(Status.SKIP, "the server gives no log-probabilities")
    rivals = [rival.value for token in tokens for rival in token.rivals]
    if not any(token.value for token in tokens) and not any(_IMPOSSIBLE < v < 0 for v in rivals):
        message = "every chosen token has the probability 1: the values are those after sampling"
        return Verdict(Status.SKIP, message, metrics={"tokens": len(tokens)})
    for reading in readings:
        if misnamed := _misnamed(original, reading):
            return Verdict(Status.FAIL, misnamed)
    steps = compared_steps(original, readings)
    if not steps:
        return Verdict(Status.ERROR, "nothing was compared: no entry names a token of the text")

    places = [(step, column) for step in steps for column in range(len(step.ids))]
    got = np.array([step.got[column] for step, column in places])
    errors = np.abs(got - [step.want[column] for step, column in places])
    errors = np.nan_to_num(errors, nan=math.inf, posinf=math.inf)
    slack = allowance.total + _printing_error(got.tolist())
    worst_allowed, whole_allowed = (each + slack for each in vars(allowance.logprobs).values())
    whole = float(np.sqrt(np.square(errors).mean()))
    # Few steps say little about a mean, so one of them may be as bad as any is allowed to be.
    whole_allowed = math.hypot(whole_allowed, worst_allowed / math.sqrt(len(steps)))
    ratio = max(float(errors.max()) / worst_allowed, whole / whole_allowed)
    metrics = {
        "max_log_error": float(errors.max()),
        "kl": float(np.mean([_divergence(step) for step in steps])),
        "top1": float(np.mean([not s.reading.steps[s.number].gap for s in steps])),
        "tokens": len(steps),
    }
    if ratio <= 1:
        if wrong := _wrong_rivals(original, readings, worst_allowed):
            return Verdict(Status.FAIL, wrong, metrics=metrics)
        return Verdict(Status.PASS, error_ratio=ratio, metrics=metrics)

    past = errors > worst_allowed
    step, column = places[int(past.argmax() if past.any() else errors.argmax())]
    piece = original.token(step.ids[column])["piece"]
    mismatch = Mismatch((step.number,), f"{step.want[column]:.6g}", f"{step.got[column]:.6g}")
    message = (
        f"the values are off by {whole:.2g} nats, and by {errors.max():.2g} at the worst, where "
        f"{session.declared.label} allows {whole_allowed:.2g} and {worst_allowed:.2g}"
        f"{_neighbours_fit(steps)}; {piece!r} at step {step.number} after "
        f"{quoted(step.reading.reply.question.text)} has {mismatch.got}, not {mismatch.expected}"
    )
    return Verdict(Status.FAIL, message, ratio if math.isfinite(ratio) else None, mismatch, metrics)


def judge_reading(session: ServerSession, reading: Reading) -> Verdict:
    """One reply: its text, and its log-probabilities if it has any."""
    verdict = judge_text(session, [reading]) if reading.steps else Verdict(Status.PASS)
    scored = judge_logprobs(session, [reading])
    return worst([verdict, scored]) if scored.status in (Status.PASS, Status.FAIL) else verdict
