"""Comparing two commits by measuring them side by side."""

import json
import math
import random
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from perfpar.asv.bridge import DEVICE_VARIABLE, PROFILE_VARIABLE
from perfpar.asv.builds import Builder
from perfpar.asv.locking import results_lock
from perfpar.asv.project import Project
from perfpar.compare.comparison import MOST_PAIRS_ALLOWED, CompareOptions, Comparison, Side
from perfpar.compare.decision import decided
from perfpar.compare.paired.built_commit import Benchmark, BuiltCommit
from perfpar.compare.paired.samples import Figure, PairedBenchmark, SideSamples
from perfpar.compare.paired.sequential import StoppingRule
from perfpar.compare.paired.store import save_comparison
from perfpar.compare.rows import (
    Estimate,
    Parity,
    Row,
    SideResult,
    Speed,
    make_row,
    notes_on_unlike_sides,
    worst_first,
)
from perfpar.core import naming
from perfpar.core.context import StatusLine
from perfpar.errors import UsageError
from perfpar.history.environments import environment_changes
from perfpar.history.sources import find_sources
from perfpar.history.units import is_higher_better
from perfpar.history.verdict_columns import RATE
from perfpar.system import git

IMPORT_ROW = "(importing the benchmarks)"

_REMOTE_NOTE = (
    'Commits come from the remote "repo" of asv.conf.json. To use those of a checkout, '
    "give its folder there."
)


@contextmanager
def open_builder(project: Project, settings: CompareOptions) -> Iterator[Builder]:
    """Holds the results lock, which also guards the two environments and keeps the CPU quiet."""
    variables = {PROFILE_VARIABLE: settings.profile}
    if settings.device:
        variables[DEVICE_VARIABLE] = settings.device
    with results_lock(project.results_folder):
        yield Builder(project, settings.env, variables)


def side_of(project: Project, commit: str) -> Side:
    return Side(commit, subject=git.subject(project.repo, commit))


def compare_by_running(
    project: Project, base: str, head: str | None, settings: CompareOptions, progress: StatusLine
) -> Comparison:
    """Measure two revisions in every environment, and store the outcome. None: the working tree."""
    remote = not (project.root / str(project.conf.repo)).is_dir()
    if remote and head is None:
        raise UsageError(f"there is no working tree to measure. {_REMOTE_NOTE}")
    with open_builder(project, settings) as builder:
        base_side = side_of(project, project.resolve(base))
        head_side = side_of(project, project.resolve(head or "HEAD"))
        head_commit = head_side.commit
        if remote and head != base and not settings.across and head_commit == base_side.commit:
            raise UsageError(f"{base} and {head} are the same commit. {_REMOTE_NOTE}")
        if head is None:
            head_side = replace(head_side, subject="Uncommitted changes", uncommitted=True)
            head_commit = builder.snapshot()
        parts = [
            measure(builder, env, base_side.commit, head_commit, settings, progress)
            for env in builder.env_names
        ]
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        comparison = Comparison(
            replace(base_side, **settings.parts_of(0)),
            replace(head_side, **settings.parts_of(1)),
            "paired",
            settings.threshold,
            worst_first(replace(row, run=now) for part in parts for row in part.rows),
            sorted({change for part in parts for change in part.environment_changes}, key=str),
            _notes(remote, base_side.commit == head_commit, parts, settings),
            now,
            settings.bench,
        )
        if comparison.measured_anything or comparison.exit_code() == 1:
            save_comparison(project.results_folder, comparison)
        return comparison


def _notes(
    remote: bool, same_commit: bool, parts: list[Comparison], settings: CompareOptions
) -> list[str]:
    notes = [_REMOTE_NOTE] if remote else []
    if same_commit and not remote and not settings.across:
        notes.append(
            "Base and head are the same commit. To measure uncommitted changes, leave HEAD out."
        )
    rows = [row for part in parts for row in part.rows]
    if any(row.benchmark == IMPORT_ROW and row.base_status for row in rows):
        notes.append(
            "A module of benchmarks does not import on base, so nothing in it was compared. "
            "Import what base lacks inside `setup`."
        )
    notes += dict.fromkeys(note for part in parts for note in part.notes)
    notes += notes_on_unlike_sides(rows) if settings.across else []
    return notes + _advice([row for row in rows if row.speed is Speed.UNSURE], settings)


