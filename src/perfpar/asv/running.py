"""`asv run`, in this process, with perfpar's settings."""

import io
import math
import os
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from asv.commands.run import Run
from asv.console import log
from asv.results import iter_results_for_machine_and_hash

from perfpar.asv.bridge import DEVICE_VARIABLE, PROFILE_VARIABLE
from perfpar.asv.plugin import recorder
from perfpar.asv.project import Project
from perfpar.asv.recorder import stored_companion
from perfpar.core import naming
from perfpar.core.profile import Profile
from perfpar.core.record import Record
from perfpar.errors import UsageError

Listener = Callable[[str, str, float], None]  # commit, benchmark, the share of all that is done
# In the traceback of a benchmark file that does not import, these bury the user's own line.
_FRAME_OF_ASV = re.compile(
    r'(?m)^( +)File ".*\b(asv|asv_runner|importlib)[/\\.][\w.]+>?".*\n(\1 .*\n)*'
)


@dataclass
class CommitOutcome:
    """What is stored for one commit and environment, of the benchmarks that were asked for."""

    commit: str
    subject: str
    environment: str
    machine: str
    records: dict[naming.VariantName, Record] = field(default_factory=dict)
    seconds: dict[naming.VariantName, float] = field(default_factory=dict)
    plain_measured: int = 0  # results of benchmarks that are not perfpar's
    plain_failures: dict[str, str] = field(default_factory=dict)


def _outcome(results: Any, folder: Path, benchmarks: Any) -> CommitOutcome:
    companion = stored_companion(results, folder)
    machine = results.params["machine"]
    outcome = CommitOutcome(results.commit_hash, companion.subject, results.env_name, machine)
    for name in sorted(results.get_result_keys(benchmarks)):
        values = results.get_result_value(name, benchmarks[name]["params"])
        if (selected := benchmarks.benchmark_selection.get(name)) is not None:
            values = [values[index] for index in selected]
        numbers = [value for value in values if value is not None and not math.isnan(value)]
        if (parsed := naming.parse(name)) and str(parsed[0]) in companion.records:
            outcome.records[parsed[0]] = companion.records[str(parsed[0])]
            if parsed[1] == naming.TIME and numbers:
                outcome.seconds[parsed[0]] = numbers[0]
            continue
        outcome.plain_measured += len(numbers)
        if None in values:
            outcome.plain_failures[name] = companion.failures.get(name, "failed")
    return outcome


def run_commits(
    project: Project,
    commits: list[str],
    listener: Listener,
    *,
    profile: Profile = "default",
    bench: list[str] | None = None,
    device: str | None = None,
    machine: str | None = None,
    again: bool = False,
) -> list[CommitOutcome]:
    """Measure what is not stored yet or, with `again`, everything."""
    variables = {PROFILE_VARIABLE: profile, **({DEVICE_VARIABLE: device} if device else {})}
    found: dict[str, Any] = {}
    asv_output = io.StringIO()
    recorder.selected = lambda: found["benchmarks"]  # asv finds them before it skips any
    recorder.listener = lambda commit, name: listener(commit, name, log._count / max(log._total, 1))
    try:
        with project.active(), patch.dict(os.environ, variables), redirect_stdout(asv_output):
            log.enable()
            Run.run(
                project.conf,
                range_spec=commits,
                bench=bench,
                machine=machine,
                skip_successful=not again,
                _returns=found,
            )
    except UsageError as error:
        said = _FRAME_OF_ASV.sub("", asv_output.getvalue())
        raise UsageError(f"{error}\n{said[-3000:].strip()}".strip()) from error
    if not found:
        last_words = asv_output.getvalue().strip().rpartition("\n")[2].lstrip("· ")
        where = f"on the {profile} profile" + (f" and the device {device}" if device else "")
        raise UsageError(f"nothing was measured {where}: {last_words}")

    folder, environments = project.results_folder, {env.name for env in found["environments"]}
    name = found["machine_params"]["machine"]
    return [
        _outcome(results, folder, found["benchmarks"])
        for commit in commits
        for results in iter_results_for_machine_and_hash(str(folder), name, commit)
        if results.env_name in environments
    ]
