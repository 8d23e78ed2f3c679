"""perfpar probe"""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from perfpar.cli.options import AsJson, checked_device
from perfpar.cli.output import err, out, print_json, prints_to_stderr, progress, text
from perfpar.errors import Skip, UsageError, missing_extra, require

if TYPE_CHECKING:
    from perfpar.case import Context, Implementation
    from perfpar.suites.decoder.models import Ids, Model
    from perfpar.suites.decoder.probing import Health


def _candidates(backend: str | None, impl: str | None, dtype: str) -> list["Implementation"]:
    from perfpar.bundled.decoder import ONNXRUNTIME, TORCH, TRANSFORMERS
    from perfpar.case import Implementation

    if impl:
        if backend or ":" not in impl:
            raise UsageError("--impl takes FILE.py:NAME or MODULE:NAME, and no --backend")
        return [Implementation("given", impl)]
    chosen = [
        candidate
        for candidate in (TORCH, ONNXRUNTIME, TRANSFORMERS)
        if backend in (None, candidate.name) and dtype in (candidate.dtypes or ())
    ]
    if not chosen:
        raise UsageError(f"{backend} does not run in {dtype}")
    return chosen


def _load_first(
    candidates: list["Implementation"], model: "Model", dtype: str, device: str
) -> tuple[str, "Context"]:
    """The first back end that takes the model."""
    from perfpar.case import Context
    from perfpar.measure import devices
    from perfpar.measure.targets import NotInCommit, resolve
    from perfpar.measure.trial import verdict_for

    refusals = []
    for candidate in candidates:
        runtime = next(iter(candidate.requires), None)
        try:
            if reason := missing_extra(runtime) or devices.unavailable(device, runtime):
                raise Skip(reason)
            devices.prepare(device, runtime)
            context = Context(resolve(candidate.target), dtype, device)
            context.load(model.name)
            return candidate.name, context
        except NotInCommit as error:
            raise UsageError(f"cannot find {str(error).partition(': ')[2]}") from error
        except Skip as refusal:
            refusals.append(str(refusal))
        except Exception as error:
            raise UsageError(f"cannot load {model.name}: {verdict_for(error).message}") from error
    raise UsageError("; ".join(dict.fromkeys(refusals)))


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
        err.print(text(f"{model.name} has no tokenizer.json: the prompt's bytes serve as ids"))
    return ids


def _print(row: "Health") -> None:
    low, high = ("none" if value is None else f"{value:.6g}" for value in (row.min, row.max))
    counts = f"{row.logits} logits, {row.nan} NaN, {row.inf} inf, min {low}, max {high}"
    first = " ".join(f"{value:.5g}" for value in row.first)
    out.print(text(f'\nposition {row.position}: id {row.id}, piece "{row.piece}"', "bold"))
    out.print(text(f"  {counts}", "" if row.finite else "bold red"), soft_wrap=True)
    out.print(f"  first {len(row.first)}: {first}", soft_wrap=True)


def _as_json(row: "Health") -> dict[str, Any]:
    return {**asdict(row), "first": [x if math.isfinite(x) else str(x) for x in row.first]}


def command(
    model: Annotated[str, typer.Argument(help="A Hugging Face name, a folder, or 'small'.")],
    prompt: Annotated[str, typer.Option(help="The text to feed. No BOS is added.")] = "Hello",
    dtype: Annotated[str, typer.Option(help="float32, float16, bfloat16, int4, …")] = "float32",
    device: Annotated[str, typer.Option(help="See `perfpar devices`.")] = "cpu",
    backend: Annotated[
        Literal["torch", "onnxruntime", "transformers"] | None,
        typer.Option(help="By default, the first of these that takes the model."),
    ] = None,
    impl: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Your decoder's load function.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a forward pass token by token, and the layer where it stops being finite."""
    require("torch", "tokenizers", "safetensors", "huggingface_hub")
    from perfpar.measure.trial import verdict_for
    from perfpar.suites.decoder import checked_dtype, probing
    from perfpar.suites.decoder.models import Model

    dtype, device = checked_dtype(dtype), checked_device(device)
    candidates = _candidates(backend, impl, dtype)
    layer = finding = None
    rows: list[Health] = []
    with progress(f"loading {model}") as update, prints_to_stderr():
        found = Model.find(model)
        ids = _prompt_ids(found, prompt)
        name, context = _load_first(candidates, found, dtype, device)
        context.progress = lambda done, total: update("feeding the prompt", done / total)
        try:
            rows = probing.health(context, found, ids)
            if bad := next((row for row in rows if not row.finite), None):
                layer, cause = probing.first_bad_layer(context, found, ids[: bad.position + 1])
                finding = f"Position {bad.position} is the first that is not finite. {cause}"
        except Exception as error:
            finding = f"ERROR: {verdict_for(error).message}"

    if as_json:
        setting = {"model": model, "backend": name, "dtype": dtype, "device": device}
        outcome = {"finite": finding is None, "first_bad_layer": layer, "message": finding}
        print_json({**setting, **outcome, "positions": [_as_json(row) for row in rows]})
    else:
        out.print(text(f"{model} in {impl or name}, {dtype}, on {device}"), soft_wrap=True)
        for row in rows:
            _print(row)
        out.print(text(f"\n{finding or 'Every logit is finite.'}"), soft_wrap=True)
    raise typer.Exit(1 if finding else 0)
