"""Judging a changed torch model against its original, down to the module."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from perfpar.core.case import PreparedCase
from perfpar.core.context import Context
from perfpar.core.evidence import Evidence
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Cause, Skip, UsageError
from perfpar.parity.layers import layer_evidence, with_layers
from perfpar.parity.outputs import judge_outputs
from perfpar.suites.module import hooks, loading, pairing, sharing
from perfpar.suites.module.calls import WHOLE, Answer, Arrays, Call, Observed, Trace
from perfpar.suites.module.hooks import Inputs
from perfpar.suites.module.original import Original, is_code
from perfpar.suites.module.pairing import Verdicts
from perfpar.suites.module.precisions import DECLARABLE, checked_dtype
from perfpar.suites.module.worker import storage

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
class Judge:
    changed: Callable[..., Any]
    original: Original
    names: set[str]  # of the original's modules
    inputs: Inputs  # on the CPU, and already rounded
    precision: str
    device: Any
    progress: Callable[[int, int], None] = lambda done, total: None

    def placed(self) -> Inputs:
        return self.inputs.to(storage(self.precision), self.device)

    @cached_property
    def _answer(self) -> Answer:
        return self.original.answers([self.inputs], self.precision)[0]

    def _compare(self, got: Arrays) -> Verdict:
        def named(arrays: Arrays, others: Arrays) -> Arrays:
            alike = hooks.without_unlike_objects(arrays, others)
            return {f"the output {place!r}": array for place, array in alike.items()}

        exact, dtype = self._answer.exact, DECLARABLE[self.precision].storage
        want, plain = named(exact, got), named(self._answer.plain, got)
        return judge_outputs(named(got, exact), want, "tensor", plain, dtype)

    def verdict(self, call: Callable[[], Any]) -> Verdict:
        """The second call counts too, since compiled code reuses its buffers."""
        verdict = worst(self._compare(hooks.outputs_of(call())) for _ in range(2))
        self.progress(1, 4)
        if verdict.status is Status.FAIL:
            return with_layers(verdict, self._blame)
        too_coarse = verdict.status is Status.ERROR and bool(verdict.metrics)
        if not (DECLARABLE[self.precision].weight_bits and (verdict.passed or too_coarse)):
            return verdict
        # The losses of all the layers add up, and would hide a fault in one of them.
        alone = worst(sorted(self._own.values(), key=lambda each: each.status is Status.ERROR))
        if alone.status is Status.FAIL:
            failure = replace(alone, message="a module is further off than quantising explains")
            return with_layers(replace(failure, metrics=verdict.metrics), self._blame)
        if too_coarse and alone.passed:
            verdict = replace(alone, message=_BY_MODULE_ALONE, metrics=verdict.metrics)
        return replace(verdict, evidence=self._evidence(went_away=False))

    def _observe(self, alone: list[Call]) -> Observed:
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
        """Calls astray whose error was only diluted: what they feed is right without it too."""
        calls, total = self._trace.calls, self._total
        if not (astray := pairing.astray(calls, total)):
            return {}
        shared = [call for call in calls if call.id in total]
        plain = self._trace.plain | self._trace.plain_alone
        own = pairing.judge_calls(shared, self._observe(shared), plain, self.precision)
        for call in shared:
            if call.id not in astray and call.id in own and not own[call.id].passed:
                astray -= pairing.feeds_of(call, calls, total)
        return {id: own[id] for id in astray if id in own}

    def _evidence(self, went_away: bool) -> Evidence:
        calls = [call for call in self._trace.calls if call.id in self._own]
        evidence = layer_evidence([(c.label, self._own[c.id]) for c in calls], went_away)
        evidence["by_layer"] = [
            {
                "layer": call.label,
                "error_ratio": self._total[call.id].error_ratio,
                "own_error_ratio": self._own[call.id].error_ratio,
            }
            for call in calls
            if self._own[call.id].status is not Status.ERROR
        ]
        return evidence

    def _blame(self) -> tuple[str, Evidence]:
        if len(self._observed) == 1:
            return "it calls no module that can be watched, so no layer can be named", {}
        if all(call.id == WHOLE for call in self._trace.alone):  # its modules have other names
            values = {
                name or "the model itself": array
                for (name, _), outputs in self._observed.items()
                for array in list(outputs.values())[:1]
            }
            return pairing.blame_by_value(self._trace, values, self.precision)
        own = self._own
        wrong = [c for c in self._trace.calls if c.id in own and own[c.id].status is Status.FAIL]
        if wrong:
            first, others = wrong[0], pairing.listed(wrong[1:])
            note = f"first module with an error of its own: {first.label}: {own[first.id].message}"
            note += f"\nothers with one: {others}" if others else "\nthe others only inherit it"
            return note, self._evidence(went_away=False)
        went_away = self._compare(self._observed[WHOLE]).passed
        note = "no module is wrong on the original's inputs, so small errors add up"
        if went_away:
            note = "the fault goes away when the modules are watched: suspect fusion or stale state"
        return note, self._evidence(went_away)


def _given_inputs(name: str, target: str | None, model: nn.Module) -> Inputs:
    if target:
        return Inputs.of(loading.made_by(target))
    if seeded := loading.seeded_inputs(model):
        return seeded
    try:
        return Inputs.of(loading.made_by(f"{name.rpartition(':')[0] or __name__}:get_inputs"))
    except UsageError:
        advice = "define get_inputs() beside the model, or give --option inputs=FILE.py:NAME"
        raise UsageError(f"the model's inputs are unknown: {advice}") from None


def prepare(name: str, inputs: str | None, context: Context) -> PreparedCase:
    dtype, original = storage(context.dtype), Original(name)
    if is_code(name):
        original = Original(name, weights=loading.load(original, torch.float64).state_dict())
    model = loading.load(original, dtype)
    given, names = _given_inputs(name, inputs, model).to(dtype), set(hooks.watchable(model))
    device = context.place(torch.empty(0)).device
    changed = context.target
    if isinstance(changed, nn.Module):
        if is_code(name) and (shared := sharing.held(changed, loading.made_by(name))):
            advice = "let --impl name a function that takes the model and changes it"
            raise Skip(f"{_OWN_ORIGINAL.format(shared)}: {advice}", Cause.REFERENCE)
        changed = changed.to(device, dtype).eval()
    else:
        changed = changed(model.to(device))
        changed = model if changed is None else changed  # it was changed in place
    judge = Judge(changed, original, names, given, context.dtype, device, context.progress)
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
    precision = checked_dtype(dtype or first.dtype)
    given = Inputs.of(inputs).to(storage(precision))
    names = set(hooks.watchable(getattr(want, "_orig_mod", want)))
    judge = Judge(got, Original(want), names, given, precision, first.device)
    if not (verdict := judge.verdict(lambda: judge.placed().run(got))).passed:
        raise AssertionError(f"{verdict.status}: {verdict.message}")
    _refuse_sharing(sharing.used(got, want, judge.placed()))
