"""The commands that would settle what a comparison leaves open."""

import re
from collections.abc import Sequence
from dataclasses import replace

from perfpar.compare.comparison import PARTS_OF_A_NAME, Comparison, Side
from perfpar.compare.rows import TOO_LITTLE_HISTORY, Row, Speed
from perfpar.history.noise import FEWEST_DIFFERENCES
from perfpar.history.projects import Projects, Revision, selecting, spelled

_MOST_BENCHMARKS_NAMED = 3
_ENOUGH_COMMITS = FEWEST_DIFFERENCES + 2
_FLAG_OF_A_PAIRED_RUN = re.compile(r"`(--max-pairs \d+|--threshold \d+%)`")


def paired_run(
    projects: Projects, base: Side, head: Side, benchmarks: Sequence[str] = (), machine: str = ""
) -> str:
    """The command for a sentence. With results alone, it says where it must be run."""
    words = _in_pairs(base, head, benchmarks)
    return (
        projects.offer(*words, machine=machine) or f"`{spelled(*words)}` in a clone of the project"
    )


def _in_pairs(base: Side, head: Side, benchmarks: Sequence[str]) -> list[str]:
    """The words of the command that measures two sides, in these benchmarks if they are few."""
    commits = dict.fromkeys(Revision(side.commit) for side in (base, head) if not side.uncommitted)
    twice = 1 + (base.commit == head.commit and not (head.uncommitted or base.across(head)))
    parts = dict.fromkeys(
        (f"--{name}", value)
        for name in PARTS_OF_A_NAME
        for side in (base, head)
        if (value := getattr(side, name))
    )
    chosen = selecting(*benchmarks) if 0 < len(benchmarks) <= _MOST_BENCHMARKS_NAMED else []
    if head.device and "--device" in chosen:
        chosen = chosen[: chosen.index("--device")]
    if parts and not chosen:  # a smaller profile may lack one of the sides
        chosen = ["--profile", "full"]
    return [
        "compare",
        *[*commits] * twice,
        "--run",
        *(word for part in parts for word in part),
        *chosen,
    ]


def for_the_unsure(projects: Projects, rows: Sequence[Row], base: Side, head: Side) -> list[str]:
    """Of stored results."""
    if not (unsure := [row for row in rows if row.speed is Speed.UNSURE and row.pairs is None]):
        return []
    doubt = f"Stored results are too noisy to judge {len(unsure)} of the benchmarks."
    if short := sum(row.note == TOO_LITTLE_HISTORY for row in unsure):
        doubt = (
            f"Too little history to judge {short} of the benchmarks: until "
            f"{_ENOUGH_COMMITS} commits are stored, only a very large change counts."
        )
    if base.across(head) & {"machine", "env"}:  # a paired run has one of each
        more = short and projects.offer(
            "run", Revision(head.commit), "--last", str(_ENOUGH_COMMITS)
        )
        return [f"{doubt} {more} on each side would tell their noise." if more else doubt]
    run = paired_run(projects, base, head, [row.benchmark for row in unsure], unsure[0].machine)
    return [f"{doubt} {run} measures the two in pairs, and needs no history."]


def with_whole_commands(projects: Projects, run: Comparison) -> Comparison:
    """A paired run's notes name flags for the command that was just typed."""
    unsure = run.with_speed(Speed.UNSURE)
    words = _in_pairs(run.base, run.head, [row.benchmark for row in unsure])
    command = projects.command(*words, machine=unsure[0].machine) if unsure else ""
    notes = [
        _FLAG_OF_A_PAIRED_RUN.sub(lambda flag: f"`{command} {flag[1]}`", note)
        for note in run.notes
        if command or not _FLAG_OF_A_PAIRED_RUN.search(note)
    ]
    return replace(run, notes=notes)
