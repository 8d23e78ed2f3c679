"""Judge the kernels that torch, Liger, ggml and ONNX Runtime ship, with the default probes.

python -m scripts.check_shipped [PATTERN]

A FAIL is real only if the kernel also gets an answer wrong that anyone can check by hand. Exits 1
on a false alarm, a missed fault, an ERROR or a SKIP. LLAMA_PREFIX must hold ggml's lib/.
"""

import math
import re
import sys
import time
from collections import Counter
from importlib import import_module
from importlib.util import find_spec

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.harness.suite import requested
from tests.judging import judge_all

LIBRARIES = ["pytorch", "liger", "ggml", "onnx_runtime"]
PACKAGES = ["torch", "triton", "liger-kernel", "onnx", "onnxruntime"]
# By the verdict, and by whether the kernel shows a fault.
OUTCOMES = {
    (Status.PASS, False): "passed",
    (Status.FAIL, True): "real fault",
    (Status.FAIL, False): "false alarm",
    (Status.PASS, True): "missed fault",
}
UNJUDGED = "error or skip"


def check(entry) -> str:
    start = time.perf_counter()
    cases = requested([entry.case], Request("shipped"))
    [verdict] = judge_all(cases, entry.kernel, entry.dtype).values()
    print(f"{verdict.status:5} {time.perf_counter() - start:5.1f} s  {entry.name}", end="")
    print("" if verdict.passed else f": {' '.join(verdict.message.split())}")
    is_faulty = False
    if entry.fault:
        got, right = map(float, entry.fault.show(entry.kernel))
        is_faulty = not math.isclose(got, right, rel_tol=1e-3)
        print(f"    {entry.fault.says} It gives {got:.4g}, and {right:.4g} is right.")
    outcome = OUTCOMES.get((verdict.status, is_faulty), UNJUDGED)
    if outcome != "passed":
        print(f"    => {outcome}")
    sys.stdout.flush()
    return outcome


def main(pattern: str = "") -> int:
    if lacking := [name for name in PACKAGES if not find_spec(name.replace("-", "_"))]:
        sys.exit(f"some libraries are not installed: pip install {' '.join(lacking)}")
    modules = [import_module(f"scripts.shipped.{name}") for name in LIBRARIES]
    entries = [each for module in modules for each in module.ENTRIES]
    if not (chosen := [each for each in entries if re.search(pattern, each.name)]):
        sys.exit(f"no kernel's name matches {pattern!r}")
    counts = Counter(map(check, chosen))
    tally = ", ".join(f"{name} {counts[name]}" for name in (*OUTCOMES.values(), UNJUDGED))
    print(f"{len(chosen)} judged: {tally}")
    return int(counts["passed"] + counts["real fault"] < len(chosen))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
