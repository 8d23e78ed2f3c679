"""perfpar diff"""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.table import Table

from perfpar.cli.options import AsJson
from perfpar.cli.output import err, out, print_json, progress, text
from perfpar.errors import UsageError

if TYPE_CHECKING:
    from perfpar.parity import Verdict
    from perfpar.tensor_files import RawLayout, Tensors

Kind = Literal["tensor", "probs", "logits", "ids"]

_BYTES_TO_JUDGE_AN_ELEMENT = 64  # a row is judged whole, in several float64 copies
_NEAR_MISS = 10  # error ÷ tolerance that a long float32 sum can reach without a baseline
_METRICS = {
    "max_abs_error": ("largest absolute", ".2g"),
    "max_rel_error": ("largest relative", ".2g"),
    "max_log_error": ("largest in log", ".2g"),
    "total_variation": ("total variation", ".2g"),
    "kl": ("KL", ".2g"),
    "top1": ("top-1", ".1%"),
    "top5": ("top-5", ".1%"),
}


def _layout(dtype: str | None, shape: str | None) -> "RawLayout":
    from perfpar.tensor_files import RawLayout, dtype_named

    lengths = None
    if shape is not None:
        words = re.split(r"\s*[,x×\s]\s*", shape.strip("[](), "))
        if words.count("-1") > 1 or not all(re.fullmatch(r"-1|[1-9]\d{0,17}", w) for w in words):
            raise UsageError(f"--shape takes lengths such as 4,128 or -1,128, not {shape!r}")
        lengths = tuple(map(int, words))
    try:
        return RawLayout(dtype_named(dtype) if dtype else None, lengths)
    except ValueError as error:
        raise UsageError(str(error)) from error


def _floating_type(name: str) -> str:
    from perfpar.tensor_files import dtype_named

    try:
        full = dtype_named(name).name
    except ValueError as error:
        raise UsageError(f"--precision: {error}") from error
    if "float" not in full:
        raise UsageError(f"--precision takes a floating-point type, not {name!r}")
    return full


def _read(path: Path, layout: "RawLayout") -> "Tensors":
    from perfpar.tensor_files import read_tensors

    tensors = read_tensors(path, layout)
    if not any(tensor.size for tensor in tensors.values()):
        raise UsageError(f"{path} is empty: it holds no values")
    return tensors


def _renamed(tensors: "Tensors", like: "Tensors") -> "Tensors":
    """Two lone tensors are a pair if one of them has no name."""
    if len(tensors) == len(like) == 1 and not (all(tensors) and all(like)):
        return dict(zip(like, tensors.values(), strict=True))
    return tensors


def _judge(kind: Kind, got: Any, want: Any, baseline: Any, precision: str | None) -> "Verdict":
    from perfpar import parity

    if kind == "ids" or not want.size:
        return parity.judge_ids(got, want)
    if kind == "tensor" and want.dtype.kind in "biuOSU":
        return parity.judge_ids(got, want)
    judge = {
        "tensor": parity.judge_tensor,
        "probs": parity.judge_probs,
        "logits": parity.judge_logits,
    }[kind]
    verdict = judge(got, want, baseline=baseline, precision=precision)
    if baseline is None and verdict.status is parity.Status.ERROR and verdict.metrics:
        return replace(verdict, message="the type is too coarse for a default: give --baseline")
    if baseline is None and 1 < (verdict.error_ratio or 0) < _NEAR_MISS:
        advice = "Long sums can drift this far in right code: --baseline would tell"
        return replace(verdict, message=f"{verdict.message}. {advice}")
    return verdict


def _check_comparable(path: Path, tensors: "Tensors", kind: Kind) -> None:
    from perfpar.measure.host import free_memory

    longest_row = free_memory() // _BYTES_TO_JUDGE_AN_ELEMENT
    for name, tensor in tensors.items():
        subject = f"{path}: {name or 'it'}"
        if tensor.ndim and tensor.shape[-1] > longest_row:
            limit = f"the free memory allows a last axis of {longest_row:,}"
            raise UsageError(f"{subject} is too large: {list(tensor.shape)}, and {limit}")
        if tensor.dtype.kind in ("cmM" if kind in ("tensor", "ids") else "cmMOSU"):
            raise UsageError(f"{subject} holds {tensor.dtype.name}, which is not judged as {kind}")


def _check_baseline(path: Path, baseline: "Tensors", want: "Tensors") -> None:
    import numpy as np

    from perfpar.parity.arrays import is_floating

    for name, tensor in want.items():
        if name not in baseline:
            raise UsageError(f"the baseline {path} has no tensor {name!r}")
        if baseline[name].shape != tensor.shape:
            shapes = f"{list(baseline[name].shape)}, the reference {list(tensor.shape)}"
            raise UsageError(f"the baseline {path} has the shape {shapes}")
        if baseline[name].dtype.kind in "OSU" and tensor.dtype.kind not in "OSU":
            raise UsageError(f"the baseline {path} holds text, where the reference has numbers")
        if is_floating(tensor) and (np.isfinite(tensor) & ~np.isfinite(baseline[name])).any():
            raise UsageError(
                f"the baseline {path} holds NaN or infinity where the reference is finite,"
                " so its error is unknown"
            )


