"""Judge each public problem against itself, which must pass, and with its output × 1.01.

    python scripts/check_problems.py FOLDER [PATTERN]

FOLDER holds KernelBench files, folders with a definition.json, or both, at any depth.
"""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.core.verdict import Status
from perfpar.runner.judging import judge
from perfpar.runner.registry import find_suite

LARGEST = {"batch_size": 2, "channels": 16, "features": 16, "height": 20, "width": 24, "depth": 12}
LARGEST_OTHER = 40


def made_small(shape: dict[str, int]) -> dict[str, int]:
    if shape.get("batch_size") == shape.get("input_shape", 0):  # a loss may broadcast the two
        return {"batch_size": LARGEST_OTHER, "input_shape": LARGEST_OTHER}
    limits = {
        name: next((n for word, n in LARGEST.items() if word in name), LARGEST_OTHER)
        for name in shape
    }
    return {name: limit for name, limit in limits.items() if shape[name] > limit}


def scaled(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(scaled, value))
    return (value.double() * 1.01).to(value.dtype) if value.is_floating_point() else value * 1.01


def off_by_a_hundredth(right: Any) -> Callable[..., Any]:
    if not isinstance(right, type):
        return lambda *inputs: scaled(right(*inputs))

    def build(self: torch.nn.Module, *arguments: Any) -> None:
        right.__init__(self, *arguments)  # type: ignore[misc]
        self.register_forward_hook(lambda module, inputs, output: scaled(output))

    return type("ModelNew", (right,), {"__init__": build})


def outcomes(path: Path) -> list[Any]:
    suite, request = find_suite(str(path)), Request(str(path))
    if path.suffix == ".py":
        request = Request(str(path), shape=made_small(dict(suite.cases_for(request)[0].shape)))
    cases, [itself] = suite.cases_for(request), suite.implementations(request)
    wrong = replace(itself, target=off_by_a_hundredth(itself.target))
    both = (variant for each in (itself, wrong) for variant in variants(suite.name, cases, [each]))
    return [judge(variant).verdict for variant in both]


def main(folder: str, pattern: str = "") -> None:
    counts: Counter[bool] = Counter()
    for path in sorted([*Path(folder).rglob("*.py"), *Path(folder).rglob("definition.json")]):
        if not re.search(pattern, str(path)):
            continue
        start = time.process_time()
        right, wrong = outcomes(path)
        as_due = right.passed and wrong.status is Status.FAIL
        counts[as_due] += 1
        seconds = time.process_time() - start
        print(
            f"{right.status} {wrong.status} {seconds:5.1f} s  {path.relative_to(folder)}",
            flush=True,
        )
        if not as_due:
            print(f"    {(wrong if right.passed else right).message}")
    print(f"{counts[True]} of {counts.total()} pass against themselves and fail with × 1.01")


if __name__ == "__main__":
    main(*sys.argv[1:])
