"""perfpar probe"""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from perfpar.cli.options import (
    AsJson,
    Timeout,
    checked_device,
    checked_implementation,
    refuse_what_is_absent,
)
from perfpar.cli.output import err, print_json, progress, show
from perfpar.errors import UsageError, require
from perfpar.report.terminal.cells import text

if TYPE_CHECKING:
    from perfpar.core.implementation import Implementation
    from perfpar.originals.model import Ids, Model
    from perfpar.suites.decoder.probing import Health


def _candidates(backend: str | None, weights: str, dtype: str) -> list["Implementation"]:
    from perfpar.originals.model import needs_own_reader
    from perfpar.suites.decoder.implementations import ANY_FORMAT, ONNXRUNTIME, TORCH, TRANSFORMERS

    if needs_own_reader(weights):
        if backend not in (None, ANY_FORMAT.name):
            raise UsageError(f"{backend} does not read {weights}")
        return [ANY_FORMAT]
    chosen = [
        candidate
        for candidate in (TORCH, ONNXRUNTIME, TRANSFORMERS)
        if backend in (None, candidate.name) and dtype in (candidate.dtypes or ())
    ]
    if not chosen:
        raise UsageError(f"{backend or 'a bundled decoder'} does not run in {dtype}")
    return chosen


def _prompt_ids(model: "Model", prompt: str) -> "Ids":
    try:
        prompt.encode()
    except UnicodeEncodeError as error:
        raise UsageError("the prompt is not valid UTF-8") from error
    ids = model.encode(prompt)
    if not len(ids):
        raise UsageError("the prompt has no tokens")
    if model.positions and len(ids) > model.positions:
        raise UsageError(f"the prompt has {len(ids):,} tokens; the model takes {model.positions:,}")
    if not model.tokenizer:
        show(f"{model.name} has no tokenizer.json: the prompt's bytes serve as ids", console=err)
    return ids


def _print(row: "Health") -> None:
    low, high = ("none" if value is None else f"{value:.6g}" for value in (row.min, row.max))
    counts = f"{row.logits} logits, {row.nan} NaN, {row.inf} inf, min {low}, max {high}"
    first = " ".join(f"{value:.5g}" for value in row.first)
    show(text(f'\nposition {row.position}: id {row.id}, piece "{row.piece}"', "bold"))
    show(
        text(f"  {counts}", "" if row.finite else "bold red"), f"  first {len(row.first)}: {first}"
    )


def _as_json(row: "Health") -> dict[str, Any]:
    return {**asdict(row), "first": [x if math.isfinite(x) else str(x) for x in row.first]}


def command(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face name, a folder, a GGUF file or 'small'.")
    ],
    weights: Annotated[
        str | None, typer.Option(help="The checkpoint that is loaded, where MODEL is its original.")
    ] = None,
    prompt: Annotated[str, typer.Option(help="The text to feed. No BOS is added.")] = "Hello",
    dtype: Annotated[str | None, typer.Option(help="float32, bfloat16, int4, …")] = None,
    device: Annotated[str, typer.Option(help="See `perfpar devices`.")] = "cpu",
    backend: Annotated[
        Literal["torch", "onnxruntime", "transformers"] | None,
        typer.Option(help="By default, the first of these that takes the model."),
    ] = None,
    impl: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Your decoder's load function.")
    ] = None,
    cmd: Annotated[
        str | None, typer.Option(help="A program that serves the decoder suite.")
    ] = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Show a forward pass token by token, and the layer where it stops being finite."""
    require(*["torch"] * (not (impl or cmd)), "tokenizers", "safetensors", "huggingface_hub")
    from perfpar.core.implementation import Implementation
    from perfpar.core.variant import Variant
    from perfpar.originals.model import Model, Stored, patience
    from perfpar.runner.command import Command
    from perfpar.runner.probing import probe_first
    from perfpar.suites.decoder.cases import TIMEOUT, checked_dtype
    from perfpar.suites.decoder.probing import HealthCheck

    checked_implementation(impl, cmd)
    refuse_what_is_absent(None, cmd)
    if backend and (impl or cmd):
        raise UsageError(f"give {'--impl' if impl else '--cmd'} or --backend, not both")
    dtype, device = checked_dtype(dtype, Stored.of(weights or model)), checked_device(device)
    given = Command("decoder", cmd, timeout) if cmd else impl
    candidates = (
        [Implementation("given", given)] if given else _candidates(backend, weights or model, dtype)
    )
    # A program's own limit comes first, since it knows the standard error.
    seconds = timeout + 5 * bool(cmd) if timeout else TIMEOUT * patience(weights or model)
    with progress(f"loading {model}") as update:
        found = Model.find(model, weights)
        probe = HealthCheck(found, _prompt_ids(found, prompt))
        case = probe.case(dtype, seconds)
        variants = [Variant("decoder", case, each, dtype, device) for each in candidates]
        name, findings = probe_first(
            probe, variants, lambda done, total, *_: update("feeding the prompt", done / total)
        )

    message, layer = findings.message, findings.first_bad_layer
    if as_json:
        setting = {"model": model, "backend": name, "dtype": dtype, "device": device}
        outcome = {"finite": message is None, "first_bad_layer": layer, "message": message}
        print_json({**setting, **outcome, "positions": [_as_json(row) for row in findings.rows]})
    else:
        show(f"{model} in {impl or cmd or name}, {dtype}, on {device}")
        for row in findings.rows:
            _print(row)
        show("", message or "Every logit is finite.")
    raise typer.Exit(1 if message else 0)
