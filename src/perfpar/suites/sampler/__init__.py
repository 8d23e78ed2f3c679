"""The sampler suite. It sees only the ids that are drawn, so any generator may be used."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar.case import Case, Context, Request, Trial
from perfpar.errors import UsageError
from perfpar.parity import Verdict, worst
from perfpar.suites.sampler import draws, independence, rows
from perfpar.suites.sampler.frequencies import judge_draws
from perfpar.suites.sampler.reference import Row
from perfpar.suites.sampler_arguments import as_call, placed

DTYPES = ("float32", "float16")
_BATCH = 16
_ALL_FILTERS = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "min_p": 0.05}


def _trial(
    context: Context, timed: Sequence[Row], verdicts: Callable[[], Iterable[Verdict]]
) -> Trial:
    def judge() -> Verdict:
        try:
            return worst(verdicts())
        except draws.Malformed as failure:
            return failure.verdict

    seeds = np.random.default_rng(0).integers(0, 2**64, len(timed), np.uint64)
    arguments = placed(context, {**draws.batch_of(timed), "seeds": seeds})
    return Trial(as_call(context, arguments), judge, work=len(timed))


def _workload(name: str, batch: int, vocab: int, **settings: Any) -> Case:
    """A decoding step as it is served, judged on further draws from the rows that are timed."""

    def prepare(context: Context) -> Trial:
        row = Row("logits like a model's", rows.like_a_model(vocab, context.dtype), **settings)
        row = replace(row, draws=3 * _BATCH if batch > 1 else 2 * _BATCH)
        # Each row is the first one, rotated: they differ, yet their draws can be pooled.
        shifts = np.arange(batch) * (vocab // batch)
        timed = [replace(row, logits=np.roll(row.logits, shift)) for shift in shifts]

        def verdicts() -> Iterator[Verdict]:
            seeds = draws.seeds_for(row)
            ids = draws.draw_batches(context, timed, seeds.reshape(-1, batch))
            verdict = judge_draws(row, ((ids - shifts) % vocab).ravel(), seeds)
            yield verdict.about("with each row rotated back onto the first")

        return _trial(context, timed, verdicts)

    workload = f"{batch} × {vocab:,}, {settings}"
    return Case(name, prepare, workload, ["float32"], rate_unit="tokens/s")


def _probe(
    name: str,
    make: Callable[[str], Sequence[Any]],
    check: Callable[[Context, Any], Iterable[Verdict]],
) -> Case:
    """A case that is there to find faults. What is timed is a batch of its last input."""

    def prepare(context: Context) -> Trial:
        inputs = make(context.dtype)

        def verdicts() -> Iterator[Verdict]:
            for done, item in enumerate(inputs):
                context.progress(done, len(inputs))
                yield from check(context, item)

        last = inputs[-1]
        return _trial(context, [last] * _BATCH if isinstance(last, Row) else last, verdicts)

    return Case(name, prepare, f"a batch of the last input of {name}", DTYPES, timeout=300)


def _fits(context: Context, row: Row) -> Iterator[Verdict]:
    seeds = draws.seeds_for(row)
    yield judge_draws(row, draws.draw_repeatedly(context, row, seeds, draws.batch_size(row)), seeds)


def _flat_rows(dtype: str) -> list[Row]:
    row = Row("a nearly flat row", np.linspace(0, 0.25, 2048).astype(dtype))
    return [row, replace(row, temperature=1.5, top_k=1500, top_p=0.9, min_p=0.1)]


def cases() -> list[Case]:
    return [
        _probe("filters", rows.filters, _fits),
        _probe("ties", rows.tied_at_rank_k, independence.ties_at_every_batch_size),
        _probe("seeds", _flat_rows, independence.all_of_the_seed),
        _probe(
            "batch_independence",
            lambda dtype: [rows.mixed(vocab, dtype) for vocab in (8, 509)],
            independence.alone_and_in_company,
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


def check_cases(request: Request) -> list[Case]:
    if request.options:
        raise UsageError(f"the sampler suite has no option {min(request.options)!r}; it has none")
    if request.model:
        raise UsageError("the sampler suite takes no model")
    return cases()