def _warn_of_other_type(baseline: "Tensors", got: "Tensors") -> None:
    from perfpar.parity.arrays import is_floating

    for name, tensor in got.items():
        plain = baseline.get(name, tensor)
        if is_floating(tensor) and plain.dtype.name != tensor.dtype.name:
            types = f"the baseline is {plain.dtype.name} and GOT is {tensor.dtype.name}"
            err.print(f"warning: {types}; the tolerance is fair only if both ran at one precision")
            return


def _check_probabilities(path: Path, want: "Tensors") -> None:
    for name, tensor in want.items():
        if (tensor < 0).any():
            subject = f"{path}: {name or 'it'}"
            raise UsageError(
                f"{subject} holds negative values; judge logits and log-probabilities --as logits"
            )


def _print(verdicts: "dict[str, Verdict]", unjudged: list[str], got: Path) -> None:
    from perfpar.cli.verdicts import status_label
    from perfpar.records import Record

    shown = [key for key in _METRICS if any(key in v.metrics for v in verdicts.values())]
    table = Table("tensor", "status", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for heading in ["error ÷ tolerance", *(_METRICS[key][0] for key in shown)]:
        table.add_column(heading, justify="right")
    for name, verdict in verdicts.items():
        ratio, found = verdict.error_ratio, verdict.metrics
        table.add_row(
            text(name or got.name),
            status_label(Record(verdict)),
            "" if ratio is None else f"{ratio:.2g}",
            *(format(found[key], _METRICS[key][1]) if key in found else "" for key in shown),
        )
    out.print(table)
    for name, verdict in verdicts.items():
        if not verdict.passed:
            out.print(text(f"\n{name or got.name}: {verdict.message}"), soft_wrap=True)
    if unjudged:
        out.print(text(f"\nonly in {got}, so not judged: {', '.join(unjudged)}"), soft_wrap=True)
    if len(verdicts) > 1:
        counts = Counter(verdict.status for verdict in verdicts.values())
        out.print("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()))


def command(
    want: Annotated[Path, typer.Argument(help="The reference.")],
    got: Annotated[Path, typer.Argument(help="The output under test.")],
    kind: Annotated[Kind, typer.Option("--as", help="What the numbers stand for.")] = "tensor",
    baseline: Annotated[
        Path | None,
        typer.Option(help="Plain code's output at GOT's precision; sets the tolerance."),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="The type in raw dumps, such as bf16.")] = None,
    want_dtype: Annotated[
        str | None, typer.Option(help="The type in WANT, if it is a raw dump of another type.")
    ] = None,
    shape: Annotated[
        str | None, typer.Option(help="The shape of raw dumps, such as 4,128 or -1,128.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="The type that GOT was computed in, if not its saved one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge two saved outputs: .npy, .npz, .safetensors, ONNX .pb or raw dumps."""
    from perfpar.parity import Status, Verdict

    layout = _layout(dtype, shape)
    if precision is not None:
        precision = _floating_type(precision)
    verdicts: dict[str, Verdict] = {}
    with progress("reading") as update:
        wanted = _read(want, _layout(want_dtype or dtype, shape))
        found = _renamed(_read(got, layout), wanted)
        plain = _renamed(_read(baseline, layout), wanted) if baseline else {}
        _check_comparable(want, wanted, kind)
        if kind == "probs":
            _check_probabilities(want, wanted)
        if baseline:
            _check_comparable(baseline, plain, kind)
            _check_baseline(baseline, plain, wanted)
        if "" in wanted.keys() ^ found.keys():
            raise UsageError(f"{want} and {got} cannot be matched: only one names its tensors")
        for name, tensor in wanted.items():
            update(name, len(verdicts) / len(wanted))
            if name in found:
                verdicts[name] = _judge(kind, found[name], tensor, plain.get(name), precision)
            else:
                verdicts[name] = Verdict(Status.FAIL, f"missing from {got}")

    if baseline and baseline.samefile(got):
        err.print("warning: GOT is its own baseline, so its errors set their own tolerance")
    if precision is None:
        _warn_of_other_type(plain, found)
    unjudged = [name for name in found if name not in wanted]
    statuses = {verdict.status for verdict in verdicts.values()}
    status = next(s for s in (Status.FAIL, Status.ERROR, Status.PASS) if s in statuses)
    if as_json:
        results = [{"name": name, **verdict.to_json()} for name, verdict in verdicts.items()]
        print_json({"status": status, "results": results, "not_judged": unjudged})
    else:
        _print(verdicts, unjudged, got)
    # No code runs here, so an ERROR means that the files gave nothing to judge by.
    raise typer.Exit({Status.PASS: 0, Status.FAIL: 1, Status.ERROR: 2}[status])
