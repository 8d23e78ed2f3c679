"""The kinds of part that `make gpu` runs, each of which turns a command's output into rows."""

import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

from perfpar.core.formatting import factor, quantity
from perfpar.project.scaffold import asv_config
from scripts.gpu.running import Finding, NoFinding, Part, Results, Right, Runner, tally

SPECIMENS = Path(__file__).with_name("specimens")
TEST_FILES = [
    "tests/devices/test_devices.py",
    "tests/originals/test_tiles.py",
    "tests/engine/test_ort_session.py",
    "tests/engine/test_llama.py",
    "tests/suites/onnx/test_verdicts.py",
]
NOT_HUGE = "--option=huge=off"  # the parts that share the GPU must leave each other room
_BINDING = """
import perfpar
import torch

torch.cuda.is_available()  # this starts the driver
case = perfpar.define_case(
    "double", lambda rng: {{"x": torch.from_numpy(rng.normal(size=4096))}}, lambda x: 2 * x
)
mine = perfpar.Implementation("mine", "kernel.py:double", devices="{device}", requires="torch")
perfpar.bind(globals(), case, mine)
"""
Expectation = Callable[[Results], object]


def all_pass(results: Results) -> bool:
    return all(each["status"] == "PASS" for each in results)


def _without_skips(runner: Runner, results: Results) -> Results:
    """Raises if nothing ran. A SKIP with a cause is no lack of this machine's, and stays."""
    if all(each["status"] == "SKIP" for each in results):
        runner.require_torch()
    if not (ran := [each for each in results if each["status"] != "SKIP" or each["cause"]]):
        raise NoFinding(results[0]["message"], Right.NOT_RUN)
    return ran


def _judged(runner: Runner, tried: str, results: Results, expected: Expectation) -> Finding:
    ran = _without_skips(runner, results)
    if not (is_right := expected(ran)):
        for each in ran:
            if each["status"] != "PASS":
                print(each["status"], each["name"], each["message"][:1000], file=sys.stderr)
    found = tally([f"{each['status']} with {each['backend']}" for each in results])
    return Finding.of(tried, found, is_right)


def check(
    name: str,
    tried: str,
    *arguments: object,
    expected: Expectation = all_pass,
    needs: Callable[[Runner], None] | None = None,
) -> Part:
    """The suites' own implementations say what they lack; for others, `needs` does."""

    def findings(runner: Runner) -> Iterator[Finding]:
        if needs:
            needs(runner)
        results = runner.perfpar("check", *arguments, f"--device={runner.device}")
        yield _judged(runner, tried, results, expected)

    return Part(name, tried, findings)


def in_process(name: str, tried: str, needs: Callable[[Runner], None]) -> Part:
    def findings(runner: Runner) -> Iterator[Finding]:
        needs(runner)
        code, out, err = runner.python("scripts.gpu.in_process", name, runner.device)
        for line in re.findall(r'^\[".*"\]$', out, re.MULTILINE):
            what, found, right = json.loads(line)
            yield Finding(what, found, Right(right))
        if code is None:
            raise NoFinding("out of time", Right.UNFINISHED)
        if code:
            raise RuntimeError(err.strip() or f"exit code {code}")

    return Part(name, tried, findings)


def _peaks(runner: Runner) -> Iterator[Finding]:
    rows = runner.perfpar("devices", "--again")
    for row in (row for row in rows if row["device"].startswith(runner.device)):
        lacks = "".join(f"; {why}" for why in row["unusable_runtimes"].values())
        tried = f"`perfpar devices`: {row['device']}"
        yield Finding.of(tried, f"{row['hardware']}{lacks}", row["available"])
        for peaks in row["peaks"]:
            rates = [f"copy {quantity(peaks['bytes_per_second'], 'B/s')}"]
            rates += [f"{k} {quantity(v, 'FLOP/s')}" for k, v in peaks["flops_per_second"].items()]
            yield Finding.of(f"the peaks of {row['device']}", ", ".join(rates), len(rates) > 1)
    runner.require_torch()


