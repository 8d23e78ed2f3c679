"""Judging a changed torch model against its original, down to the module."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from perfpar.core.arrays import Array, as_array
from perfpar.core.case import PreparedCase
from perfpar.core.context import Context, Progress, no_progress
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import BrokenContract, Cause, Skip, UsageError
from perfpar.originals import hooks, loading
from perfpar.originals.hooks import ModuleInputs
from perfpar.originals.torch_original import TorchOriginal, is_code
from perfpar.parity import pairing
from perfpar.parity.calls import WHOLE, Answer, Arrays, ModuleCall, Observed, Trace
from perfpar.parity.layers import Blame, JudgedLayer, blame, with_layers
from perfpar.parity.outputs import judge_outputs
from perfpar.parity.pairing import Verdicts
from perfpar.suites.module import declared, engines, sharing
from perfpar.suites.module.inputs import SEEDS, seeded
from perfpar.system.targets import in_commit
from perfpar.system.worker import run_apart

_BY_MODULE_ALONE = (
    "this precision moves the outputs too far to judge them as a whole, "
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


def _compare(got: Arrays, answer: Answer, precision: Precision) -> Verdict:
    def named(arrays: Arrays, others: Arrays) -> Arrays:
        alike = hooks.without_unlike_objects(arrays, others)
        return {f"the output {place!r}": array for place, array in alike.items()}

    want, plain = named(answer.exact, got), named(answer.plain, got)
    return judge_outputs(named(got, answer.exact), want, "tensor", plain, precision.storage)


@dataclass(frozen=True)
class ModuleJudge:
    """Of one call."""

    changed: Callable[..., Any]
    original: TorchOriginal
    names: set[str]  # of the original's modules
    inputs: ModuleInputs  # on the CPU, and already rounded
    answer: Answer
    precision: Precision
    device: Any
    progress: Progress = no_progress

    def placed(self) -> ModuleInputs:
        return self.inputs.to(self.precision.storage, self.device)

    def _compare(self, got: Arrays) -> Verdict:
        return _compare(got, self.answer, self.precision)

    def of_outputs(self, fetch: Callable[[Any], Array]) -> Verdict:
        output = self.placed().run(self.changed)
        for tensor in list(hooks.tensors(output).values())[:1]:
            fetch(tensor)  # notes the device that it lies on
        return self._compare(hooks.outputs_of(output))

    def with_modules(self, verdict: Verdict) -> Verdict:
        """What the modules add to the verdict on the outputs."""
        self.progress(1, 4)
        if verdict.status is Status.FAIL:
            return with_layers(verdict, self._blame)
        is_quantised = bool(self.precision.weight_bits)
        is_narrow = is_quantised or self.precision.limits.bits == 16
        too_coarse = is_narrow and verdict.status is Status.ERROR and bool(verdict.metrics)
        if not (too_coarse or (is_quantised and verdict.passed)):
            return verdict
        if self.names and len(self._observed) == 1:  # it shows no module to judge in their place
            return verdict
        # The losses of all the layers add up, and would hide a fault in one of them.
        alone = worst(sorted(self._own.values(), key=lambda each: each.status is Status.ERROR))
        if alone.status is Status.FAIL:
            failure = replace(alone, message="a module is further off than its precision explains")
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


@dataclass(frozen=True)
class ChangedModel:
    """A changed model or a foreign engine, with what it is judged by."""

    changed: Any
    original: TorchOriginal
    names: set[str]  # of the original's modules
    sets: Sequence[ModuleInputs]  # for its two calls; one set serves both
    precision: Precision
    device: Any
    progress: Progress = no_progress
    fetch: Callable[[Any], Array] = as_array

    def call(self) -> Callable[[], Any]:
        if engines.is_engine(self.changed):
            return partial(engines.as_arrays(self.sets[0]).run, self.changed.run)
        return partial(self.sets[0].to(self.precision.storage, self.device).run, self.changed)

    def _calls(self) -> Iterator[tuple[str, ModuleInputs, Answer]]:
        """The second counts too: compiled code reuses its buffers, and an engine its caches."""
        answers = self.original.answers(self.sets, self.precision)
        yield "", self.sets[0], answers[0]
        yield "on its second call", self.sets[-1], answers[-1]

    def verdict(self) -> Verdict:
        if engines.is_engine(self.changed):
            compare = partial(_compare, precision=self.precision)
            engine = engines.EngineJudge(self.changed, compare, self.fetch)
            return worst(engine.verdict(x, answer).about(when) for when, x, answer in self._calls())
        verdicts, rest = [], (self.precision, self.device, self.progress)
        for when, given, answer in self._calls():
            judge = ModuleJudge(self.changed, self.original, self.names, given, answer, *rest)
            verdicts.append(judge.of_outputs(self.fetch).about(when))
            if verdicts[-1].status is Status.FAIL:
                return judge.with_modules(verdicts[-1])
        return judge.with_modules(worst(verdicts))


def _given_inputs(name: str, target: str | None, model: nn.Module) -> list[ModuleInputs]:
    def made_by(target: str) -> list[ModuleInputs]:
        if in_commit(target) == target:
            return loading.inputs_made_by(target, SEEDS)
        # The working tree's modules must not take the place of the commit's in this process.
        function = "perfpar.originals.loading:inputs_made_by"
        return list(run_apart(function, target, SEEDS, search=sys.path))

    if target:
        return made_by(target)
    if sets := seeded(model, None if is_code(name) else name):
        return sets
    try:
        return made_by(f"{name.rpartition(':')[0] or __name__}:get_inputs")
    except UsageError as error:
        if error.cause is not Cause.MODEL_FILES:
            raise
        advice = "define get_inputs() beside the model, or give --option inputs=FILE.py:NAME"
        raise UsageError(f"the model's inputs are unknown: {advice}") from None


def _own_copy(name: str) -> TorchOriginal:
    """What the code under test is given. It has the classes of its own commit, as that expects."""
    own = TorchOriginal(in_commit(name))
    if not is_code(name):
        return own
    searched = list(sys.path)
    made = loading.load(own, "float64")
    if own.source == name:  # a commit's own modules come before the original's neighbours
        sys.path.sort(key=lambda folder: folder not in searched)
        return replace(own, weights=made.state_dict())
    # A table that the commit computes wrongly must not reach the reference.
    return replace(own, weights={key: x.detach() for key, x in made.named_parameters()})


def prepare(name: str, inputs: str | None, context: Context) -> PreparedCase:
    precision, own = declared(context.dtype), _own_copy(name)
    dtype = precision.storage
    model = loading.load(own, dtype)
    loading.bring_into_memory(model)  # the code under test may do anything with it
    sets = [each.to(dtype) for each in _given_inputs(name, inputs, model)]
    names, device = set(hooks.watchable(model)), context.place(torch.empty(0)).device
    changed = context.target
    if isinstance(changed, nn.Module):
        if is_code(name) and (shared := sharing.held(changed, loading.made_by(own.source))):
            advice = "let --impl name a function that takes the model and changes it"
            raise Skip(f"{_OWN_ORIGINAL.format(shared)}: {advice}", Cause.REFERENCE)
        changed = changed.to(device, getattr(torch, dtype)).eval()
    elif isinstance(changed, type) or not engines.is_engine(changed):
        changed = changed(model.to(device))
        changed = model if changed is None else changed  # it was changed in place
    if engines.is_engine(changed):
        context.loaded = changed  # for its `ran_on` and `synchronize`
    elif not callable(changed):
        kind = type(changed).__name__
        raise BrokenContract(f"it gave a {kind}, which is no model and has no `run` method")
    original = replace(own, source=name)
    judged = ChangedModel(
        changed, original, names, sets, precision, device, context.progress, context.fetch
    )
    return PreparedCase(judged.call(), judged.verdict)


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

    >>> import copy, perfpar, torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8))
    >>> changed, x = copy.deepcopy(model), torch.randn(4, 8)
    >>> perfpar.assert_module_parity(changed, model, x)
    >>> changed[1].eps = 1e-3
    >>> perfpar.assert_module_parity(changed, model, x)
    Traceback (most recent call last):
    AssertionError: FAIL: ...LayerNorm...
    """
    __tracebackhide__ = True
    _refuse_sharing(sharing.held(got, want))
    parameters = [p for m in (got, want) if isinstance(m, nn.Module) for p in m.parameters()]
    first = next((p for p in parameters if p.is_floating_point()), torch.empty(0))
    precision = declared(dtype or first.dtype)
    given = ModuleInputs.of(inputs).to(precision.storage)
    names = set(hooks.watchable(getattr(want, "_orig_mod", want)))
    judged = ChangedModel(got, TorchOriginal(want), names, [given], precision, first.device)
    if not (verdict := judged.verdict()).passed:
        raise AssertionError(f"{verdict.status}: {verdict.message}")
    _refuse_sharing(sharing.used(got, want, judged.call()))
