"""A `definition.json` with its workloads, as a kernel case."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from safetensors import SafetensorError, safe_open

from perfpar.core.case import Shape
from perfpar.core.implementation import Implementation
from perfpar.core.naming import as_word
from perfpar.core.precision import FLOATS
from perfpar.core.suite import Request, Suite
from perfpar.errors import Cause
from perfpar.harness.cases import checked_shapes, kernel_case
from perfpar.harness.kernel import USUAL_PROBES, Domain, Kernel, PassedOver
from perfpar.harness.suite import kernel_suite
from perfpar.suites.problems import memory
from perfpar.suites.problems.definition_files import (
    Definition,
    InputSource,
    TensorSpec,
    Workload,
    read_workloads,
)
from perfpar.suites.problems.kernelbench import TIMEOUT
from perfpar.suites.problems.layouts import problem_files
from perfpar.suites.problems.random_inputs import (
    ROUNDED_TYPES,
    distribution_of,
    random_input,
    torch_type,
)
from perfpar.suites.problems.solutions import read_solution
from perfpar.system.files import reading

_WORKLOAD = "workload"  # a size that holds its line, where workloads differ in more than sizes
# A causal mask is finite, so a score of -inf would have the reference attend to the future.
_SCORES = (-1e4, 1e4)
_LFS_POINTER = b"version https://git-lfs"


def _stored(source: InputSource) -> Any:
    assert source.file
    if not source.file.is_file():
        raise PassedOver(f"its data is missing from {source.file.parent}", Cause.MODEL_FILES)
    with source.file.open("rb") as start:
        if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
            why = f"its data in {source.file.parent} is not downloaded: run `git lfs pull`"
            raise PassedOver(why, Cause.MODEL_FILES)
    try:
        with safe_open(source.file, "pt") as file:
            return file.get_tensor(source.key)
    except SafetensorError as error:
        raise PassedOver(f"{source.file} cannot be read: {error}", Cause.MODEL_FILES) from error


class _Problem:
    def __init__(self, definition: Definition, workloads: Sequence[Workload], file: Path) -> None:
        self.definition, self.workloads = definition, workloads
        self._code: dict[str, Any] = {"__name__": __name__}
        with reading(f"the reference in {file}"):
            exec(compile(definition.reference, file.name, "exec"), self._code)
            self.run: Callable[..., Any] = self._code["run"]
            self._make = definition.custom_inputs and self._code[definition.custom_inputs]
        with reading(file):
            for spec in definition.outputs.values():
                torch_type(spec)
            self._distributions = {
                name: distribution_of(definition, name, workloads) for name in definition.inputs
            }

    def inputs(self, rng: Generator, /, **shape: int) -> dict[str, Any]:
        definition = self.definition
        by_line = {each.line: each for each in self.workloads}
        sources = by_line[shape.get(_WORKLOAD, self.workloads[0].line)].sources
        sizes = definition.sizes(shape)
        definition.check_constraints(sizes)
        known = {name: each.value for name, each in sources.items() if each.type == "scalar"}
        if self._make and any(each.type == "custom" for each in sources.values()):
            torch.manual_seed(int(rng.integers(1 << 62)))
            made = self._make({**sizes, **known}, torch.device("cpu"))
            known |= {name: made[name] for name in sources if sources[name].type == "custom"}
        known |= {name: _stored(each) for name, each in sources.items() if each.file}
        drawn = {
            name: known[name]
            if name in known
            else random_input(rng, self._distributions[name], spec, sizes)
            for name, spec in definition.inputs.items()
        }
        definition.check_constraints({**sizes, **drawn})
        return drawn | self._empty(self.buffers, sizes, "cpu")

    @property
    def buffers(self) -> dict[str, TensorSpec]:
        """For a kernel that writes its outputs. One may have the name of an input."""
        inputs, outputs = self.definition.inputs, self.definition.outputs
        return {f"{name}_out" if name in inputs else name: spec for name, spec in outputs.items()}

    @staticmethod
    def _empty(specs: Mapping[str, TensorSpec], sizes: Shape, device: str) -> dict[str, Any]:
        return {
            name: torch.zeros(spec.lengths(sizes), dtype=torch_type(spec), device=device)
            for name, spec in specs.items()
        }

    def _call(self, inputs: Mapping[str, Any]) -> Any:
        if inspect.signature(self.run).parameters.keys() == inputs.keys():
            return self.run(**inputs)  # since a tool may have sorted the file's keys
        return self.run(*inputs.values())

    def reference(self, /, **inputs: Any) -> Any:
        if self.definition.op_type != "sampling":
            return self._call(inputs)
        before = torch.get_rng_state()
        answer = self._call(inputs)
        if not torch.equal(before, torch.get_rng_state()):
            raise PassedOver(
                "the reference draws random samples, so no one answer is right; "
                "`perfpar check sampler` judges a sampler by its distribution"
            )
        return answer

    def memory(self, shape: Shape) -> float:
        inputs = self._empty(self.definition.inputs, self.definition.sizes(shape), "meta")
        return memory.needed(inputs.values(), lambda: self.reference(**inputs))

    def _may_be_scores(self, name: str) -> bool:
        inputs = self.definition.inputs
        masks = [inputs[key] for key, each in self._distributions.items() if each.is_causal_mask]
        rows_and_columns = [(spec.shape or ())[-2:] for spec in (inputs[name], *masks)]
        return rows_and_columns[0] in rows_and_columns[1:]

    def domain(self, name: str) -> Domain | None:
        if any(each.sources[name].type != "random" for each in self.workloads):
            return "fixed"  # only its maker knows what it may hold
        return self._distributions[name].domain or (_SCORES if self._may_be_scores(name) else None)

    def kernel(self) -> Kernel:
        definition, workloads = self.definition, self.workloads
        alike = all(each.sources == workloads[0].sources for each in workloads)
        shapes = [
            {**each.shape, **definition.constants, **({} if alike else {_WORKLOAD: each.line})}
            for each in workloads
        ]
        axes = {
            axis: range(1, max(each.shape[axis] for each in workloads) + 1)
            for axis in definition.variables
            if any(each.shape[axis] for each in workloads)
        }
        if any(source.file for each in workloads for source in each.sources.values()):
            axes = {}  # stored data has one size
        specs = {**definition.inputs, **self.buffers}
        return Kernel(
            self.inputs,
            self.reference,
            shapes=checked_shapes(shapes, axes),
            axes=axes,
            probes=USUAL_PROBES,
            domains={name: domain for name in definition.inputs if (domain := self.domain(name))},
            input_dtypes={n: s.dtype for n, s in specs.items() if s.dtype in ROUNDED_TYPES},
            out=list(self.buffers),
            memory=self.memory,
        )

    def precision(self) -> str:
        """The coarsest that it computes in. Nothing computes in float8."""
        specs = [*self.definition.inputs.values(), *self.definition.outputs.values()]
        named = [FLOATS[s.dtype] for s in specs if s.dtype in FLOATS and s.shape]
        wide = [each for each in named if each.limits.bits > 8]
        return max(wide, key=lambda each: each.rounding).name if wide else "float32"


def suite_of(path: Path) -> Suite:
    files = problem_files(path)
    with reading(files.definition):
        definition = Definition(files)
    problem = _Problem(definition, read_workloads(files.workloads, definition), files.definition)
    case = kernel_case(
        as_word(definition.name),
        problem.kernel(),
        workload=definition.reference,
        dtypes=[problem.precision()],
        profile="smoke",
        timeout=TIMEOUT,
    )

    def itself(request: Request) -> list[Implementation]:
        devices = [request.device]
        return [
            Implementation(
                "reference", problem.run, devices=devices, requires=["torch"], is_peer=True
            )
        ]

    def in_file(file: str, device: str) -> Implementation:
        if file.endswith(".py"):
            return Implementation("run", f"{file}:run", devices=[device], requires=["torch"])
        inputs, outputs = list(definition.inputs), list(problem.buffers)
        return read_solution(Path(file).expanduser(), device, inputs, outputs)

    return replace(kernel_suite("definition", [case]), implementations=itself, in_file=in_file)
