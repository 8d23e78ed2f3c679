"""perfpar diff"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perfpar.cli.options import AsJson
from perfpar.cli.output import out, print_json, progress, show, tell
from perfpar.errors import UsageError
from perfpar.report.terminal.verdicts import diff_parts

if TYPE_CHECKING:
    from perfpar.system.tensor_files import RawLayout

Kind = Literal["tensor", "probs", "logits", "logprobs", "ids"]


def _layout(dtype: str | None, shape: str | None) -> "RawLayout":
    from perfpar.system.tensor_files import RawLayout, dtype_named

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


def command(
    want: Annotated[Path, typer.Argument(help="The reference.")],
    got: Annotated[Path, typer.Argument(help="The output under test.")],
    kind: Annotated[Kind, typer.Option("--as", help="What the numbers stand for.")] = "tensor",
    baseline: Annotated[
        Path | None,
        typer.Option(help="Plain code's output at GOT's precision; sets the tolerance."),
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option(min=1, help="The operations in a row behind GOT; widens the tolerance."),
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
    top_k: Annotated[
        int | None, typer.Option(min=1, help="With --as logprobs: only so many of each row.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge two saved outputs: .npy, .npz, .safetensors, ONNX .pb, text or raw dumps."""
    from perfpar.compare.saved.files import DiffRequest, read_output
    from perfpar.compare.saved.judging import diff
    from perfpar.core.precision import FLOAT_TYPES, checked_precision
    from perfpar.parity.outputs import usual_depth
    from perfpar.parity.tolerance import MOST_DEPTH

    if top_k and kind != "logprobs":
        raise UsageError("--top-k goes with --as logprobs")
    if depth and baseline:
        raise UsageError("give --baseline or --depth, not both: each sets the tolerance")
    if depth and depth >= MOST_DEPTH:
        raise UsageError("--depth is so large that anything would pass")
    layout = _layout(dtype, shape)
    if precision is not None:
        precision = checked_precision(precision, FLOAT_TYPES, "--precision").name
    with progress("reading") as update:
        wanted = read_output(want, _layout(want_dtype or dtype, shape))
        found = read_output(got, layout)
        plain = read_output(baseline, layout) if baseline else None
        depth = depth or usual_depth(kind)
        judged = diff(DiffRequest(wanted, found, plain, kind, precision, top_k, depth), update)
    tell("warning", *judged.warnings)
    if as_json:
        results = [{"name": name, **verdict.to_json()} for name, verdict in judged.verdicts.items()]
        print_json({"status": judged.status, "results": results, "not_judged": judged.unjudged})
    else:
        show(*diff_parts(out, judged, got))
    raise typer.Exit(judged.exit_code)
