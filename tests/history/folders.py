"""Small results folders, written the way asv and perfpar write them."""

import hashlib
import json
import subprocess

from perfpar.asv.companion import Companion
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict

COLUMNS = [
    *("result", "params", "version", "started_at", "duration"),
    *("stats_ci_99_a", "stats_ci_99_b", "stats_q_25", "stats_q_75"),
]
DAY_MS = 86_400_000


def commit_hash(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def write_result(folder, number, results, *, machine="box", env="py3", name=None, **changed):
    """`results` maps a benchmark's name to a value, or to a whole row of format 2."""
    data = {
        "commit_hash": commit_hash(number),
        "env_name": env,
        "date": (19_000 + number) * DAY_MS,
        "params": {"machine": machine, "python": "3.11"},
        "python": "3.11",
        "requirements": {},
        "result_columns": COLUMNS,
        "results": {
            key: value if isinstance(value, list) else [[value], [], "v1"]
            for key, value in results.items()
        },
        "version": 2,
        **changed,
    }
    path = folder / machine / (name or f"{data['commit_hash'][:8]}-{env}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))
    return path


def write_judged(folder, number, variants, *, subject="", figures=(), **options):
    """`variants` maps a variant's name to its time and its `Record` or status.

    A time of `...` is left out, as for a kernel's whole case. `figures` are further results.
    """
    results, records = dict(figures), {}
    for variant, (seconds, judged) in variants.items():
        record = judged if isinstance(judged, Record) else Record(Verdict(Status(judged)))
        tracked = {"PASS": 0, "SKIP": float("nan")}.get(record.verdict.status, 1)
        results |= {} if seconds is ... else {f"{variant}.track_time": seconds}
        results[f"{variant}.track_parity"] = tracked
        records[variant] = record
    path = write_result(folder, number, results, **options)
    Companion(subject, records).write(path.with_suffix(".perfpar"))
    return path


def unpack(outside_data, tmp_path_factory, name):
    """The results folder of a public project's history, unpacked once for each test process."""
    folder = tmp_path_factory.getbasetemp() / "real-histories"
    if not (folder / name).exists():
        folder.mkdir(exist_ok=True)
        archive = outside_data / "asv-results" / f"{name}.tar.xz"
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder / name / "results"
