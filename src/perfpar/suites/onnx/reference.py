"""What a graph should give, and how far right code may stray from that."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from perfpar.parity import Status, Verdict, judge_ids, judge_tensor, worst
from perfpar.parity.arrays import Array, Precision, is_floating
from perfpar.parity.logits import agreement
from perfpar.parity.tolerance import BASELINE_MULTIPLE, Errors
from perfpar.suites.onnx import graphs
from perfpar.suites.onnx.sides import Side, blame
from perfpar.tensor_files import Tensors

_MOST_SETTINGS = 16  # a constant this small may be a scale or an exponent, not a weight
_SCALED = ("QuantizeLinear", "DequantizeLinear")
_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_QUANTISED_DRAWS = 8
_WIDESPREAD_QUANTILE = 0.9


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors in an output, which may be a sequence or a map of them."""
    if isinstance(value, Mapping):
        keys = sorted(value)
        yield f"{name} keys", np.array(keys)
        yield f"{name} values", np.array([value[key] for key in keys], np.float32)
    elif isinstance(value, list) and not all(np.isscalar(item) for item in value):
        for number, item in enumerate(value):
            yield from leaves(f"{name}[{number}]", item)
    elif value is not None:
        yield name, value


def run_unoptimised(model: Path, inputs: Tensors) -> Tensors:
    """Each operator's plain CPU kernel, one after another: no fusion and no change of layout."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    with blame(Side.REFERENCE):
        session = ort.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        outputs = zip(session.get_outputs(), session.run(None, inputs), strict=True)
    return {
        name: np.asarray(leaf)
        for output, value in outputs
        for name, leaf in leaves(output.name, value)
    }


def _nudged(values: Array, random: np.random.Generator) -> Array:
    """Each value moved to a neighbouring float. Whole numbers stay: they are masks and sizes."""
    if values.dtype.kind != "f":
        return values
    towards = np.where(random.integers(0, 2, values.shape, bool), np.inf, -np.inf)
    moved = np.nextafter(values, towards.astype(values.dtype))
    return np.where(values == np.rint(values), values, moved)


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
class Reference:
    """Judges a model's outputs against stored ones or, for the rest, the unoptimised CPU run."""

    model: Path
    inputs: Tensors
    stored: Tensors = field(default_factory=dict)

    @cached_property
    def _outline(self) -> tuple[list[str], dict[str, str | None], bool]:
        model = graphs.read_model(self.model)
        large = bool(graphs.external_files(model, self.model.parent))
        return [value.name for value in model.graph.output], graphs.precisions(model), large

    @property
    def output_names(self) -> list[str]:
        return self._outline[0]

    @property
    def is_large(self) -> bool:
        return self._outline[2]

    @cached_property
    def computed(self) -> Tensors:
        return run_unoptimised(self.model, self.inputs)

    @cached_property
    def wanted(self) -> Tensors:
        if self.stored.keys() >= set(self.output_names):
            return self.stored
        return self.computed | self.stored

    def _moved(self, seed: int) -> Tensors:
        """How far each output moves when the inputs and weights move by one rounding."""
        random = np.random.default_rng(seed)
        model = onnx.load_model(self.model, format="protobuf")
        scales = {node.input[1] for node in model.graph.node if node.op_type in _SCALED}
        # Weights that are stored narrow and widened before use are exact, whatever the runtime.
        computed_in = set(self._outline[1].values())
        for weights in model.graph.initializer:
            values = numpy_helper.to_array(weights)
            is_weight = values.size > _MOST_SETTINGS or weights.name in scales
            if is_weight and values.dtype.name in computed_in:
                weights.CopyFrom(numpy_helper.from_array(_nudged(values, random), weights.name))
        inputs = {name: _nudged(values, random) for name, values in self.inputs.items()}
        with graphs.saved(model, large=self.is_large) as path:
            moved = run_unoptimised(path, inputs)
        with np.errstate(invalid="ignore"):
            return {
                name: np.nan_to_num(moved[name].astype(np.float64) - values, posinf=0, neginf=0)
                for name, values in self.computed.items()
                if is_floating(values) and name in moved and moved[name].shape == values.shape
            }

    @cached_property
    def _noise(self) -> Tensors:
        noise = self._moved(0)
        if any(node.op_type in _QUANTISERS for node in graphs.read_model(self.model).graph.node):
            # A rounding tips a value into the next step only now and then, so one draw may miss it.
            for seed in range(1, _QUANTISED_DRAWS):
                for name, moved in self._moved(seed).items():
                    noise[name] = max(noise.get(name, moved), moved, key=_energy)
        return noise

    def _noise_of(self, name: str) -> Array | None:
        try:
            return self._noise.get(name)
        except Exception:  # stored outputs still judge a model that the CPU provider cannot run
            return None

    def judge_one(self, name: str, got: Array) -> Verdict:
        want = self.wanted[name]
        if not is_floating(want) or not want.size:
            return judge_ids(got, want)
        # The graph sets the precision: narrow outputs must not buy themselves a wider tolerance.
        precision = graphs.coarsest([self._outline[1].get(name), want.dtype.name])
        verdict = judge_tensor(got, want, precision=precision)
        if verdict.status is Status.ERROR:
            return replace(verdict, message=f"{Side.REFERENCE.prefix}{name}: {verdict.message}")
        if verdict.passed or verdict.error_ratio is None:
            return verdict
        # Some graphs magnify rounding more than the default allows for, so measure this one's.
        # The CPU run itself is no baseline: it would excuse any error in a stored output.
        noise = self._noise_of(name)
        if noise is None or noise.shape != want.shape:
            return verdict
        measured = judge_tensor(got, want, baseline=want + noise, precision=precision)
        closer = measured.error_ratio is not None and measured.error_ratio < verdict.error_ratio
        if not (closer and _most_are_explained(got, want, noise, precision)):
            return verdict
        if not measured.passed:
            return measured
        error = f"{name!r} is {verdict.error_ratio:.3g}× the usual tolerance off"
        return replace(measured, message=f"{error}, which this graph's rounding noise allows")

    def judge(self, got: Tensors, only: Sequence[str] = ()) -> Verdict:
        """The first output that is wrong, with the largest errors of them all.

        A PASS has a message if it took more than the usual tolerance.
        """
        verdicts, top5 = [], []
        for name in only or self.wanted:
            want = self.wanted[name]
            source = "its stored value" if name in self.stored else "the unoptimised CPU run"
            if name not in got:
                verdicts.append(Verdict(Status.FAIL, f"the output {name!r} is missing"))
                continue
            verdict = self.judge_one(name, got[name])
            if verdict.status is Status.FAIL:
                verdict = verdict.about(f"the output {name!r}, against {source}")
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
            return Verdict(Status.ERROR, f"{Side.REFERENCE.prefix}every output is empty")
        measured = [verdict.metrics for verdict in verdicts if verdict.metrics]
        metrics = {key: max(each[key] for each in measured) for one in measured[:1] for key in one}
        metrics |= {"top5": min(top5)} if top5 else {}
        verdict = worst(verdicts)
        message = verdict.message or next((each.message for each in verdicts if each.message), "")
        return replace(verdict, message=message, metrics=metrics)
