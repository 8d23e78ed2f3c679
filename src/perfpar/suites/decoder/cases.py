"""What is timed and judged, commit by commit and by `perfpar check decoder`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from perfpar.case import Case, Context, Trial
from perfpar.naming import PEAK_MEMORY
from perfpar.suites.decoder import feeding, small
from perfpar.suites.decoder.feeding import Feed, steps
from perfpar.suites.decoder.judging import LOSS_FIGURES, Judge
from perfpar.suites.decoder.models import SMOLLM2, Model
from perfpar.suites.decoder.precisions import SCHEMES

PLAIN = tuple(name for name, scheme in SCHEMES.items() if not scheme.quantised)
QUANTISED = tuple(name for name, scheme in SCHEMES.items() if scheme.quantised)

_SMOLLM2_MEMORY = 3_000_000_000  # the decoder, with the float64 reference beside it
_TIMEOUT = 900.0
_PROMPT = Feed("prefill", (64,))
_DECODING = Feed("decoding", (16, *steps(16)))
_LATE_DECODING = Feed("decoding", (256, *steps(256)))


def _loaded(context: Context, name: str, feeds: Sequence[Feed]) -> tuple[Model, Any, Judge]:
    model = Model.find(name)
    decoder = context.load(model.name)
    return model, decoder, Judge.of(context, model, feeds)


def prefill(name: str, feeds: Sequence[Feed], context: Context, with_loss: bool = False) -> Trial:
    """Times a prompt on an empty cache, which is the time to the first token."""
    model, decoder, judge = _loaded(context, name, feeds)
    ids = context.place(_PROMPT.ids(model).copy())
    return Trial(lambda: decoder.forward(ids, 0), partial(judge.verdict, with_loss), work=len(ids))


def decoding(
    name: str, timed: Feed, feeds: Sequence[Feed], context: Context, with_loss: bool = False
) -> Trial:
    """Times one token. The prompt before it is fed outside the timer, again when the text ends."""
    model, decoder, judge = _loaded(context, name, feeds)
    prompt, *tokens = ((context.place(ids), position) for ids, position in timed.calls(model))

    def endless() -> Iterator[tuple[Any, int]]:
        while True:
            decoder.forward(*prompt)
            yield from tokens

    upcoming, step = endless(), [prompt]

    def advance() -> None:
        step[0] = next(upcoming)

    return Trial(lambda: decoder.forward(*step[0]), partial(judge.verdict, with_loss), advance)


def _with_loss_where_quantised(case: Case) -> list[Case]:
    quantised = replace(
        case,
        prepare=partial(case.prepare, with_loss=True),  # type: ignore[call-arg]
        dtypes=QUANTISED,
        figures={**case.figures, **LOSS_FIGURES},
    )
    return [replace(case, dtypes=PLAIN), quantised]


def _case(name: str, prepare: Callable[[Context], Trial], workload: str, **settings: Any) -> Case:
    settings = {"dtypes": tuple(SCHEMES), "timeout": _TIMEOUT, **settings}
    return Case(name, prepare, workload, rate_unit="tokens/s", **settings)


def decoder_cases() -> list[Case]:
    everything = (*feeding.WHOLE, *feeding.MIXED)
    return [
        _case(
            "smollm2_prefill",
            partial(prefill, SMOLLM2, [_PROMPT]),
            "time to first token: a prompt of 64 tokens",
            profile="smoke",
            memory=_SMOLLM2_MEMORY,
        ),
        _case(
            "smollm2_decode",
            partial(decoding, SMOLLM2, _DECODING, [_DECODING]),
            "one token at positions 16 to 31",
            profile="smoke",
            memory=_SMOLLM2_MEMORY,
            figures={PEAK_MEMORY: "bytes"},
        ),
        *_with_loss_where_quantised(
            _case(
                "smollm2_context",
                partial(decoding, SMOLLM2, _LATE_DECODING, feeding.MIXED),
                "one token from position 256 on",
                memory=_SMOLLM2_MEMORY,
            )
        ),
        *_with_loss_where_quantised(
            _case(
                "small_context",
                partial(decoding, small.SMALL, _LATE_DECODING, everything),
                "one token from position 256 on",
            )
        ),
        _case(
            "small_growing",
            partial(prefill, small.GROWING, feeding.MIXED),
            "a prompt of 64 tokens",
            dtypes=("float16",),
        ),
    ]


def thorough_cases(model: str, dtype: str) -> list[Case]:
    """Every way of feeding a text in full, each with a verdict of its own."""
    feeds = {
        "whole": feeding.WHOLE,
        "chunks": feeding.CHUNKS,
        "token_by_token": feeding.TOKEN_BY_TOKEN,
        "restart": feeding.RESTART,
    }
    return [
        Case(
            name,
            partial(prefill, model, feed, with_loss=feed is feeding.WHOLE),
            dtypes=(dtype,),
            memory=_SMOLLM2_MEMORY if model == SMOLLM2 else 0,
            timeout=_TIMEOUT,
        )
        for name, feed in feeds.items()
    ]
