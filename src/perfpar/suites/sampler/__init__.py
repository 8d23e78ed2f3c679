"""The sampler suite. It sees only the ids that are drawn, so any generator may be used."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.implementation import Implementation
from perfpar.core.suite import Outcomes, Request, Suite, Summary
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Refused
from perfpar.suites.sampler import draws, extremes, independence, penalties, rows
from perfpar.suites.sampler.core import core_of
from perfpar.suites.sampler.draws import SamplerUnderTest
from perfpar.suites.sampler.frequencies import judge_draws
from perfpar.suites.sampler.implementations import KERNELS
from perfpar.suites.sampler.protocol import ADAPTER
from perfpar.suites.sampler.reference import LogitRow
from perfpar.suites.sampler.timed import TimedDraws

_Check = Callable[[SamplerUnderTest, Any], Iterable[Verdict]]
DTYPES = ("float32", "float16")
_BATCH = 16
_ALL_FILTERS = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "min_p": 0.05}


def _judge(sampler: SamplerUnderTest, inputs: Sequence[Any], check: _Check) -> Verdict:
    def verdicts() -> Iterator[Verdict]:
        for done, item in enumerate(inputs):
            sampler.context.progress(done, len(inputs))
            with sampler.skipping_if_refused():
                yield from check(sampler, item)
        yield Verdict(Status.PASS if sampler.refusals.answered else Status.SKIP)

    verdict = sampler.refusals.qualify(worst(verdicts()), core_of(sampler))
    return (
        replace(verdict, metrics={"draws": sampler.independent_draws})
        if verdict.passed
        else verdict
    )


def _prepared(calls: TimedDraws, judge: Callable[[], Verdict], rows: int) -> PreparedCase:
    def judged() -> Verdict:
        return calls.failure if (verdict := judge()).passed and calls.failure else verdict

    return PreparedCase(calls.call, judged, calls.before, rows, after=calls.after)


def _workload(name: str, batch: int, vocab: int, **settings: Any) -> Case:
    """A decoding step as it is served, judged on further draws from the rows that are timed."""

    def prepare(context: Context) -> PreparedCase:
        row = LogitRow("logits like a model's", rows.like_a_model(vocab, context.dtype), **settings)
        row = replace(row, draws=3 * _BATCH if batch > 1 else 2 * _BATCH)
        # Each row is the first one, rotated: they differ, yet their draws can be pooled.
        shifts = np.arange(batch) * (vocab // batch)
        timed = [replace(row, logits=np.roll(row.logits, shift)) for shift in shifts]

        def check(sampler: SamplerUnderTest, row: LogitRow) -> Iterator[Verdict]:
            seeds = draws.seeds_for(row)
            ids = sampler.draw_batches(timed, seeds.reshape(-1, batch))
            sampler.independent_draws += row.draws
            verdict = judge_draws(row, ((ids - shifts) % vocab).ravel(), seeds)
            yield verdict.about("with each row rotated back onto the first")

        sampler = SamplerUnderTest(context)
        judge = partial(_judge, sampler, [row], check)
        return _prepared(TimedDraws(sampler, timed), judge, batch)

    workload = f"{batch} × {vocab:,}, {settings}"
    return Case(name, prepare, workload, ["float32"], rate_unit="tokens/s", contract="sampler")


def _probe(
    name: str, make: Callable[[str], Sequence[Any]], check: _Check, optional: Sequence[str] = ()
) -> Case:
    """A case that is there to find faults. What is timed is a batch of its last input."""

    def prepare(context: Context) -> PreparedCase:
        sampler = SamplerUnderTest(context)
        if len(sampler.settings.intersection(optional)) < min(len(optional), 2):
            raise Refused("the sampler lacks this optional part of the contract")
        inputs = make(context.dtype)
        timed = [inputs[-1]] * _BATCH if isinstance(inputs[-1], LogitRow) else inputs[-1]
        calls = TimedDraws(sampler, timed, [row.without(row.settings_in_use()) for row in timed])
        return _prepared(calls, partial(_judge, sampler, inputs, check), len(timed))

    workload = f"a batch of the last input of {name}"
    return Case(name, prepare, workload, DTYPES, timeout=300, contract="sampler")


def _fits(sampler: SamplerUnderTest, row: LogitRow | list[LogitRow]) -> Iterator[Verdict]:
    if isinstance(row, list):
        yield from penalties.judge_greedy(sampler, row)
        return
    seeds = draws.seeds_for(row)
    ids = sampler.draw_batched_if_able(row, seeds, draws.batch_size(row))
    sampler.independent_draws += row.draws
    yield judge_draws(row, ids, seeds)


def _flat_rows(dtype: str) -> list[LogitRow]:
    row = LogitRow("a nearly flat row", np.linspace(0, 0.25, 2048).astype(dtype))
    return [row, replace(row, temperature=1.5, top_k=1500, top_p=0.9, min_p=0.1)]


def cases() -> list[Case]:
    return [
        _probe("filters", rows.filters, _fits),
        _probe("range_ends", extremes.ends_of_ranges, _fits),
        _probe("nothing_left", extremes.nothing_left, _fits),
        _probe("ties", rows.tied_at_rank_k, independence.ties_at_every_batch_size),
        _probe("seeds", _flat_rows, independence.all_of_the_seed),
        _probe("special_seeds", extremes.sure_draws, independence.at_special_seeds),
        _probe(
            "batch_independence",
            lambda dtype: [rows.mixed(vocab, dtype) for vocab in (8, 509)],
            independence.alone_and_in_batches,
        ),
        _probe("frequencies", rows.frequencies, _fits),
        _probe("large_vocabulary", rows.large_vocabulary, _fits),
        _probe("few_live_tokens", rows.few_live_tokens, _fits),
        _workload("greedy", _BATCH, 128_256, temperature=0),
        _workload("temperature", _BATCH, 128_256, temperature=0.8),
        _workload("top_k", _BATCH, 128_256, top_k=50),
        _workload("top_p", _BATCH, 128_256, top_p=0.9),
        _workload("min_p", _BATCH, 128_256, min_p=0.05),
        _workload("all_filters", _BATCH, 50_257, **_ALL_FILTERS),
        _workload("top_p_batch_1", 1, 128_256, top_p=0.9),
        _workload("all_filters_batch_1", 1, 32_000, **_ALL_FILTERS),
    ]


def optional_cases() -> list[Case]:
    """SKIP for a sampler that does not name these settings."""
    named = {part: (part,) for part in penalties.PARTS} | {"penalties_together": penalties.PARTS}
    return [
        _probe(name, partial(penalties.inputs, parts), _fits, parts)
        for name, parts in named.items()
    ]


def _bundled(request: Request) -> list[Implementation]:
    """They have none of the optional settings."""
    return [replace(kernel, cases="^(?!.*(penalt|logit_bias))") for kernel in KERNELS]


def _summarise(request: Request, outcomes: Outcomes) -> Summary:
    """A fault of rate r escapes n draws with the chance exp(−rn), which is 5% at r = 3 ÷ n."""
    counts: Counter[tuple[str, str]] = Counter()
    for name, record in outcomes:
        counts[name.backend, name.dtype] += int(record.verdict.metrics.get("draws", 0))
    if any(record.fails_gate for _, record in outcomes) or not any(counts.values()):
        return Summary()
    fewest = min(filter(None, counts.values()))
    return Summary(
        advice=f"At least {fewest:,} draws were judged in each precision that ran. A fault that"
        f" spoils fewer than 1 draw in {fewest // 3:,} may go unseen."
    )


SUITE = Suite(
    "sampler",
    lambda request: cases() + optional_cases(),
    _bundled,
    adapter=ADAPTER,
    jobs=2,
    summarise=_summarise,
)
