"""What is timed and judged, commit by commit and by `perfpar check decoder`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.metric import PEAK_MEMORY, QUANTISATION_LOSS
from perfpar.core.precision import GGUF, INT4, INT8, PLAIN, checked_precision
from perfpar.core.verdict import Verdict
from perfpar.originals import small, weights_case
from perfpar.originals.goldens import RecordedReference
from perfpar.originals.model import SMOLLM2, Model, Stored, patience, seconds_for_reference
from perfpar.suites.decoder import feeding, long_context
from perfpar.suites.decoder.feeding import Feed, steps
from perfpar.suites.decoder.goldens import weights_of_program
from perfpar.suites.decoder.judging import DecoderJudge, feed_singly
from perfpar.suites.decoder.settings import DecoderSettings

_SMOLLM2_MEMORY = 2_500_000_000  # the decoder, with the float64 reference beside it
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


def checked_dtype(dtype: str | None, stored: Stored) -> str:
    """With quantised weights in the files, it declares only the arithmetic."""
    known = PLAIN + INT8 * stored.is_quantised + INT4 + GGUF
    return checked_precision(dtype or stored.arithmetic, known, "a decoder's --dtype").name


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


def _thorough(name: str, settings: DecoderSettings, context: Context) -> PreparedCase:
    """Times a prompt, as `prefill` does. A PASS says what it has left out."""
    text = "long" if name == _LONG else "main"
    model, wanted = settings.model_for(text), settings.long_lengths()
    context.load(model.name)
    rewinds = bool(context.hook("rewinds")) if settings.rewinds is None else settings.rewinds
    core_length = settings.context or feeding.CORE_LENGTH
    singly = min(core_length, replace(model, length=None).context)
    if name == _LONG:
        singly = singly if long_context.is_rescaled(model, model.context) else model.context
        feeds = [*long_context.feeds(model, rewinds)]
    else:
        feeds = [*_WAYS[name], *[feeding.REWINDS] * (rewinds and name == "restart")]
    if settings.goldens:
        settings.goldens.refuse_other_weights(weights_of_program(context))
        judge = DecoderJudge(context, model, feeds, RecordedReference(settings.goldens, text))
    else:
        judge = DecoderJudge.of(context, model, feeds)
    judge = replace(judge, singly=singly, core_length=core_length)
    notes = [long_context.reach(model, is_longest=name == _LONG or not wanted)]
    if name == "restart" and not rewinds:
        notes.append("rewinds were not tried")

    def verdict() -> Verdict:
        found = judge.verdict(with_loss=name == "whole")
        if found.passed and name == _LONG and model.context < wanted[0]:
            raise long_context.too_long(wanted[0])
        message = "\n".join(filter(None, ["; ".join(notes), found.message]))
        return replace(found, message=message) if found.passed else found

    return _timed_prompt(context, model, verdict)


def thorough_cases(settings: DecoderSettings, dtype: str) -> list[Case]:
    """Every way of feeding a text in full, each with a verdict of its own."""
    loaded = settings.weights or settings.model
    case = partial(
        Case,
        dtypes=(dtype,),
        timeout=TIMEOUT * patience(loaded),
        extra_seconds=seconds_for_reference(loaded),
        contract="decoder",
    )
    cases = [
        case(
            name,
            partial(_thorough, name, settings),
            memory=_SMOLLM2_MEMORY if settings.model == SMOLLM2 else 0,
            tracked=QUANTISATION_LOSS if settings.weights and name == "whole" else (),
        )
        for name in [*_WAYS, *[_LONG] * settings.needs_long_text()]
    ]
    if settings.weights and not settings.goldens:
        prepare = partial(weights_case.prepare, settings.model, settings.weights)
        cases.insert(0, case(weights_case.NAME, prepare))
    return cases
