"""What is timed and judged, commit by commit and by `perfpar check decoder`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.metric import PEAK_MEMORY, QUANTISATION_LOSS
from perfpar.core.precision import GGUF, INT4, PLAIN, checked_precision
from perfpar.core.verdict import Verdict
from perfpar.errors import Skip, UsageError
from perfpar.originals import small
from perfpar.originals.model import SMOLLM2, Model
from perfpar.suites.decoder import feeding, long_context
from perfpar.suites.decoder.feeding import Feed, steps
from perfpar.suites.decoder.judging import DecoderJudge, feed_singly

_SMOLLM2_MEMORY = 3_000_000_000  # the decoder, with the float64 reference beside it
TIMEOUT = 900.0
_PROMPT = Feed("prefill", (64,))
_DECODING = Feed("decoding", (16, *steps(16)))
_LATE_DECODING = Feed("decoding", (256, *steps(256)))
_WAYS = {
    "whole": feeding.WHOLE,
    "chunks": feeding.CHUNKS,
    "token_by_token": feeding.TOKEN_BY_TOKEN,
    "restart": feeding.RESTART,
}
_LONG = "long_context"


def checked_dtype(dtype: str | None) -> str:
    return checked_precision(dtype, PLAIN + INT4 + GGUF, "a decoder's --dtype").name


def _loaded(context: Context, name: str, feeds: Sequence[Feed]) -> tuple[Model, Any, DecoderJudge]:
    model = Model.find(name)
    decoder = context.load(model.name)
    return model, decoder, DecoderJudge.of(context, model, feeds)


def _timed_prompt(context: Context, model: Model, verdict: Callable[[], Verdict]) -> PreparedCase:
    """The time to the first token. A decoder that has no prefill gets one token at a time."""
    ids = _PROMPT.ids(model)
    decoder, placed = context.loaded, context.place(ids.copy())

    def call() -> Any:
        with suppress(NotImplementedError):
            return decoder.forward(placed, 0)
        return feed_singly(context, ids)

    return PreparedCase(call, verdict, work=len(ids))


def prefill(name: str, feeds: Sequence[Feed], context: Context) -> PreparedCase:
    model, _, judge = _loaded(context, name, feeds)
    return _timed_prompt(context, model, judge.verdict)


def decoding(
    name: str, timed: Feed, feeds: Sequence[Feed], context: Context, with_loss: bool = False
) -> PreparedCase:
    """Times one token. The prompt is fed untimed: at the start, and when the tokens run out."""
    model, decoder, judge = _loaded(context, name, feeds)
    prompt, *tokens = ((context.place(call.ids), call.position) for call in timed.calls(model))

    def endless() -> Iterator[tuple[Any, int]]:
        while True:
            decoder.forward(*prompt)
            yield from tokens

    upcoming, step = endless(), [prompt]

    def advance() -> None:
        step[0] = next(upcoming)

    return PreparedCase(
        lambda: decoder.forward(*step[0]), partial(judge.verdict, with_loss), advance
    )


def _with_loss_where_quantised(case: Case) -> list[Case]:
    return [replace(case, dtypes=PLAIN), replace(case, dtypes=INT4, tracked=QUANTISATION_LOSS)]


def _case(
    name: str, prepare: Callable[[Context], PreparedCase], workload: str, **settings: Any
) -> Case:
    settings = {"dtypes": PLAIN + INT4, "timeout": TIMEOUT, **settings}
    return Case(name, prepare, workload, rate_unit="tokens/s", contract="decoder", **settings)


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
            tracked=(PEAK_MEMORY,),
        ),
        *_with_loss_where_quantised(
            _case(
                "smollm2_context",
                partial(decoding, SMOLLM2, _LATE_DECODING, feeding.MIXED, with_loss=True),
                "one token from position 256 on",
                memory=_SMOLLM2_MEMORY,
            )
        ),
        *_with_loss_where_quantised(
            _case(
                "small_context",
                partial(decoding, small.SMALL, _LATE_DECODING, everything, with_loss=True),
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


@dataclass(frozen=True)
class DecoderSettings:
    model: str
    context: int | None = None
    rewinds: bool | None = None  # None leaves it to the decoder's own attribute


def _thorough(name: str, settings: DecoderSettings, context: Context) -> PreparedCase:
    """Times a prompt, as `prefill` does. A PASS says what it has left out."""
    model = Model.find(settings.model)
    wanted = long_context.lengths_wanted(model, settings.context)
    context.load(model.name)
    rewinds = bool(context.hook("rewinds")) if settings.rewinds is None else settings.rewinds
    core_length = settings.context or feeding.CORE_LENGTH
    singly = min(core_length, model.context)
    if name == _LONG:
        model = long_context.lengthened(model, settings.context)
        singly = singly if long_context.is_rescaled(model, model.context) else model.context
        feeds = [*long_context.feeds(model, rewinds)]
    else:
        model = replace(model, length=min(model.context, settings.context or model.context))
        feeds = [*_WAYS[name], *[feeding.REWINDS] * (rewinds and name == "restart")]
    judge = replace(DecoderJudge.of(context, model, feeds), singly=singly, core_length=core_length)
    notes = [long_context.reach(model, is_longest=name == _LONG or not wanted)]
    if name == "restart" and not rewinds:
        notes.append("rewinds were not tried")

    def verdict() -> Verdict:
        found = judge.verdict(with_loss=name == "whole")
        if found.passed and name == _LONG and model.context < wanted[0]:
            raise long_context.too_long(wanted[0])
        message = "; ".join(filter(None, [found.message, *notes]))
        return replace(found, message=message) if found.passed else found

    return _timed_prompt(context, model, verdict)


def _needs_long_case(settings: DecoderSettings) -> bool:
    try:
        model = Model.described(settings.model)
        positions = model.positions
    except Skip:  # which each case then reports
        return False
    if settings.context and positions and settings.context > positions:
        raise UsageError(f"the option 'context' is past the model's {positions:,} positions")
    return bool(long_context.lengths_wanted(model, settings.context))


def thorough_cases(settings: DecoderSettings, dtype: str) -> list[Case]:
    """Every way of feeding a text in full, each with a verdict of its own."""
    return [
        Case(
            name,
            partial(_thorough, name, settings),
            dtypes=(dtype,),
            memory=_SMOLLM2_MEMORY if settings.model == SMOLLM2 else 0,
            timeout=TIMEOUT,
            contract="decoder",
        )
        for name in [*_WAYS, *[_LONG] * _needs_long_case(settings)]
    ]
