"""The script that runs one side of a paired comparison, inside that side's asv environment.

It needs asv_runner and nothing else, since perfpar may not be installed there, and keeps to
syntax that old Pythons accept. Requests and replies are JSON, one a line.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import json
import os
import pickle
import random
import runpy
import statistics
import sys
import threading
import timeit
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_CALIBRATION = Path(__file__).resolve().parents[1] / "devices" / "calibration.py"
_SAMPLE_SECONDS = 0.0008
_WARM_UP_SECONDS = 0.004

calibrate = runpy.run_path(str(_CALIBRATION))["calibrate"]


class Skipped(Exception):
    pass


class Channel:
    """Our standard input and output, moved to where a benchmark's `print` cannot reach them."""

    def __init__(self) -> None:
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> dict[str, Any]:
        line = self._requests.readline()
        if not line:
            os._exit(0)
        request: dict[str, Any] = json.loads(line)
        return request

    def send(self, **reply: Any) -> None:
        self._replies.write(json.dumps(reply).encode() + b"\n")
        self._replies.flush()


def why() -> str:
    """The exception being handled: its kind and text, then the place."""
    kind, error, trace = sys.exc_info()
    places = [f"\n{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(trace)[-3:]]
    return f"{getattr(kind, '__name__', kind)}: {error}{''.join(places)}"


def scatter_heap() -> list[bytes]:
    """Blocks of random sizes, to be kept, which move all that is allocated after them.

    The system shifts a heap by whole pages only. Where things lie within a page would follow
    from the commit's source, and make untouched code faster or slower in every process alike.
    """
    draw = random.Random().randrange
    small = [size for size in range(2, 480, 16) for _ in range(draw(16384 // (size + 32)))]
    return [bytes(size) for size in [*small, *(draw(512, 8192) for _ in range(32))]]


def variant_class(benchmark: Any) -> Any:
    """The class that `perfpar.bind` made, or None for a plain benchmark."""
    owner = getattr(benchmark.func, "__self__", None)
    return owner if hasattr(owner, "start_run") else None


def coverage(benchmark: Any) -> dict[str, Any]:
    variant = getattr(variant_class(benchmark), "variant", None)
    return {key: getattr(variant, key, None) for key in ("covered_by", "covers_others")}


def describe(root: str) -> dict[str, Any]:
    from asv_runner.discovery import disc_benchmarks, update_sys_path

    update_sys_path(root)
    problem = None
    try:
        found = list(disc_benchmarks(root))
    except (Exception, SystemExit):
        problem = why()
        found = list(disc_benchmarks(root, ignore_import_errors=True))
    keys = ("name", "params", "unit", "timeout", "setup_cache_key", "setup_cache_timeout")
    installed = [path.stem for folder in sys.path for path in Path(folder).glob("*.dist-info")]
    return {
        "benchmarks": [
            {**{key: getattr(each, key) for key in keys}, **coverage(each)} for each in found
        ],
        "import_problem": problem,
        "packages": dict(name.partition("-")[::2] for name in reversed(installed)),
    }


def imported_files() -> list[str]:
    files = [
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    ]
    return [file for file in files if isinstance(file, str)]


def load(root: str, name: str, params: list[str]) -> Any:
    from asv_runner.discovery import get_benchmark_from_name

    benchmark = get_benchmark_from_name(root, name)
    # Parameters that come from a set are in another order in each Python.
    for index, each in enumerate(itertools.product(*benchmark.params)):
        if list(each) == params:
            benchmark.set_param_idx(index)
    if variant_class(benchmark):
        for module in variant_class(benchmark).variant.implementation.requires:
            with contextlib.suppress(Exception):  # the variant meets it again, and reports it
                importlib.import_module(module)
    return benchmark


def set_up(benchmark: Any) -> None:
    if benchmark.setup_cache_key is not None:
        cache = pickle.loads(Path("cache.pickle").read_bytes())  # written by "fill_cache"
        benchmark.set_cache(cache)
    if benchmark.do_setup():
        raise Skipped


def asv_sampler(benchmark: Any) -> Callable[[int], float]:
    """Seconds a call, by asv's own timer, which knows when to run `setup` again."""
    given: list[Any] = []

    def keep_timer(timer: Any, *_: Any, number: int, **__: Any) -> tuple[list[float], int]:
        given.extend([timer, number])
        return [], 1

    benchmark.benchmark_timing = keep_timer
    benchmark.do_run()
    timer, number = given
    if number == 0:
        return lambda size: timer.timeit(size) / size
    return lambda size: sum(timer.timeit(number) for _ in range(size)) / (size * number)


def measured_value(benchmark: Any) -> float:
    result = benchmark.do_run()
    return float(statistics.median(result["samples"]) if isinstance(result, dict) else result)


def serve(channel: Channel, benchmark: Any) -> None:
    run: Any = variant_class(benchmark) and variant_class(benchmark).start_run()
    sample = (lambda size: run.time_calls(size) / size) if run else None
    set_up(benchmark)
    try:
        if hasattr(benchmark, "benchmark_timing"):
            sample = asv_sampler(benchmark)
        if sample is None:
            channel.send(pid=os.getpid(), value=measured_value(benchmark))
        else:
            seconds = max(_WARM_UP_SECONDS, getattr(benchmark, "warmup_time", 0))
            channel.send(pid=os.getpid(), **calibrate(sample, _SAMPLE_SECONDS, seconds)._asdict())
        while True:
            request = channel.receive()
            if request["do"] == "sample" and sample:
                channel.send(value=sample(request["size"]))
            elif request["do"] == "read_clock":
                channel.send(reading=run.read_clock() if run else timeit.default_timer())
            elif request["do"] == "judge" and run:
                channel.send(record=run.record().to_json())
            elif request["do"] == "costs" and run:
                channel.send(**run.costs())
            elif request["do"] == "list_imports":
                channel.send(files=imported_files())
            else:
                return
    finally:
        benchmark.do_teardown()


def serve_apart(channel: Channel, benchmark: Any, may_fork: bool) -> None:
    """Serve one benchmark, in a process of its own. The last reply has "ended"."""
    from asv_runner.benchmarks.mark import SkipNotImplemented

    # A forked process would lack the threads that importing the benchmarks has started.
    forked = may_fork and threading.active_count() == 1
    child = os.fork() if forked else 0
    if child:
        status = os.waitpid(child, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        channel.send(ended=code, reusable=True)
        return
    try:
        serve(channel, benchmark)
    except (Skipped, SkipNotImplemented):
        channel.send(skipped=True)
    except BaseException:
        channel.send(error=why())
    finally:
        if not forked:
            channel.send(ended=0, reusable=False)
        os._exit(0)


def main() -> None:
    # Python puts this script's folder first, where perfpar's modules would hide the user's.
    sys.path[:] = [path for path in sys.path if Path(path) != Path(__file__).resolve().parent]
    channel, root = Channel(), sys.argv[1]
    importlib.import_module("asv_runner.discovery")  # while the other side starts too
    _padding = scatter_heap()
    while True:
        request = channel.receive()
        try:
            if request["do"] == "describe":
                channel.send(**describe(root))
            elif request["do"] == "load":
                os.chdir(request["folder"])
                benchmark = load(root, request["name"], request["params"])
                channel.send()
            elif request["do"] == "fill_cache":
                Path("cache.pickle").write_bytes(pickle.dumps(benchmark.do_setup_cache()))
                channel.send()
            else:
                serve_apart(channel, benchmark, request["fork"])
        except (Exception, SystemExit):
            channel.send(error=why())


if __name__ == "__main__":
    main()