def _advice(unsure: list[Row], settings: CompareOptions) -> list[str]:
    """What would settle the rows that are unsure. An interval narrows as the root of the pairs."""
    limit, pairs, reach = math.log1p(settings.threshold), 2.0 * settings.most_pairs, 0.0
    for row in unsure:
        if row.low and row.high and row.pairs:
            pairs = max(pairs, row.pairs * (math.log(row.high / row.low) / limit) ** 2)
            reach = max(reach, row.high - 1, 1 / row.low - 1)
    if not reach:
        return []
    ways = [f"`--max-pairs {math.ceil(pairs / 10) * 10}`"] if pairs <= MOST_PAIRS_ALLOWED else []
    ways.append(f"`--threshold {math.ceil(reach * 100)}%`")
    return [
        f"To settle the {len(unsure)} unsure, give {' or '.join(ways)}, or use a quieter machine."
    ]


def measure(
    builder: Builder,
    env: str,
    base_commit: str,
    head_commit: str,
    settings: CompareOptions,
    progress: StatusLine,
    *,
    only: Collection[str] | None = None,
    parity_only: bool = False,
) -> Comparison:
    """Spend pairs of processes on each benchmark until its answer is clear. `only` takes labels."""
    progress(f"building {base_commit[:8]}", 0.0)
    base = BuiltCommit(builder, builder.build("base", env, base_commit))
    progress(f"building {head_commit[:8]}", 0.0)
    head = BuiltCommit(builder, builder.build("head", env, head_commit))
    with base, head:
        progress("finding the benchmarks", 0.0)
        head.interpreter()  # starts while base is asked
        base.discover()
        head.discover()
        offered = _offered(builder.project, base, head, settings)
        selected = _with_verdicts(offered, lambda each: each.matches(settings.bench))
        if not selected:
            problem = head.import_problem and f"the benchmarks do not import: {head.import_problem}"
            raise UsageError(f"nothing was measured: {problem or _no_match(settings)}")
        if only is not None and parity_only:  # no time is shown, so none needs its cover
            selected = [p for p in selected if not _labels(p.benchmark).isdisjoint(only)]
        elif only is not None:
            selected = _with_verdicts(selected, lambda each: not _labels(each).isdisjoint(only))
        timed = [paired for paired in selected if not paired.verdict_only] or selected
        tests = sum(2 + len(paired.others) for paired in timed) * len(builder.env_names)
        rule = StoppingRule(tests, settings.threshold, settings.most_pairs)
        for pair in range(1 if parity_only else rule.looks[-1]):
            _add_round(selected, rule, pair, progress)
            base.retire()
            head.retire()
            if pair == 0:
                _refuse_working_tree_code(builder, base_commit, head_commit, head)
    machine = settings.machine or builder.project.machine
    rows = [row for paired in selected for row in paired.rows(machine, env)]
    if head.import_problem:  # a module that imports on neither side would go unnoticed
        old = _import_failure(base) if base.import_problem else SideResult()
        new = _import_failure(head)
        rows.append(make_row(IMPORT_ROW, old, new, Estimate(), machine=machine, env=env))
    elif base.import_problem:
        message = f"on base: {base.import_problem}"
        row = Row(IMPORT_ROW, parity=Parity.FIXED, base_status="ERROR", message=message)
        rows.append(replace(row, machine=machine, env=env))
    environments = [
        (paired.base.environment, paired.head.environment)
        for paired in selected
        if paired.base.environment and paired.head.environment
    ]
    if base.packages and head.packages:
        environments.append((json.dumps(base.packages), json.dumps(head.packages)))
    before, after = (
        replace(side_of(builder.project, commit), **settings.parts_of(side))
        for side, commit in enumerate((base_commit, head_commit))
    )
    changes = environment_changes(environments)
    found = Comparison(before, after, "paired", settings.threshold, rows, changes, [])
    return decided(found, git.is_behind_head(builder.project.repo, head_commit))


