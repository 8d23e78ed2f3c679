"""Problems in other people's formats, each as a suite of one kernel case."""

from pathlib import Path

from perfpar.core.suite import Suite


def suite_at(path: Path) -> Suite:
    """`path` is a KernelBench file, a definition, its workloads, or a folder that holds one."""
    if path.suffix == ".py":
        from perfpar.suites.problems.kernelbench import suite_of
    else:
        from perfpar.suites.problems.definitions import suite_of
    return suite_of(path)
