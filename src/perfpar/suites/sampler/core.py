"""The rows that a sampler may not refuse."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from perfpar.harness.refusals import Attempt, Core, refusal_of
from perfpar.suites.sampler.draws import SamplerUnderTest
from perfpar.suites.sampler.reference import LogitRow
from perfpar.suites.sampler.rows import like_a_model

_VOCABULARIES = (6, 2048, 32_000, 50_257, 128_256)
_UNFILTERED: list[dict[str, Any]] = [{}, {"temperature": 0}, {"temperature": 0.8}]
_FILTERS: list[dict[str, Any]] = [{"top_k": 50}, {"top_p": 0.9}, {"min_p": 0.05}]
_SEED_OF_64_BITS = 0x9E3779B97F4A7C15


def core_of(sampler: SamplerUnderTest) -> Core:
    """Greedy and temperature, one row a call; and each filter that it has on a short row."""

    def row(vocab: int, settings: dict[str, Any]) -> LogitRow:
        return LogitRow("one row", like_a_model(vocab, sampler.context.dtype), **settings)

    def call(row: LogitRow, batch: int = 1, seed: int = _SEED_OF_64_BITS) -> Attempt:
        return partial(sampler.draw, [row] * batch, np.full(batch, seed, np.uint64))

    def calls() -> Iterator[tuple[str, Attempt]]:
        short = row(_VOCABULARIES[0], {})
        filters = [each for each in _FILTERS if not refusal_of(call(replace(short, **each)))]
        masked = replace(short, logits=np.array([0, -np.inf, 1, -np.inf], short.logits.dtype))
        rows = [row(*pair) for pair in product(_VOCABULARIES, _UNFILTERED + filters)]
        yield from ((str(each), call(each)) for each in [*rows, masked])

    others = product((1, 2, 4, 2048), _UNFILTERED + _FILTERS, (1, 16))
    return Core(
        calls(),
        "judge only cases of which it refuses nothing, with --case or cases=",
        (call(row(vocab, settings), batch, 1) for vocab, settings, batch in others),
    )
