"""What `perfpar probe` runs: one decoder in a worker, fed a prompt with no reference."""

from functools import partial

from perfpar.core.context import Progress
from perfpar.core.variant import Variant
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, UsageError
from perfpar.runner.judging import VariantRun
from perfpar.runner.worker import VariantWorker
from perfpar.suites.decoder.probing import HealthCheck, HealthReport
from perfpar.system.process import ProcessError


def _run(
    probe: HealthCheck, variant: Variant, _: object, progress: Progress
) -> HealthReport | Verdict:
    """In the worker. A verdict says why the model was not loaded."""
    with VariantRun(variant, progress) as run:
        if run.failure:
            return run.failure
        found = run.step(lambda loaded: probe.findings(loaded.context))
        return found or HealthReport(message=f"ERROR: {run.record().verdict.message}")


def probe_first(
    probe: HealthCheck, variants: list[Variant], progress: Progress
) -> tuple[str, HealthReport]:
    """The name and the findings of the first implementation that takes the model."""
    refusals = []
    with VariantWorker() as worker:
        for variant in variants:
            try:
                answer = worker.run_on_variants(
                    partial(_run, probe, variant), variant.case.timeout, progress
                )
            except ProcessError as loss:
                answer = HealthReport(message=f"ERROR: {loss}")
            if isinstance(answer, HealthReport):
                return variant.implementation.name, answer
            if answer.cause is Cause.NOT_FOUND:
                raise UsageError(f"cannot find {variant.implementation.target}")
            if answer.status is Status.ERROR:
                raise UsageError(f"cannot load {probe.model.name}: {answer.message}")
            refusals.append(answer.message)
    raise UsageError("; ".join(dict.fromkeys(refusals)))
