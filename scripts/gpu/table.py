"""Run the CUDA paths on a GPU, and print a table for docs/limits.md, a row at a time.

It needs no network. It exits 1 if a row is wrong, and 2 if time ran out or torch has no GPU.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec

from scripts.gpu.environment import ENVIRONMENT
from scripts.gpu.running import Finding, NoFinding, Part, Right, Runner, Stage

_NEEDED = """
    asv cuda.bindings filelock gguf json5 ml_dtypes numpy onnx onnxruntime orjson pandas
    platformdirs psutil pyarrow pytest hypothesis rich safetensors scipy torch transformers
    triton typer
"""
_EVERYWHERE = {"HF_HUB_OFFLINE": "1"}
_SIDE_BY_SIDE = {
    "OMP_NUM_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "2",
    "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",  # cuDNN would build a plan for each shape of a sweep
}
_BYTES_A_PART = 3 << 30  # on the GPU: a context, and the libraries' kernels


def _findings(part: Part, runner: Runner) -> Iterator[Finding]:
    """One part that raises must not cost the others, since time on a GPU is dear."""
    try:
        yield from part.findings(runner)
    except NoFinding as reason:
        yield Finding(part.tried, str(reason), reason.right)
    except Exception as error:
        last = str(error).strip().rpartition("\n")[2]
        yield Finding(part.tried, f"{type(error).__name__}: {last}", Right.NO)


def _report(part: Part, runner: Runner) -> set[Right]:
    (runner := replace(runner, folder=runner.folder / part.name)).folder.mkdir(parents=True)
    seen = set()
    for finding in _findings(part, runner):
        cells = (" ".join(each.replace("|", "\\|").split()) for each in finding)
        print(f"| {' | '.join(cells)} |\n", end="", flush=True)
        if finding.right is Right.NO:
            runner.explain(finding)
        seen.add(finding.right)
    return seen


def run_stages(stages: Sequence[Stage], runner: Runner, seconds: float, at_once: int) -> set[Right]:
    """A stage may use the time that earlier ones have left over."""
    began, seen = time.monotonic(), set()
    print("| Check | Found | Right |\n|---|---|---|", flush=True)
    for stage in stages:
        share = 1.0 if stage is stages[-1] else stage.share
        variables = _EVERYWHERE | (_SIDE_BY_SIDE if stage.side_by_side else {})
        own = replace(runner, deadline=began + share * seconds, variables=variables)
        with ThreadPoolExecutor(at_once if stage.side_by_side else 1) as pool:
            seen.update(*pool.map(_report, stage.parts, [own] * len(stage.parts)))
    return seen


def _is_missing(module: str) -> bool:
    return not (find_spec(module.partition(".")[0]) and find_spec(module))


def _stop(reason: str) -> int:
    print(f"error: {reason}", file=sys.stderr)
    return 2


def main() -> int:
    parser = argparse.ArgumentParser("make gpu ARGS=", description=__doc__)
    parser.add_argument("--only", default="", metavar="RE", help="the parts with such names")
    parser.add_argument("--seconds", type=float, default=540, help="for all parts together")
    parser.add_argument("--rehearse", action="store_true", help="compute on the CPU")
    options = parser.parse_args()
    if missing := list(filter(_is_missing, _NEEDED.split())):
        advice = "`make gpu-wheels` gathers the small ones beforehand"
        return _stop(f"this Python lacks {', '.join(missing)}; {advice}")

    from perfpar import devices
    from perfpar.devices.cpu import own_cores
    from scripts.gpu.stages import STAGES

    name = "cpu" if options.rehearse else "cuda"
    if reason := devices.unavailable(name, None):
        return _stop(reason)
    parts = [[p for p in stage.parts if re.search(options.only, p.name)] for stage in STAGES]
    if not (stages := [s._replace(parts=p) for s, p in zip(STAGES, parts, strict=True) if p]):
        names = ", ".join(part.name for stage in STAGES for part in stage.parts)
        return _stop(f"no part is named like {options.only!r}; there is: {names}")

    import torch

    device, lack = devices.find(name), devices.unavailable(name, "triton")
    has_tf32 = name == "cuda" and not lack and torch.cuda.get_device_capability() >= (8, 0)
    print(f"On {device.hardware()}, with torch {torch.__version__}", end="")
    print(f" and Triton {version('triton')}:\n")
    cores = len(own_cores())
    at_once = max(1, min(max(2, cores * 3 // 4), device.free_memory() // _BYTES_A_PART))
    runner = Runner(name, lack, has_tf32, ENVIRONMENT / "logs")
    seen = run_stages(stages, runner, options.seconds, at_once)
    if Right.NO in seen:
        return 1
    if lack or Right.UNFINISHED in seen:
        return _stop(lack or "time ran out: give more with --seconds, or choose parts with --only")
    return 0


if __name__ == "__main__":
    sys.exit(main())