def _run(runner: Runner) -> Iterator[Finding]:
    repo = runner.folder / "repo"
    (repo / "benchmarks").mkdir(parents=True)
    (repo / "asv.conf.json").write_text(json.dumps(asv_config("scratch")))
    (repo / "benchmarks/__init__.py").touch()
    (repo / "benchmarks/own.py").write_text(_BINDING.format(device=runner.device))
    git = ["git", "-C", repo, "-c", "user.name=perfpar", "-c", "user.email=gpu@example.invalid"]
    for times in (2, 3):
        (repo / "kernel.py").write_text(f"def double(x):\n    return {times} * x\n")
        for words in ("init --quiet", "add --all", "commit --quiet --no-gpg-sign --message=kernel"):
            subprocess.run([*git, *words.split()], check=True, capture_output=True)

    def tells_right_from_wrong(results: Results) -> bool:
        return [each["status"] for each in results] == ["PASS", "FAIL"] and results[0]["seconds"]

    commits = runner.perfpar("run", "--last=2", "--machine=gpu", folder=repo)
    results = [result for commit in commits for result in commit["results"]]
    yield _judged(runner, RUN.tried, results, tells_right_from_wrong)


def _tests(runner: Runner) -> Iterator[Finding]:
    flags = "-q", "-p", "no:cacheprovider", "-k", "cuda"
    code, out, _ = runner.python("pytest", *flags, *TEST_FILES)
    if code is None:
        raise NoFinding("out of time", Right.UNFINISHED)
    if code:
        print(out[-4000:], file=sys.stderr)
    else:
        runner.require_gpu()  # or they were skipped
    yield Finding.of(TESTS.tried, out.strip().rpartition("\n")[2], not code)


def _second_gpu(runner: Runner) -> Iterator[Finding]:
    arguments = "softmax", "--case=^main$", "--backend=torch|triton", "--device=cuda:1"
    yield _judged(runner, SECOND_GPU.tried, runner.perfpar("check", *arguments), all_pass)


def _rows_of_bench(runner: Runner, *arguments: object) -> Results:
    runner.require_torch()
    return runner.perfpar("bench", *arguments, f"--device={runner.device}")


def _bench_of_matmul(runner: Runner) -> Iterator[Finding]:
    file = SPECIMENS / "matmul.py"
    given = (f"--impl={file}:{name}" for name in ("plain", "in_tf32"))
    for row in _rows_of_bench(runner, f"{file}:case", *given, NOT_HUGE):
        is_wrong = runner.has_tf32 and (row["backend"], row["dtype"]) == ("in_tf32", "float32")
        share = row["share_of_peak"] or 0
        tried = f"`bench` of a matmul: {row['backend']}, declared {row['dtype']}"
        found = f"{row['status']}, {share:.0%} of the peak, by {row['timer']}"
        yield Finding.of(tried, found, row["status"] == "FAIL" if is_wrong else 0 < share < 1.1)


def bench(suite: str, dtype: str, cases: str) -> Part:
    def findings(runner: Runner) -> Iterator[Finding]:
        chosen = f"--dtype={dtype}", f"--case=^({cases})$", "--backend=^(torch|triton)$"
        rows = _rows_of_bench(runner, suite, *chosen)
        for case, race in groupby(rows, lambda row: row["case"]):
            seconds = {row["backend"]: row["seconds"] for row in race}
            found = [f"{k} {quantity(v, 'seconds') or 'has no time'}" for k, v in seconds.items()]
            if (is_timed := all(seconds.values())) and len(seconds) > 1:
                found.append(f"torch ÷ triton {factor(seconds['torch'] / seconds['triton'])}")
            yield Finding.of(f"`bench {suite}`: {case}, {dtype}", ", ".join(found), is_timed)

    return Part(f"bench_{suite}", f"`bench {suite}`, Triton beside torch", findings)


PEAKS = Part("peaks", "the peaks", _peaks)
RUN = Part("run", "`perfpar run`, where the benchmarks start the driver", _run)
TESTS = Part("tests", "the tests of placing, the tiled reference and ONNX Runtime", _tests)
SECOND_GPU = Part("second_gpu", "`check softmax --device cuda:1`", _second_gpu)
MATMUL = Part("bench_matmul", "`bench` of a matmul", _bench_of_matmul)
