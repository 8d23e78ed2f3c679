"""The worker that runs the code under test, so that a crash or a hang costs one verdict."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from perfpar import devices
from perfpar.core.context import Progress
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.variant import Variant
from perfpar.errors import Cause, UsageError
from perfpar.harness.raised import verdict_for
from perfpar.system.process import ProcessError
from perfpar.system.worker import Result, Worker

# Both are sent to the worker, so they are functions of a module, or partials of those.
Selection = Callable[[], list[Variant]]
VariantJob = Callable[[list[Variant], Progress], Result]  # gets those that were selected last

_SELECTION_SECONDS = 600.0  # it may have to download a model
_selected: list[Variant] = []  # in the worker


class VariantWorker(Worker):
    """What it prints goes to our standard error."""

    def __init__(self, defaults: Mapping[str, str] | None = None) -> None:
        """`defaults` are environment variables, for where the user has set none."""
        super().__init__(variables={**(defaults or {}), **os.environ})

    def run_on_variants(
        self, job: VariantJob[Result], seconds: float, progress: Progress | None = None
    ) -> Result:
        """What the job raises is a UsageError, which names the place in the user's code.

        A crash on the GPU leaves the worker `lost`, though it can still tell what happened.
        """
        try:
            return self.run(partial(_on_selected, job), seconds, progress)
        finally:
            self.lost = self.lost or self.run(_has_crashed, seconds)

    def select(self, selection: Selection) -> list[tuple[VariantName, float]]:
        """Build the variants for the jobs that follow. Gives the name and time limit of each."""
        try:
            return self.run_on_variants(partial(_select, selection), _SELECTION_SECONDS)
        except (ProcessError, UsageError) as error:
            if isinstance(error, UsageError) and error.cause is not Cause.RAISED:
                raise
            raise UsageError(f"the cases could not be set up: {error}", error.cause) from None

    def judge(self, number: int, seconds: float, progress: Progress | None = None) -> Record:
        try:
            return self.run_on_variants(partial(_judge, number), seconds, progress)
        except ProcessError as loss:
            return Record(verdict_for(loss))


def _on_selected(job: VariantJob[Result], progress: Progress) -> Result:
    try:
        return job(_selected, progress)
    except BaseException as error:
        verdict = verdict_for(error)
        raise UsageError(verdict.message, verdict.cause) from None


def _has_crashed(_: Progress) -> bool:
    return bool(devices.fault())


def _select(
    selection: Selection, variants: list[Variant], _: Progress
) -> list[tuple[VariantName, float]]:
    variants[:] = selection()
    return [(variant.name, variant.case.timeout) for variant in variants]


def _judge(number: int, variants: list[Variant], progress: Progress) -> Record:
    from perfpar.runner.judging import judge

    return judge(variants[number], progress)
