"""Judging a changed torch model against its original, down to the module."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from perfpar.core.case import PreparedCase
from perfpar.core.context import Context, Progress, no_progress
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Cause, Skip, UsageError
from perfpar.originals import hooks, loading
from perfpar.originals.hooks import ModuleInputs
from perfpar.originals.torch_original import TorchOriginal, is_code
from perfpar.parity import pairing
from perfpar.parity.calls import WHOLE, Answer, Arrays, ModuleCall, Observed, Trace
from perfpar.parity.layers import Blame, JudgedLayer, blame, with_layers
from perfpar.parity.outputs import judge_outputs
from perfpar.parity.pairing import Verdicts
from perfpar.suites.module import declared, sharing

_TOKENS, _LARGEST_ID = 32, 1000
_BY_MODULE_ALONE = (
    "quantising moves the outputs too far to judge them as a whole, "
    "so each module was judged on the original's inputs"
)
_OWN_ORIGINAL = (
    "the changed model shares {} with its original, so a change in place is on both sides"
)


def _modules(changed: Any, original_names: set[str]) -> dict[str, nn.Module]:
    """By the original's names: without what torch.compile or a wrapper puts in front."""
    if not isinstance(changed, nn.Module):
        return {}
    found = {
        name.replace("._orig_mod", "").replace("_orig_mod.", ""): module
        for name, module in hooks.watchable(changed).items()
        if name != "_orig_mod"
    }

    def without(prefix: str) -> dict[str, nn.Module]:
        return {n.removeprefix(prefix): m for n, m in found.items() if n.startswith(prefix)}

    prefixes = ["", *(f"{name}." for name in found if name.count(".") < 2)]
    return max(map(without, prefixes), key=lambda named: len(named.keys() & original_names))


@dataclass(frozen=True)
class ModuleJudge:
    changed: Callable[..., Any]
    original: TorchOriginal
    names: set[str]  # of the original's modules
    inputs: ModuleInputs  # on the CPU, and already rounded
    precision: Precision
    device: Any
    progress: Progress = no_progress

    def placed(self) -> ModuleInputs:
        return self.inputs.to(self.precision.storage, self.device)

    @cached_property
    def _answer(self) -> Answer:
        return self.original.answers([self.inputs], self.precision)[0]

    def _compare(self, got: Arrays) -> Verdict:
        def named(arrays: Arrays, others: Arrays) -> Arrays:
            alike = hooks.without_unlike_objects(arrays, others)
            return {f"the output {place!r}": array for place, array in alike.items()}

        exact, dtype = self._answer.exact, self.precision.storage
        want, plain = named(exact, got), named(self._answer.plain, got)
        return judge_outputs(named(got, exact), want, "tensor", plain, dtype)

    def verdict(self, call: Callable[[], Any]) -> Verdict:
        """The second call counts too, since compiled code reuses its buffers."""
        verdict = worst(self._compare(hooks.outputs_of(call())) for _ in range(2))
        self.progress(1, 4)
        if verdict.status is Status.FAIL:
            return with_layers(verdict, self._blame)
        too_coarse = verdict.status is Status.ERROR and bool(verdict.metrics)
        if not (self.precision.weight_bits and (verdict.passed or too_coarse)):
            return verdict
        # The losses of all the layers add up, and would hide a fault in one of them.
        alone = worst(sorted(self._own.values(), key=lambda each: each.status is Status.ERROR))
        if alone.status is Status.FAIL:
            failure = replace(alone, message="a module is further off than quantising explains")
            return with_layers(replace(failure, metrics=verdict.metrics), self._blame)
        if too_coarse and alone.passed:
            verdict = replace(alone, message=_BY_MODULE_ALONE, metrics=verdict.metrics)
        return replace(verdict, evidence=blame(self._layers())[1])

    def _observe(self, alone: list[ModuleCall]) -> Observed:
        if "torch._dynamo" in sys.modules:  # what is compiled already would not call new hooks
            torch.compiler.reset()
        modules = _modules(self.changed, self.names)
        observed = hooks.observe(self.changed, modules, self.placed(), alone)
        self.progress(3 if alone else 2, 4)
        return observed

    @cached_property
    def _observed(self) -> Observed:
        return self._observe([])

    @cached_property
    def _trace(self) -> Trace:
        return self.original.trace(self.inputs, self.precision, self._observed)

    @cached_property
    def _total(self) -> Verdicts:
        trace = self._trace
        return pairing.judge_calls(trace.calls, self._observed, trace.plain, self.precision)

    @cached_property
    def _own(self) -> Verdicts:
        alone, plain = self._trace.alone, self._trace.plain_alone
        own = pairing.judge_calls(alone, self._observe(alone), plain, self.precision)
        return own | self._not_made_up_for()

    def _not_made_up_for(self) -> Verdicts:
        """Calls whose error was not compensated but diluted: what they feed is right anyway."""
        calls, total = self._trace.calls, self._total
        if not (diluted := pairing.compensated(calls, total)):
            return {}
        shared = [call for call in calls if call.id in total]
        plain = self._trace.plain | self._trace.plain_alone
        own = pairing.judge_calls(shared, self._observe(shared), plain, self.precision)
        for call in shared:
            if call.id not in diluted and call.id in own and not own[call.id].passed:
                diluted -= pairing.upstream_of(call, calls, total)
        return {id: own[id] for id in diluted if id in own}

    def _layers(self) -> list[JudgedLayer]:
        calls = (call for call in self._trace.calls if call.id in self._own)
        return [JudgedLayer(call.label, self._own[call.id], self._total[call.id]) for call in calls]

    def _blame(self) -> Blame:
        if len(self._observed) == 1:
            return "it calls no module that can be watched, so no layer can be named", {}
        if all(call.id == WHOLE for call in self._trace.alone):  # its modules have other names
            values = {
                name or "the model itself": array
                for (name, _), outputs in self._observed.items()
                for array in list(outputs.values())[:1]
            }
            return pairing.blame_by_value(self._trace, values, self.precision)
        layers = self._layers()
        went_away = (
            not any(x.is_wrong for x in layers) and self._compare(self._observed[WHOLE]).passed
        )
        heading = "first module with an error of its own"
        otherwise = "no module is wrong on the original's inputs, so small errors add up"
        return blame(layers, went_away=went_away, heading=heading, otherwise=otherwise)


