"""Cases as pytest tests, which share one worker.

The worker imports the test's module itself. Pickling cannot carry a closure or a compiled kernel,
and a forked process cannot use the OpenMP threads or the GPU that its parent has used.
"""

import os
import sys
import warnings
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfpar.core.formatting import without_bare_flags
from perfpar.core.profile import Profile
from perfpar.core.record import Record
from perfpar.core.variant import Variant, variants
from perfpar.core.verdict import Status
from perfpar.errors import UsageError
from perfpar.runner.judging import judge
from perfpar.runner.selection import Cases, Implementations, select
from perfpar.runner.worker import VariantWorker
from perfpar.system import descendants
from perfpar.system.targets import import_file

if TYPE_CHECKING:
    import pytest

_workers: dict["pytest.Config", VariantWorker] = {}
_last_variables = dict(os.environ)  # in the worker: the environment of the test before


class _Test:
    """How the worker finds a test's variant, and the surroundings that fixtures have set for it."""

    def __init__(self, request: "pytest.FixtureRequest", number: int) -> None:
        plugins = request.config.pluginmanager
        files = [str(folder / "conftest.py") for folder in reversed(request.path.parents)]
        modules: list[Any] = [*filter(None, map(plugins.get_plugin, files)), request.module]
        self.modules = [(module.__name__, module.__file__) for module in modules]
        owner = f"{request.cls.__qualname__}." if request.cls else ""
        self.name, self.number = owner + request.node.originalname, number
        self.path, self.folder, self.variables = sys.path, Path.cwd(), dict(os.environ)

    def __call__(self) -> list[Variant]:
        # Only what differs is set, since the code under test may have made settings of its own.
        sys.path[:0] = [folder for folder in self.path if folder not in sys.path]
        os.chdir(self.folder)
        for name in _last_variables.keys() - self.variables.keys():
            if not name.startswith(descendants.PREFIX):
                os.environ.pop(name, None)
        os.environ.update(self.variables.items() - _last_variables.items())
        _last_variables.clear()
        _last_variables.update(self.variables)
        for name, file in self.modules:
            module = import_file(name, file)
        return [attrgetter(self.name)(module).variants[self.number]]


def _judge_in_worker(request: "pytest.FixtureRequest", variant: Variant, number: int) -> Record:
    worker = _workers.get(request.config)
    if worker is None or worker.lost:
        if worker:  # it may still run, if the last test was interrupted
            worker.process.stop()
        worker = _workers[request.config] = VariantWorker()
        request.config.add_cleanup(worker.close)
    ((name, _),) = worker.select(_Test(request, number))
    if name != variant.name:
        raise UsageError(f"imported again, the test's module has {name} for {variant.name}")
    return worker.judge(0, variant.case.timeout)


def pytest_cases(
    cases: Cases,
    implementations: Implementations,
    *,
    profile: Profile = "default",
    model: str | None = None,
    **options: object,
) -> Callable[..., None]:
    """The same cases as a parametrised test, to be given a name that pytest collects.

    >>> import perfpar
    >>> mine = perfpar.Implementation("mine", "kernel.py:softmax", dtypes="float32", cases="^main$")
    >>> test_softmax = perfpar.pytest_cases("softmax", mine)
    >>> [variant.name.class_name for variant in test_softmax.variants]  # the ids of its tests
    ['main/mine/float32/cpu']
    """
    import pytest

    chosen = variants("test", *select(cases, implementations, model, options), profile)
    if not chosen:
        raise ValueError(f"no case goes with these implementations on the {profile} profile")

    # In an order that is the same in the worker, even if the implementations come from a set.
    ordered = sorted(chosen, key=attrgetter("name"))

    @pytest.mark.parametrize("variant", chosen, ids=lambda variant: variant.name.class_name)
    def test(variant: Variant, request: pytest.FixtureRequest) -> None:
        if request.config.getoption("usepdb", False):  # a debugger needs the code in its process
            record = judge(variant)
        else:
            number = [each is variant for each in ordered].index(True)
            record = _judge_in_worker(request, variant, number)
        verdict = record.verdict
        if verdict.is_unjudged or record.fails_gate:
            pytest.fail(f"{verdict.status}: {without_bare_flags(verdict.message)}", pytrace=False)
        if verdict.status is Status.SKIP:
            pytest.skip(verdict.message)
        if record.known_failure:
            if not verdict.passed:
                pytest.xfail(record.known_failure)
            warnings.warn(
                f"now passes, but is declared to fail: {record.known_failure}", stacklevel=1
            )

    vars(test)["variants"] = ordered
    return test