def _refuse_working_tree_code(builder: Builder, base: str, head: str, side: BuiltCommit) -> None:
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


def _no_match(settings: CompareOptions) -> str:
    chosen = f"matches {' or '.join(map(repr, settings.bench))}" if settings.bench else "was found"
    chosen += "".join(
        f" for {part} {' and '.join(dict.fromkeys(values))}"
        for part, values in settings.parts.items()
    )
    return f"no benchmark {chosen} on the {settings.profile} profile"


def _import_failure(side: BuiltCommit) -> SideResult:
    return SideResult(status="ERROR", crashed=True, message=side.import_problem or "")


def _labels(benchmark: Benchmark) -> set[str]:
    """Of all the rows that it may give."""
    return {*benchmark.aliases, *[benchmark.label_of(RATE)] * benchmark.is_variant}


def _by_likeness(side: BuiltCommit, settings: CompareOptions, at: int) -> dict[object, Benchmark]:
    """One side's benchmarks, by what each has in common with its partner on the other."""
    if not settings.parts:
        return dict(side.benchmarks.items())
    found: dict[object, Benchmark] = {}
    for label, benchmark in side.benchmarks.items():
        name = benchmark.is_variant and (parsed := naming.parse(label)) and parsed[0]
        if name and name._asdict().items() >= settings.parts_of(at).items():
            found[name._replace(**dict.fromkeys(settings.parts, ""))] = benchmark
    return found


def _with_verdicts(
    offered: list[PairedBenchmark], is_wanted: Callable[[Benchmark], bool]
) -> list[PairedBenchmark]:
    """Those that are wanted on either side, and the verdicts of other cases of the same code."""

    def wanted(paired: PairedBenchmark) -> bool:
        return any(s.benchmark and is_wanted(s.benchmark) for s in (paired.base, paired.head))

    covers = {paired.benchmark.covered_by for paired in offered if wanted(paired)}
    return [
        paired if wanted(paired) else replace(paired, verdict_only=True)
        for paired in offered
        if wanted(paired)
        or (paired.benchmark.covers_others and paired.benchmark.covered_by in covers)
    ]


def _offered(
    project: Project, base: BuiltCommit, head: BuiltCommit, settings: CompareOptions
) -> list[PairedBenchmark]:
    higher = [p for source in find_sources([project.root]) for p in source.higher_is_better]
    olds, news = _by_likeness(base, settings, 0), _by_likeness(head, settings, 1)
    offered = []
    for key, benchmark in (olds | news).items():
        # A case that only one of two implementations has is neither new nor dropped.
        if not settings.across or (key in olds and key in news):
            old, new = SideSamples(base, olds.get(key)), SideSamples(head, news.get(key))
            if new.benchmark is None and head.import_problem:
                new.outcome = _import_failure(head)
            main = Figure(benchmark.unit, is_higher_better(benchmark.label, benchmark.unit, higher))
            others = {
                name: Figure(unit, is_higher_better(benchmark.label_of(name), unit, higher))
                for name, unit in benchmark.metrics.items()
                if name not in (naming.TIME, naming.PARITY)
            }
            offered.append(PairedBenchmark(old, new, benchmark, main, others))
    return offered


def _add_round(
    selected: list[PairedBenchmark], rule: StoppingRule, pair: int, progress: StatusLine
) -> None:
    """One more pair for each open benchmark, so that a benchmark's pairs are spread over time."""
    still_open = [paired for paired in selected if not paired.settled]
    look = next(look for look in rule.looks if look > pair)
    for done, paired in enumerate(random.sample(still_open, len(still_open))):
        spent = sum(each.pairs for each in selected)
        share = spent / (spent + len(still_open) * (look - pair) - done)
        progress(f"pair {pair + 1}, {len(still_open)} open: {paired.benchmark.label}", share)
        paired.add_pair(rule)