def _seeded_inputs(model: Any) -> ModuleInputs | None:
    """For a `transformers` model of text or images: two texts, one of them padded, or an image."""
    random = torch.Generator().manual_seed(0)
    config, main = getattr(model, "config", None), getattr(model, "main_input_name", None)
    if config and main == "input_ids":
        largest = min(_LARGEST_ID, config.get_text_config().vocab_size)
        ids = torch.randint(largest // 10, largest, (2, _TOKENS), generator=random)
        mask = torch.arange(_TOKENS) < torch.tensor([[_TOKENS], [_TOKENS * 2 // 3]])
        answers = {"decoder_input_ids": ids.flip(1)} if config.is_encoder_decoder else {}
        return ModuleInputs((), {"input_ids": ids, "attention_mask": mask.long(), **answers})
    if config and main == "pixel_values":
        side = getattr(config, "image_size", 224)
        sides = (side, side) if isinstance(side, int) else side
        image = torch.randn(1, getattr(config, "num_channels", 3), *sides, generator=random)
        return ModuleInputs((), {"pixel_values": image})
    return None


def _given_inputs(name: str, target: str | None, model: nn.Module) -> ModuleInputs:
    if target:
        return ModuleInputs.of(loading.made_by(target))
    if seeded := _seeded_inputs(model):
        return seeded
    try:
        return ModuleInputs.of(loading.made_by(f"{name.rpartition(':')[0] or __name__}:get_inputs"))
    except UsageError:
        advice = "define get_inputs() beside the model, or give --option inputs=FILE.py:NAME"
        raise UsageError(f"the model's inputs are unknown: {advice}") from None


def prepare(name: str, inputs: str | None, context: Context) -> PreparedCase:
    precision, original = declared(context.dtype), TorchOriginal(name)
    dtype = precision.storage
    if is_code(name):
        original = TorchOriginal(name, weights=loading.load(original, "float64").state_dict())
    model = loading.load(original, dtype)
    loading.bring_into_memory(model)  # the code under test may do anything with it
    given, names = _given_inputs(name, inputs, model).to(dtype), set(hooks.watchable(model))
    device = context.place(torch.empty(0)).device
    changed = context.target
    if isinstance(changed, nn.Module):
        if is_code(name) and (shared := sharing.held(changed, loading.made_by(name))):
            advice = "let --impl name a function that takes the model and changes it"
            raise Skip(f"{_OWN_ORIGINAL.format(shared)}: {advice}", Cause.REFERENCE)
        changed = changed.to(device, getattr(torch, dtype)).eval()
    else:
        changed = changed(model.to(device))
        changed = model if changed is None else changed  # it was changed in place
    judge = ModuleJudge(changed, original, names, given, precision, device, context.progress)
    placed = judge.placed()

    def fetched() -> Any:
        output = judge.placed().run(changed)
        for tensor in list(hooks.tensors(output).values())[:1]:
            context.fetch(tensor)  # notes the device that it lies on
        return output

    return PreparedCase(lambda: placed.run(changed), lambda: judge.verdict(fetched))


def _refuse_sharing(shared: str | None) -> None:
    __tracebackhide__ = True
    if shared:
        advice = "change a copy, as in assert_module_parity(patch(copy.deepcopy(model)), model, x)"
        raise ValueError(f"{_OWN_ORIGINAL.format(shared)}: {advice}")


def assert_module_parity(got: Any, want: nn.Module, inputs: Any, *, dtype: Any = None) -> None:
    """Raise AssertionError, naming the module at fault, unless `got` computes what `want` does.

    `inputs` is a tensor, a tuple of arguments or a dict of keywords. `dtype` is the precision that
    `got` claims; by default that of its parameters. It may share no weights with `want`, unless it
    is just `want` compiled.
    """
    __tracebackhide__ = True
    _refuse_sharing(sharing.held(got, want))
    parameters = [p for m in (got, want) if isinstance(m, nn.Module) for p in m.parameters()]
    first = next((p for p in parameters if p.is_floating_point()), torch.empty(0))
    precision = declared(dtype or first.dtype)
    given = ModuleInputs.of(inputs).to(precision.storage)
    names = set(hooks.watchable(getattr(want, "_orig_mod", want)))
    judge = ModuleJudge(got, TorchOriginal(want), names, given, precision, first.device)
    if not (verdict := judge.verdict(lambda: judge.placed().run(got))).passed:
        raise AssertionError(f"{verdict.status}: {verdict.message}")
    _refuse_sharing(sharing.used(got, want, judge.placed()))
