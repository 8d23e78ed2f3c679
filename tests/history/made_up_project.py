"""A real git repo with an asv.conf.json, and results with chosen figures."""

import json

from perfpar.asv.companion import Companion
from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.paired.store import save_comparison
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from tests.history.folders import write_judged
from tests.scratch import commit, git

A, B = "softmax.a/numpy/float32/cpu", "softmax.b/numpy/float32/cpu"


def passing(error_ratio, judge=None, **output_errors):
    evidence = {"output_errors": output_errors} if output_errors else {}
    return Record(Verdict(Status.PASS, error_ratio=error_ratio, evidence=evidence), judge=judge)


class MadeUpProject:
    """Results get author dates that run backwards, as after a rebase."""

    def __init__(self, folder):
        self.folder, self.results, self.age = folder, folder / "results", 0
        commit(folder, f"Start {folder.name}", {".gitignore": "results\nasv.conf.json\n"})
        self.follow("HEAD")

    def follow(self, *branches):
        (self.folder / "asv.conf.json").write_text(json.dumps({"repo": ".", "branches": branches}))

    def git(self, *arguments):
        return git(self.folder, *arguments)

    def commit(self, a=None, b=None, **options):
        self.age += 1
        return self.measure(commit(self.folder, f"Change {self.age}"), a, b, **options)

    def measure(self, made, a=None, b=None, seconds=1.0, machine="box"):
        """`a` and `b` are the statuses or records of the variants A and B."""
        if variants := {name: (seconds, status) for name, status in ((A, a), (B, b)) if status}:
            place = {"commit_hash": made, "date": 1_700_000_000_000 - self.age, "machine": machine}
            path = write_judged(self.results, 0, variants, **place).with_suffix(".perfpar")
            companion = Companion.read(path)
            companion.describe(self.folder, made)
            companion.write(path)
        return made

    def run_in_pairs(self, base, head, *rows, notes=()):
        """The sides are commits or `Side`s."""
        self.age += 1
        sides = (side if isinstance(side, Side) else Side(side) for side in (base, head))
        when = f"2030-01-01T00:00:{self.age:02}+00:00"
        save_comparison(
            self.results, Comparison(*sides, "paired", 0.02, [*rows], [], [*notes], when)
        )
