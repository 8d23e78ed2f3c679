"""Rows for the optional settings: the logit bias, and the three penalties."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

import numpy as np

from perfpar.core.verdict import Mismatch, Status, Verdict
from perfpar.suites.sampler.draws import SamplerUnderTest
from perfpar.suites.sampler.reference import PENALTIES_OFF, LogitRow, penalised

PARTS = ("logit_bias", *PENALTIES_OFF)
_LIVE = 6
_LEAD = 0.125  # of the best logit over the next: several roundings in float16
_CHOICES = {
    "repetition_penalty": (1, 0.5, 0.8, 1.1, 1.3, 2, 2, 4),
    "presence_penalty": (0, -2, -0.5, 0.3, 0.6, 1, 1.5, 2),
    "frequency_penalty": (0, -1, -0.3, 0.2, 0.4, 0.7, 1, 2),
}
_BIASES = (0, 0, 0, 0, 0, 0, -2, -1, -0.375, 0.5, 1, 2, 3, -100, -np.inf)
_FILTERS = ({"temperature": 0.5}, {"temperature": 2}, {"top_k": 2}, {"top_p": 0.6}, {"min_p": 0.4})


def _greedy_rows(parts: Sequence[str], dtype: str, vocab: int, length: int) -> Iterator[LogitRow]:
    """Random rows, each with a clear winner. The first and last token take part, since padding
    of −1 is often read as one of them."""
    random = np.random.default_rng([vocab, length, *map(PARTS.index, parts)])
    live = np.linspace(0, vocab - 1, _LIVE).astype(int)
    while True:
        logits, bias = np.full(vocab, -200, dtype), np.zeros(vocab, np.float32)
        logits[live] = np.round(random.normal(random.choice([-3, -1, 0, 2]), 1, _LIVE) * 8) / 8
        logits[random.choice(live)] = random.choice([-np.inf, 0, -1, 1])
        bias[live] = random.choice(_BIASES, _LIVE)
        settings: dict[str, Any] = {n: random.choice(_CHOICES[n]) for n in parts if n in _CHOICES}
        if settings:
            seen = random.choice(live, random.integers(0, 9))
            if length:  # a few tokens, anywhere among very many of one other
                filler = np.full(random.integers(length // 2, length), random.choice(live))
                seen = np.insert(filler, random.integers(0, len(filler), len(seen)), seen)
                if "frequency_penalty" in settings:
                    settings["frequency_penalty"] *= 2 / length
            settings["history"] = seen.tolist()
        if "logit_bias" in parts and random.random() < 0.9:
            # A large bias must outweigh an equally large logit.
            token, large = random.choice(live), random.choice([0, 0, 10, -10, 200, -200])
            logits[token] += large
            bias[token] -= large
            settings["logit_bias"] = bias
        row = LogitRow("a greedy row", logits, temperature=0, **settings)
        second, best = np.sort(penalised(row)[live])[-2:]
        if best > -50 and best - second > _LEAD:
            yield row


def _drawn_rows(parts: Sequence[str], dtype: str) -> list[LogitRow]:
    """The parts change the order of the tokens, so they must come before each other step.

    Every value is exact in float16, after each step too.
    """
    values: dict[str, Any] = {
        "logit_bias": np.array([0, -1.5, 1.75, 0, 0.25], np.float32),
        "repetition_penalty": 4,
        "presence_penalty": 1.25,
        "frequency_penalty": 0.75,
    }
    settings = {name: values[name] for name in parts}
    if settings.keys() & PENALTIES_OFF:
        settings["history"] = [1, 3, 1]
    row = LogitRow("a reordered row", np.array([1, 2, -0.5, 1.5, 0.875], dtype), **settings)
    return [replace(row, **setting) for setting in _FILTERS]


def inputs(parts: Sequence[str], dtype: str) -> list[LogitRow | list[LogitRow]]:
    """For one part alone, or else for each mixture: rows to draw from, and greedy batches."""
    mixtures = [each for size in range(2, len(parts) + 1) for each in combinations(parts, size)]
    # vocabulary, length of the history, rows
    sizes = [(_LIVE, 0, 96)] if mixtures else [(_LIVE, 0, 256), (_LIVE, 5000, 64), (70_001, 0, 24)]
    found: list[LogitRow | list[LogitRow]] = []
    for used in mixtures or [tuple(parts)]:
        for vocab, length, count in sizes:
            found.append(list(islice(_greedy_rows(used, dtype, vocab, length), count)))
        found += _drawn_rows(used, dtype)
    return found


def _each_alone(sampler: SamplerUnderTest, rows: Sequence[LogitRow]) -> Iterator[Verdict]:
    # Rows in which a part happens to be off would pass a sampler that refuses that part.
    most = max(len(row.settings_in_use()) for row in rows)
    for row in rows:
        if len(row.settings_in_use()) == most:
            with sampler.skipping_if_refused():
                yield from judge_greedy(sampler, [row])


def judge_greedy(sampler: SamplerUnderTest, rows: Sequence[LogitRow]) -> Iterator[Verdict]:
    """One batch, in which every row has its own settings; else, if that is refused, row by row."""
    seeds = np.arange(1, len(rows) + 1, dtype=np.uint64)
    try:
        ids = sampler.draw(rows, seeds)
    except NotImplementedError:
        if len(rows) == 1:
            raise
        yield from _each_alone(sampler, rows)
        return
    for at, row in enumerate(rows):
        if ids[at] != (best := penalised(row).argmax()):
            message = f"on {row}: drew {ids[at]}, expected {best}"
            if len(rows) > 1 and sampler.draw([row], seeds[[at]])[0] == best:
                message += f", as row {at} of {len(rows)}, with padding; alone it is right"
            yield Verdict(Status.FAIL, message, mismatch=Mismatch((at,), str(best), str(ids[at])))
