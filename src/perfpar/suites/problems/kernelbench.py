"""A KernelBench file: `Model`, `get_inputs` and `get_init_inputs`, with sizes at module level."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator

from perfpar.core.case import Case, Shape
from perfpar.core.context import Context
from perfpar.core.implementation import Implementation
from perfpar.core.naming import as_word
from perfpar.core.precision import PRECISIONS, Precision, checked_precision
from perfpar.core.suite import Request, Suite
from perfpar.errors import UsageError
from perfpar.harness.cases import kernel_case
from perfpar.harness.kernel import USUAL_PROBES, Kernel
from perfpar.harness.suite import kernel_suite, requested
from perfpar.suites.problems import memory
from perfpar.suites.problems.sizes import Namespace, run_holding, sizes_of
from perfpar.system.files import reading

_PARTS = ("Model", "get_inputs", "get_init_inputs")
_WEIGHTS_SEED = 42
TIMEOUT = 600.0


def _built(model: Any, problem: Namespace, dtype: str) -> Any:
    """Seeded alike, so that `Model` and `ModelNew` draw the same weights."""
    torch.manual_seed(_WEIGHTS_SEED)
    arguments = problem["get_init_inputs"]()
    torch.manual_seed(_WEIGHTS_SEED)
    built = model(*arguments)
    if isinstance(built, torch.nn.Module):
        storage = getattr(torch, Precision.named(dtype).storage)
        # `to` would make complex weights real.
        return built._apply(lambda t: t.to(storage) if t.is_floating_point() else t)  # type: ignore[no-untyped-call]
    return built


def _without_gradients(model: Any, arguments: dict[str, Any]) -> Any:
    with torch.no_grad():
        return model(*arguments.values())


def _kernel(problem: Namespace) -> Kernel:
    """`problem` was run with the sizes that are to be judged."""
    names = list(inspect.signature(problem["Model"].forward).parameters)[1:]

    def inputs(rng: Generator, /, **shape: int) -> dict[str, Any]:
        torch.manual_seed(int(rng.integers(1 << 62)))
        drawn = list(problem["get_inputs"]())
        numbered = [f"input {number}" for number in range(len(drawn))]
        return dict(zip(names if len(names) >= len(drawn) else numbered, drawn, strict=False))

    @lru_cache(1)
    def reference(dtype: str) -> Callable[..., Any]:
        model = _built(problem["Model"], problem, dtype).double()
        return lambda **arguments: _without_gradients(model, arguments)

    def bind(context: Context, shape: Shape, given: dict[str, Any]) -> Callable[[], Any]:
        model = context.target
        if inspect.isclass(model):
            model = context.loaded = _built(model, problem, context.dtype)
        if isinstance(model, torch.nn.Module):
            model._apply(context.place_tensor)  # type: ignore[no-untyped-call]
        return lambda: _without_gradients(model, given)

    @lru_cache(1)
    def needed() -> float:
        with suppress(Exception), torch.device("meta"):
            model, drawn = _built(problem["Model"], problem, "float32"), problem["get_inputs"]()
            return memory.needed([*drawn, *model.parameters()], lambda: model(*drawn))
        return 0.0

    return Kernel(
        inputs,
        shapes=[sizes_of(problem)],
        # Most problems draw from 0 to 1, where doing nothing passes for a ReLU.
        probes=USUAL_PROBES - {"shapes"} | {"signs"},
        bind=bind,
        reference_for=reference,
        memory=lambda shape: needed(),
    )


def _read(path: Path, held: Shape) -> Namespace:
    with reading(path):
        problem = run_holding(path, held)
    if lacking := [name for name in _PARTS if name not in problem]:
        raise UsageError(
            f"{path} is no KernelBench problem, since it lacks {', '.join(lacking)}; "
            f"for a case of your own, give {path}:NAME"
        )
    return problem


def suite_of(path: Path) -> Suite:
    name = as_word(path.stem)

    def cases(request: Request) -> list[Case]:
        dtypes = [checked_precision(request.dtype, [*PRECISIONS], "--dtype").name]
        kernel = _kernel(_read(path, request.shape))
        workload = path.read_bytes().decode(errors="replace")
        case = kernel_case(
            name, kernel, workload=workload, dtypes=dtypes, profile="smoke", timeout=TIMEOUT
        )
        return requested([case], request)

    def itself(request: Request) -> list[Implementation]:
        model = _read(path, request.shape)["Model"]
        return [
            Implementation(
                "Model", model, devices=[request.device], requires=["torch"], is_peer=True
            )
        ]

    def in_file(file: str, device: str) -> Implementation:
        if not file.endswith(".py"):
            raise UsageError(f"--impl takes a Python file that defines ModelNew, not {file!r}")
        return Implementation("ModelNew", f"{file}:ModelNew", devices=[device], requires=["torch"])

    return replace(
        kernel_suite("kernelbench", []),
        cases=cases,
        implementations=itself,
        in_file=in_file,
        adapter=None,
        declares_dtype=True,
    )
