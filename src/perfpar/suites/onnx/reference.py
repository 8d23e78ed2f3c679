"""What a graph should give, and how far right code may stray from that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
from onnx import ModelProto, numpy_helper

from perfpar.core.arrays import Array, is_floating
from perfpar.core.formatting import some_of
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import UsageError
from perfpar.parity import judge_ids, judge_tensor
from perfpar.parity.calls import Answer
from perfpar.parity.logits import agreement
from perfpar.parity.tolerance import BASELINE_MULTIPLE, Errors
from perfpar.suites.onnx import graphs, masks
from perfpar.suites.onnx.causes import reference_error
from perfpar.suites.onnx.draws import Draw
from perfpar.suites.onnx.evaluation import Evaluation, evaluate
from perfpar.suites.onnx.nodes import FLAT_TAILS, Manner
from perfpar.suites.onnx.original import answers, named
from perfpar.system.tensor_files import Tensors

_MOST_SETTINGS = 16  # a constant this small may be a scale or an exponent, not a weight
_SCALED = ("QuantizeLinear", "DequantizeLinear")
_QUANTISED_DRAWS = 8
_WIDESPREAD_QUANTILE = 0.9
_IN_A_TAIL = (
    "{!r} is right only to the absolute precision of a sigmoid or its like, "
    "which says little of values near zero"
)
_CHAOTIC = (
    "one rounding of the inputs and weights changes {!r} too much for it to be judged. "
    "Realistic inputs may help, or else a graph that ends earlier"
)


def _nudged(values: Array, random: np.random.Generator) -> Array:
    """Each value moved to a neighbouring float. Whole numbers stay: they are masks and sizes."""
    if not is_floating(values):
        return values
    towards = np.where(random.integers(0, 2, values.shape, bool), np.inf, -np.inf)
    moved = np.nextafter(values, towards.astype(values.dtype))
    return np.where(values == np.rint(values), values, moved)


def _nudge_weights(random: np.random.Generator, model: ModelProto) -> None:
    scales = {node.input[1] for node in model.graph.node if node.op_type in _SCALED}
    # Weights that are stored narrow and widened before use are exact, whatever the runtime.
    computed_in = set(graphs.precisions(model).values())
    for weights in model.graph.initializer:
        values = numpy_helper.to_array(weights)
        is_weight = values.size > _MOST_SETTINGS or weights.name in scales
        if is_weight and values.dtype.name in computed_in:
            weights.CopyFrom(numpy_helper.from_array(_nudged(values, random), weights.name))


def _energy(noise: Array) -> float:
    return float(np.square(noise).sum())


def _most_are_explained(got: Array, want: Array, noise: Array, precision: str | None) -> bool:
    """Where a rounding flips a choice, a few elements jump. That must not excuse all the others."""
    counted = np.isfinite(want) & (want != 0)
    if not counted.any():
        return True
    exact = want[counted].astype(np.float64)
    size = np.abs(exact) + np.median(np.abs(exact))
    rounding = Precision.named(precision or want.dtype.name)
    usual = Errors.assumed(rounding).allowance(rounding).whole
    widespread = np.quantile(np.abs(noise[counted]) / size, _WIDESPREAD_QUANTILE)
    typical = np.median(np.abs(got[counted] - exact) / size)
    return bool(typical <= usual + BASELINE_MULTIPLE * widespread)


@dataclass(frozen=True)
class GraphReference:
    """Judges outputs against the original's, else stored ones, else the graph's reference run."""

    model: Path
    inputs: Tensors
    stored: Tensors = field(default_factory=dict)
    draws: Callable[[], Iterable[Draw]] = tuple  # further inputs
    original: str | None = None  # the torch model that it was exported from
    answers: Answer | None = None  # that model's, which then come before all else
    undefined: frozenset[str] = frozenset()  # outputs that have no meaning for these inputs
    padding: Tensors = field(default_factory=dict)  # true at the elements that are not judged
    manner: Manner = field(default_factory=Manner)
    noisy_model: Path | None = None  # of which `model` is a copy with the noise fixed
    allows_int8: bool = False  # in each MatMulNBits that asks for it
    # Parsed at the first need, and then shared with those that are derived from this one.
    _graphs: dict[Path, ModelProto] = field(default_factory=dict)

    @property
    def graph(self) -> ModelProto:
        if self.model not in self._graphs:
            self._graphs[self.model] = graphs.read_inlined(self.model)
        return self._graphs[self.model]

    def _evaluate(self, inputs: Tensors, **otherwise: bool) -> Evaluation:
        return evaluate(self.graph, self.model.parent, inputs, replace(self.manner, **otherwise))

    def of(self, model: Path, more_inputs: Tensors | None = None) -> "GraphReference":
        """The reference run alone, of an altered copy of the model."""
        inputs = self.inputs | (more_inputs or {})
        return GraphReference(model, inputs, manner=self.manner, allows_int8=self.allows_int8)

    @cached_property
    def output_names(self) -> list[str]:
        return [value.name for value in self.graph.graph.output]

    @cached_property
    def _precisions(self) -> dict[str, str | None]:
        return graphs.precisions(self.graph)

    @property
    def precision(self) -> Precision:
        return Precision.named(graphs.precision_of(self.graph))

    @cached_property
    def evaluation(self) -> Evaluation:
        return self._evaluate(self.inputs)

    @property
    def computed(self) -> Tensors:
        return self.evaluation.outputs

    @property
    def _known(self) -> Tensors:
        return self.stored | (self.answers.exact if self.answers else {})

    @property
    def is_computed(self) -> bool:
        """Whether any output is judged against the reference run."""
        return not self._known.keys() >= set(self.output_names)

    @cached_property
    def wanted(self) -> Tensors:
        return self.defined(self.computed | self._known if self.is_computed else self._known)

    def defined(self, outputs: Tensors) -> Tensors:
        return {name: values for name, values in outputs.items() if name not in self.undefined}

    def _source(self, name: str) -> str:
        if self.answers and name in self.answers.exact:
            return "the torch original"
        return "its stored value" if name in self.stored else "the reference run"

    def without_padding(self) -> "GraphReference | None":
        """Leaves out padded positions and rows that see no key, where right runtimes differ."""

        def run(inputs: Tensors) -> Tensors:
            return self._evaluate(inputs, marks_empty_rows=True).outputs

        if self.padding or not any(map(masks.is_mask, self.inputs)):
            return None
        try:
            padding = masks.padded_elements(self.graph, self.inputs, self.computed, run)
        except UsageError:
            return None
        return replace(self, padding=padding) if padding else None

    def _meant(self, name: str, values: Array) -> Array:
        padding = self.padding.get(name)
        if padding is None or padding.shape != values.shape:
            return values
        return np.where(
            padding, np.array(np.nan if is_floating(values) else 0, values.dtype), values
        )

    def _on(self, inputs: Tensors) -> "GraphReference | None":
        """Of the outputs that are defined there, as a logarithm is not below zero."""
        draw = replace(self, inputs=inputs, stored={}, draws=tuple)
        try:
            real = {name: values for name, values in draw.computed.items() if is_floating(values)}
            if any(np.isnan(values).any() for values in real.values()):
                draw = draw.without_padding() or draw  # a row that may see no key can be NaN
                real = {n: x[~draw.padding[n]] if n in draw.padding else x for n, x in real.items()}
            lost = {
                name
                for name, values in real.items()
                if not np.isfinite(values).all()
                and name in self.computed
                and (np.isfinite(self.computed[name]).all() or np.isnan(values).all())
            }
        except UsageError:
            return None
        if not lost:
            return draw
        # An integer cannot show that it was made from NaN.
        kept = {name for name, values in real.items() if values.size and np.isfinite(values).all()}
        return replace(draw, undefined=frozenset(draw.computed.keys() - kept)) if kept else None

    def for_each_draw(self, got: Tensors) -> Iterator[tuple[str, "GraphReference"]]:
        """This one, with no label, and those of the further inputs. `got` is for this one's."""
        others = ((label, draw) for label, inputs in self.draws() if (draw := self._on(inputs)))
        each = chain([("", self)], others)
        if self.original is None:
            return each
        labels, references = zip(*each, strict=True)
        original = named(self.original, self.output_names)
        found = answers(original, [r.inputs for r in references], got, self.precision)
        answered = (replace(r, answers=a) for r, a in zip(references, found, strict=True))
        return zip(labels, answered, strict=True)

    def _moved(self, seed: int) -> Tensors:
        """How far each output moves when the inputs and weights move by one rounding.

        That run sums in float32, and so has the errors of plain code too.
        """
        random = np.random.default_rng(seed)
        with graphs.altered(self.model, partial(_nudge_weights, random)) as path:
            inputs = {name: _nudged(values, random) for name, values in self.inputs.items()}
            moved = self.of(path)._evaluate(inputs, is_plain=True).outputs
        return self._changes(moved)

    def _changes(self, moved: Tensors) -> Tensors:
        with np.errstate(invalid="ignore"):
            return {
                name: np.nan_to_num(moved[name].astype(np.float64) - values, posinf=0, neginf=0)
                for name, values in self.computed.items()
                if is_floating(values) and name in moved and moved[name].shape == values.shape
            }

    @cached_property
    def _noise(self) -> Tensors:
        noise = self._moved(0)
        operators = {node.op_type for node in self.graph.graph.node}
        if operators & {*graphs.QUANTISERS, graphs.FUSED_QUANTISER}:
            # A rounding tips a value into the next step only now and then, so one draw may miss it.
            for seed in range(1, _QUANTISED_DRAWS):
                for name, moved in self._moved(seed).items():
                    noise[name] = max(noise.get(name, moved), moved, key=_energy)
        return noise

    @cached_property
    def _with_int8(self) -> Tensors:
        return self._evaluate(self.inputs, allows_int8=True).outputs

    @cached_property
    def _tail_errors(self) -> Tensors:
        """How far each element moves if the graph's activations err as usual code does."""
        if self.answers or not any(n.op_type in FLAT_TAILS for n in graphs.all_nodes(self.graph)):
            return {}
        try:
            return self._changes(self._evaluate(self.inputs, lifts_tails=True).outputs)
        except UsageError:
            return {}

    def judge_one(self, name: str, got: Array) -> Verdict:
        verdict, want = self._judge_values(name, got), self.wanted[name]
        if verdict.passed or not is_floating(got) or name not in self._tail_errors:
            return verdict
        slack = np.abs(self._tail_errors[name])
        if not got.shape == want.shape == slack.shape:
            return verdict
        with np.errstate(invalid="ignore"):
            nearer = np.asarray(np.clip(want, got - slack, got + slack))
        if not (within := self._judge_values(name, nearer)).passed:
            return verdict
        metrics = verdict.metrics or within.metrics
        return replace(within, message=_IN_A_TAIL.format(name), metrics=metrics)

    def _judge_values(self, name: str, got: Array) -> Verdict:
        got, want = self._meant(name, got), self._meant(name, self.wanted[name])
        if not is_floating(want) or not want.size:
            return judge_ids(got, want)
        # The graph sets the precision, or returning a narrower type would widen the tolerance.
        precision = graphs.coarsest([self._precisions.get(name), want.dtype.name])
        plain = self.answers.plain.get(name) if self.answers else None
        verdict = judge_tensor(got, want, baseline=plain, precision=precision)
        if verdict.status is Status.ERROR:
            return reference_error(f"{name}: {verdict.message}")
        if verdict.passed or verdict.error_ratio is None or plain is not None:
            return verdict
        if self.allows_int8 and not np.array_equal(self._with_int8[name], self.computed[name]):
            baseline = want + (self._with_int8[name].astype(np.float64) - self.computed[name])
            as_int8 = judge_tensor(got, want, baseline=baseline, precision=precision)
            is_useless = as_int8.status is Status.ERROR
            return reference_error(f"{name}: {as_int8.message}") if is_useless else as_int8
        # Some graphs magnify rounding more than the default allows for, so measure this one's.
        # The reference run itself is no baseline: it would excuse any error in a stored output.
        try:
            noise = self._noise.get(name)
        except Exception as error:  # stored outputs still judge a model that nothing here can run
            why = f"this graph's rounding noise, which might allow it, is unknown ({error})"
            return replace(verdict, message=f"{verdict.message}; {why}")
        if noise is None or noise.shape != want.shape:
            return verdict
        measured = judge_tensor(got, want, baseline=want + noise, precision=precision)
        closer = measured.error_ratio is not None and measured.error_ratio < verdict.error_ratio
        is_chaotic = measured.status is Status.ERROR
        if not ((closer or is_chaotic) and _most_are_explained(got, want, noise, precision)):
            return verdict
        if is_chaotic:
            return reference_error(_CHAOTIC.format(name))
        if not measured.passed:
            return measured
        off = f"{name!r} is {verdict.error_ratio:.3g}× the usual tolerance off"
        return replace(measured, message=f"{off}, which this graph's rounding noise allows")

    def judge(self, got: Tensors, only: Sequence[str] = ()) -> Verdict:
        """The first output that is wrong, with the largest errors of them all.

        A PASS has a message if it took more than the usual tolerance.
        """
        verdicts, top5 = [], []
        for name in only or self.wanted:
            want = self.wanted[name]
            if name not in got:
                verdicts.append(Verdict(Status.FAIL, f"the output {name!r} is missing"))
                continue
            verdict = self.judge_one(name, got[name])
            if verdict.status is Status.FAIL:
                verdict = verdict.about(f"the output {name!r}, against {self._source(name)}")
            if want.size or not verdict.passed:
                verdicts.append(verdict)
            if verdict.metrics:  # squeezed, since classes may lie in [1, 1000, 1, 1]
                top5.append(agreement(got[name].squeeze(), want.squeeze())["top5"])
        verdicts += [
            Verdict(Status.FAIL, f"the output {name!r} is not in the reference")
            for name in got
            if name not in self.wanted
        ]
        if not verdicts:
            return reference_error("every output is empty")
        measured = [verdict.metrics for verdict in verdicts if verdict.metrics]
        metrics = {key: max(each[key] for each in measured) for one in measured[:1] for key in one}
        metrics |= {"top5": min(top5)} if top5 else {}
        verdict = worst(verdicts)
        message = verdict.message or next((each.message for each in verdicts if each.message), "")
        lacking = [name for name in self.wanted if self.answers and name not in self.answers.exact]
        if lacking and verdict.passed and not message:
            names = some_of([*map(repr, lacking)], 1)
            message = f"the original lacks {names}, judged against {self._source(lacking[0])}"
        return replace(verdict, message=message, metrics=metrics)
