"""Reading a definition and its workloads, of FlashInfer-Bench and SOL-ExecBench."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfpar.core.case import Shape
from perfpar.errors import UsageError
from perfpar.suites.problems.layouts import ProblemFiles
from perfpar.system.files import reading

_SOURCES = ("random", "scalar", "custom", "safetensors")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def _size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0 or value % 1:
        raise ValueError(f"the axis {name} is {value!r}, which is no size")
    return int(value)


@dataclass(frozen=True)
class TensorSpec:
    shape: Sequence[str | int] | None  # None: a Python number
    dtype: str
    description: str = ""

    def lengths(self, sizes: Shape) -> list[int]:
        return [sizes[axis] if axis in sizes else int(axis) for axis in map(str, self.shape or ())]


def _specs(entries: Mapping[str, Any]) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(spec["shape"], spec["dtype"], str(spec.get("description") or ""))
        for name, spec in entries.items()
    }


class Definition:
    def __init__(self, files: ProblemFiles) -> None:
        data = read_json(files.definition)
        if "axes" not in data and "sources" in data:
            raise ValueError("it is a solution; give it to --impl, after its definition's path")
        axes: dict[str, dict[str, Any]] = {"var": {}, "const": {}, "expr": {}}
        for name, axis in data["axes"].items():
            if axis["type"] not in axes:
                raise ValueError(f"the type of the axis {name} is not one of {', '.join(axes)}")
            axes[axis["type"]][name] = axis
        self.inputs, self.outputs = _specs(data["inputs"]), _specs(data["outputs"])
        for name, spec in [*self.inputs.items(), *self.outputs.items()]:
            for axis in spec.shape or ():
                if axis not in data["axes"] and not str(axis).isdecimal():
                    raise ValueError(f"the shape of {name} names {axis!r}, which is no axis")
        self.name: str = data.get("name") or files.name
        self.draws_by_name = not files.is_flashinfer
        self.op_type = str(data.get("op_type") or "").strip().lower()
        self.variables = list(axes["var"])
        self.constants = {name: _size(name, axis["value"]) for name, axis in axes["const"].items()}
        self.expressions = {name: axis["expression"] for name, axis in axes["expr"].items()}
        self.constraints: Sequence[str] = data.get("constraints") or ()
        self.reference: str = data["reference"]  # Python source, which defines `run`
        self.custom_inputs: str | None = data.get("custom_inputs_entrypoint")  # a function in it

    def sizes(self, shape: Shape) -> dict[str, int]:
        """Every axis. Expressions may come in any order, so each is worked out when it is met."""
        expressions = dict(self.expressions)

        class Sizes(dict[str, int]):
            def __missing__(self, name: str) -> int:
                self[name] = _size(name, eval(expressions.pop(name), {}, self))
                return self[name]

        sizes = Sizes({**self.constants, **shape})
        return {name: sizes[name] for name in [*sizes, *self.expressions]}

    def check_constraints(self, known: Mapping[str, Any]) -> None:
        """Raises ValueError. Passes over prose, and what names something that is not known yet."""
        for constraint in self.constraints:
            try:
                holds = eval(constraint, dict(known))
            except (NameError, SyntaxError):
                continue
            if not holds:
                raise ValueError(f"the constraint {constraint} does not hold")


@dataclass(frozen=True)
class InputSource:
    """Where a workload takes one input from."""

    type: str
    value: Any = None  # of a scalar
    file: Path | None = None  # of safetensors, with the tensor's key
    key: str = ""


@dataclass(frozen=True)
class Workload:
    line: int
    shape: Shape
    sources: Mapping[str, InputSource]


def _located(name: str, folder: Path) -> Path:
    """Such a path starts at the top of its data set, which is some folder above the workloads."""
    roots = [folder, *folder.parents, *folder.resolve().parents, Path()]
    return next((root / name for root in roots if (root / name).is_file()), Path(name))


def _source(entry: Mapping[str, Any], folder: Path) -> InputSource:
    if (kind := entry["type"]) not in _SOURCES:
        raise ValueError(f"the input type {kind!r} is not one of {', '.join(_SOURCES)}")
    if kind == "safetensors":
        return InputSource(kind, file=_located(entry["path"], folder), key=entry["tensor_key"])
    if kind == "scalar" and not isinstance(entry["value"], int | float):
        raise ValueError(f"the scalar {entry['value']!r} is no number")
    return InputSource(kind, entry["value"] if kind == "scalar" else None)


def read_workloads(path: Path, definition: Definition) -> list[Workload]:
    with reading(path):
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    unlisted = {"type": "custom" if definition.custom_inputs else "random"}
    workloads = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        with reading(f"line {number} of {path}"):
            data = json.loads(line)
            data = data.get("workload") or data  # FlashInfer-Bench wraps it in a trace
            shape = {name: _size(name, data["axes"][name]) for name in definition.variables}
            given = data.get("inputs") or {}
            if unknown := given.keys() - definition.inputs.keys():
                raise ValueError(f"the definition has no input {min(unknown)!r}")
            sources = {
                name: _source(given.get(name, unlisted), path.parent) for name in definition.inputs
            }
            definition.sizes(shape)
        workloads.append(Workload(number, shape, sources))
    if not workloads:
        raise UsageError(f"{path} holds no workload")
    return workloads
