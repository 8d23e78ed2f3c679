"""How long a history takes to load, as a multiple of the time to `json.load` its files.

    python scripts/measure_history_load.py RESULTS [--times 10] [--repeats 3] [--cpu]

RESULTS is an asv results folder, or a tar file that holds one. It is only read: the measurements
use a copy, and a second one that is `--times` as long. Each load runs in a fresh process, with the
files in the operating system's cache. A filter change is a whole run of the page in Streamlit's
test harness, on a choice that it has not seen.
"""

import argparse
import hashlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

FILTERS = [
    ("overview", "commit"),
    ("overview", "env"),
    ("trends", "benchmark"),
    ("trends", "env"),
    ("compare", "base"),
    ("parity", "env"),
    ("accuracy", "commit"),
]
_STARTS = ("first", "later")
Figures = dict[str, float]
Clock = Callable[[], float]


def result_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/*.json") if path.name != "machine.json")


def time_json(folder: Path, clock: Clock) -> Figures:
    """The yardstick keeps nothing, so the garbage collector does not slow it."""
    start = clock()
    for path in result_files(folder):
        with path.open(encoding="utf-8") as file:
            json.load(file)
    return {"json.load": clock() - start}


def time_load(folder: Path, clock: Clock) -> Figures:
    start = clock()
    from perfpar.history.loading import open_history

    imported = clock()
    open_history(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return {"imports": imported - start, "load": clock() - imported, "MB": megabytes}


def time_changes(folder: Path, clock: Clock) -> Figures:
    """From a process that has read no result to the whole page, without the imports."""
    from streamlit.testing.v1 import AppTest

    from perfpar.cli.dashboard import app_path

    def run_page(results: Path | str) -> float:
        sys.argv = ["app.py", str(results)]
        app = AppTest.from_file(str(app_path()), default_timeout=600)
        start = clock()
        if app.switch_page("app_pages/changes.py").run().exception:
            raise SystemExit(app.exception[0].message)
        return clock() - start

    with tempfile.TemporaryDirectory() as empty:
        run_page(empty)
    return {"page": run_page(folder)}


def time_filters(folder: Path, clock: Clock) -> Figures:
    from streamlit.testing.v1 import AppTest

    from perfpar.cli.dashboard import app_path

    sys.argv = ["app.py", str(folder)]
    figures = {}
    for page, key in FILTERS:
        app = AppTest.from_file(str(app_path()), default_timeout=600).run()
        app.switch_page(f"app_pages/{page}.py").run()
        times = []
        for choice in (1, 2, 3):
            widgets = [box for box in app.selectbox if box.key == f"filter {key}"]
            if widgets and choice < len(widgets[0].options):
                # A commit's label starts with its hash, and the page accepts that.
                label = widgets[0].options[choice + (key in ("commit", "base"))]
                app.query_params[key] = label.split()[0] if key in ("commit", "base") else label
                start = clock()
                app.run()
                times.append(clock() - start)
                if app.exception:
                    raise SystemExit(app.exception[0].message)
        if times:
            figures[f"{page}: change {key}"] = statistics.median(times)
    return figures


STEPS = {"json": time_json, "load": time_load, "changes": time_changes, "filters": time_filters}


def lengthen(source: Path, copy: Path, times: int) -> None:
    """The history over and over, with new hashes and later dates."""
    shutil.copytree(source, copy)
    if times == 1:
        return
    dates = [json.loads(path.read_bytes())["date"] for path in result_files(source)]
    for path in result_files(source):
        data = json.loads(path.read_bytes())
        for lap in range(1, times):
            commit = hashlib.sha1(f"{lap}{data['commit_hash']}".encode()).hexdigest()
            date = data["date"] + lap * (max(dates) - min(dates) + 1)
            content = json.dumps({**data, "commit_hash": commit, "date": date})
            (copy / path.parent.name / f"{lap}-{path.name}").write_text(content)


def measure(folder: Path, cache: Path, repeats: int, cpu: bool) -> Figures:
    def step(name: str) -> Figures:
        command = [sys.executable, __file__, str(folder), "--step", name, *["--cpu"] * cpu]
        variables = {**os.environ, "PERFPAR_CACHE": str(cache)}
        printed = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
        return dict(json.loads(printed))

    rounds = []
    newest = result_files(folder)[-1]
    for _ in range(repeats):
        shutil.rmtree(cache, ignore_errors=True)
        yardstick, first = step("json"), step("load")
        added = Path(shutil.copy(newest, newest.with_stem("added")))
        later = step("load")
        added.unlink()
        shutil.rmtree(cache)
        pages = {f"Changes at a {start} start": step("changes")["page"] for start in _STARTS}
        loads = {"first load": first["load"], "start with one new file": later["load"]}
        rounds.append(
            {**yardstick, **loads, **pages, "imports": later["imports"], "MB": first["MB"]}
        )
    return {name: statistics.median(r[name] for r in rounds) for name in rounds[0]} | step(
        "filters"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--times", type=int, default=10, help="length of the second history")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        clock = time.process_time if options.cpu else time.perf_counter
        print(json.dumps(STEPS[options.step](options.results, clock)))
        return
    with tempfile.TemporaryDirectory() as name:
        scratch, source = Path(name), options.results
        if source.is_file():
            subprocess.run(["tar", "-xf", source, "-C", scratch], check=True)
            source = next(scratch.rglob("benchmarks.json")).parent
        for times in sorted({1, options.times}):
            folder = scratch / f"times-{times}"
            lengthen(source, folder, times)
            files = result_files(folder)
            size = sum(path.stat().st_size for path in files) / 1e6
            print(f"\n{len(files):,} files, {size:,.0f} MB", flush=True)
            figures = measure(folder, scratch / "cache", options.repeats, options.cpu)
            print(f"  {'peak memory of the first load':32}{figures.pop('MB'):8.0f} MB")
            for label, seconds in figures.items():
                print(f"  {label:32}{seconds:8.2f} s {seconds / figures['json.load']:8.2f}×")


if __name__ == "__main__":
    main()
