"""The case that compares a checkpoint with its original, for the suites that take `--weights`."""

from dataclasses import replace
from functools import partial

from perfpar.core.case import PreparedCase, not_timed
from perfpar.core.context import Context
from perfpar.core.suite import Request
from perfpar.core.verdict import Verdict
from perfpar.errors import UsageError
from perfpar.originals.model import Model
from perfpar.originals.reference import CausalReference
from perfpar.system.worker import run_apart

NAME = "weights"
OPTION = {NAME: "the checkpoint that the engine loads, where the model is its original"}


def check_request(request: Request) -> None:
    if NAME in request.options and not (request.model and request.options[NAME]):
        raise UsageError("give --weights with --model ORIGINAL, or the checkpoint alone as --model")


def _verdict(model: Model, context: Context) -> Verdict:
    function = "perfpar.originals.conversion:judge_conversion"
    verdict: Verdict = run_apart(function, model, progress=context.progress)
    if verdict.passed:
        verdict = replace(verdict, metrics=CausalReference(model, None, context.progress).loss())
    return verdict


def prepare(name: str, weights: str, context: Context) -> PreparedCase:
    context.output_devices.add(context.device)  # no engine runs, so none runs elsewhere
    return PreparedCase(not_timed, partial(_verdict, Model.find(name, weights), context))
