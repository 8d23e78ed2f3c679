"""Comparing two commits by measuring them side by side."""

import json
import random
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from asv.machine import Machine

from perfpar.errors import UsageError
from perfpar.gate.sequential import DEFAULT_MOST_PAIRS, Plan
from perfpar.gate.tally import SideTally, Tally
from perfpar.history.comparison import (
    DEFAULT_THRESHOLD,
    Comparison,
    Estimate,
    Outcome,
    Parity,
    Row,
    Side,
    environment_changes,
    make_row,
    worst_first,
)
from perfpar.history.comparisons_store import save_comparison
from perfpar.history.sources import find_sources
from perfpar.measure.bridge import DEVICE_VARIABLE, PROFILE_VARIABLE
from perfpar.measure.locking import results_lock
from perfpar.measure.paired_builds import Builder
from perfpar.measure.paired_side import Contender
from perfpar.measure.project import Project

Progress = Callable[[str, float], None]  # what is being done, and the share that is done

IMPORT_ROW = "(importing the benchmarks)"

_REMOTE_NOTE = (
    'Commits come from the remote "repo" of asv.conf.json. To use those of a checkout, '
    "give its folder there."
)


@dataclass(frozen=True)
class Settings:
    bench: list[str] = field(default_factory=list)
    profile: str = "default"
    device: str | None = None
    env: str | None = None
    machine: str | None = None  # the name under which the outcome is stored
    threshold: float = DEFAULT_THRESHOLD
    most_pairs: int = DEFAULT_MOST_PAIRS


@dataclass(frozen=True)
class Measured:
    rows: list[Row]
    environments: list[tuple[str, str]]  # of base and head, as JSON


@contextmanager
def open_builder(project: Project, settings: Settings) -> Iterator[Builder]:
    """Holds the results lock, which also guards the two environments and keeps the CPU quiet."""
    variables = {PROFILE_VARIABLE: settings.profile}
    if settings.device:
        variables[DEVICE_VARIABLE] = settings.device
    with results_lock(project.results_folder):
        yield Builder(project, settings.env, variables)


def side_of(project: Project, commit: str) -> Side:
    return Side(commit, subject=project.git("log", "-1", "--format=%s", commit, "--"))


def compare_by_running(
    project: Project, base: str, head: str | None, settings: Settings, progress: Progress
) -> Comparison:
    """Measure two revisions in every environment, and store the outcome. None: the working tree."""
    remote = not (project.root / str(project.conf.repo)).is_dir()
    if remote and head is None:
        raise UsageError(f"there is no working tree to measure. {_REMOTE_NOTE}")
    with open_builder(project, settings) as builder:
        base_side = side_of(project, project.resolve(base))
        head_side = side_of(project, project.resolve(head or "HEAD"))
        head_commit = head_side.commit
        if remote and head != base and head_commit == base_side.commit:
            raise UsageError(f"{base} and {head} are the same commit. {_REMOTE_NOTE}")
        if head is None:
            head_side = replace(head_side, subject="Uncommitted changes", uncommitted=True)
            head_commit = builder.snapshot()
        parts = [
            measure(builder, env, base_side.commit, head_commit, settings, progress)
            for env in builder.env_names
        ]
        comparison = Comparison(
            base_side,
            head_side,
            "paired",
            settings.threshold,
            worst_first(row for part in parts for row in part.rows),
            environment_changes(pair for part in parts for pair in part.environments),
            _notes(remote, base_side.commit == head_commit, parts),
            datetime.now(UTC).isoformat(timespec="milliseconds"),
        )
        if comparison.measured_anything:
            save_comparison(project.results_folder, comparison)
        return comparison


def _notes(remote: bool, same_commit: bool, parts: list[Measured]) -> list[str]:
    notes = [_REMOTE_NOTE] if remote else []
    if same_commit and not remote:
        notes.append(
            "Base and head are the same commit. To measure uncommitted changes, leave HEAD out."
        )
    rows = [row for part in parts for row in part.rows]
    if any(row.benchmark == IMPORT_ROW and row.base_status for row in rows):
        notes.append(
            "A module of benchmarks does not import on base, so nothing in it was compared. "
            "Import what base lacks inside `setup`."
        )
    return notes


def measure(
    builder: Builder,
    env: str,
    base_commit: str,
    head_commit: str,
    settings: Settings,
    progress: Progress,
    *,
    only: Collection[str] | None = None,
    parity_only: bool = False,
) -> Measured:
    """Spend pairs of processes on each benchmark until its answer is clear. `only` takes labels."""
    progress(f"building {base_commit[:8]}", 0.0)
    base = Contender(builder, builder.build("base", env, base_commit))
    progress(f"building {head_commit[:8]}", 0.0)
    head = Contender(builder, builder.build("head", env, head_commit))
    with base, head:
        progress("finding the benchmarks", 0.0)
        head.interpreter()  # starts while base is asked
        base.discover()
        head.discover()
        tallies = _tallies(builder.project, base, head, settings.bench)
        if not tallies:
            problem = head.import_problem and f"the benchmarks do not import: {head.import_problem}"
            raise UsageError(f"nothing was measured: {problem or _no_match(settings)}")
        tallies = [tally for tally in tallies if only is None or tally.benchmark.label in only]
        plan = Plan(len(tallies) * len(builder.env_names), settings.threshold, settings.most_pairs)
        for pair in range(1 if parity_only else plan.looks[-1]):
            _add_round(tallies, plan, pair, progress)
            base.retire()
            head.retire()
            if pair == 0:
                _refuse_working_tree_code(builder, base_commit, head_commit, head)
    machine = settings.machine or Machine.get_unique_machine_name()
    rows = [tally.row(machine, env) for tally in tallies]
    if head.import_problem:  # a module that imports on neither side would go unnoticed
        old = _import_failure(base) if base.import_problem else Outcome()
        new = _import_failure(head)
        rows.append(make_row(IMPORT_ROW, old, new, Estimate(), machine=machine, env=env))
    elif base.import_problem:
        message = f"on base: {base.import_problem}"
        row = Row(IMPORT_ROW, parity=Parity.FIXED, base_status="ERROR", message=message)
        rows.append(replace(row, machine=machine, env=env))
    environments = [
        (tally.base.environment, tally.head.environment)
        for tally in tallies
        if tally.base.environment and tally.head.environment
    ]
    if base.packages and head.packages:
        environments.append((json.dumps(base.packages), json.dumps(head.packages)))
    return Measured(rows, environments)


def _refuse_working_tree_code(builder: Builder, base: str, head: str, side: Contender) -> None:
    """Both sides would run the same file, and any change to it would pass as "same"."""
    if any(benchmark.is_variant for benchmark in side.benchmarks.values()):
        return  # a suite's judge comes from the working tree on purpose
    imported = {Path(file).resolve() for file in side.imported}
    for path in sorted(imported & builder.changed_files(base, head)):
        if not path.is_relative_to(builder.benchmark_folder):
            raise UsageError(
                f"the two commits differ in {path}, but the benchmarks import it from the working "
                "tree on both sides. Have asv.conf.json install it, and keep the checkout off "
                "sys.path; or, if it is not under test, move it into the benchmark folder"
            )


def _no_match(settings: Settings) -> str:
    chosen = f"matches {' or '.join(map(repr, settings.bench))}" if settings.bench else "was found"
    return f"no benchmark {chosen} on the {settings.profile} profile"


def _import_failure(side: Contender) -> Outcome:
    return Outcome(status="ERROR", crashed=True, message=side.import_problem or "")


def _tallies(project: Project, base: Contender, head: Contender, bench: list[str]) -> list[Tally]:
    higher = [p for source in find_sources([project.root]) for p in source.higher_is_better]
    tallies = []
    for label, benchmark in (base.benchmarks | head.benchmarks).items():
        if benchmark.matches(bench):
            old, new = (SideTally(side, side.benchmarks.get(label)) for side in (base, head))
            if new.benchmark is None and head.import_problem:
                new.outcome = _import_failure(head)
            rising = benchmark.unit.endswith("/s") or any(re.search(p, label) for p in higher)
            tallies.append(Tally(old, new, benchmark, rising))
    return tallies


def _add_round(tallies: list[Tally], plan: Plan, pair: int, progress: Progress) -> None:
    """One more pair for each open benchmark, so that a benchmark's pairs are spread over time."""
    still_open = [tally for tally in tallies if not tally.settled]
    look = next(look for look in plan.looks if look > pair)
    for done, tally in enumerate(random.sample(still_open, len(still_open))):
        spent = sum(each.pairs for each in tallies)
        share = spent / (spent + len(still_open) * (look - pair) - done)
        progress(f"pair {pair + 1}, {len(still_open)} open: {tally.benchmark.label}", share)
        tally.add_pair(plan)
