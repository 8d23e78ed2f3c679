"""perfpar check"""

import importlib
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perfpar.cli.options import AsJson, checked_device, checked_implementation, checked_pattern
from perfpar.cli.output import err, out, print_json, progress
from perfpar.errors import UsageError

if TYPE_CHECKING:
    from perfpar.case import Implementation, Request

_DTYPE_SPELLINGS = {
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32)},
    "bf16": "bfloat16",
}
_LIGHT_SUITES = ("softmax", "sampler", "tokenizer")


def _given(
    request: "Request", impl: str | None, cmd: str | None, timeout: float | None
) -> "Implementation | None":
    from perfpar.case import Implementation
    from perfpar.measure.child import Command
    from perfpar.naming import as_word

    checked_implementation(request.suite, impl, cmd)
    if cmd is not None:
        child = Command(request.suite, cmd, timeout)
        if not shutil.which(child.arguments[0]):
            raise UsageError(f"--cmd: {child.arguments[0]} is not a program that can be run")
        return Implementation("cmd", child, devices=[request.device])
    if impl is None:
        return None
    source, _, name = impl.rpartition(":")
    if source.endswith(".py") and not Path(source).expanduser().is_file():
        raise UsageError(f"{source} does not exist")
    return Implementation(as_word(name), impl, devices=[request.device])


def _options(pairs: list[str], **named: object) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"--option takes KEY=VALUE, not {pair!r}")
    given = {key: str(value) for key, value in named.items() if value is not None}
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)} | given


def command(
    suite: Annotated[
        Literal["softmax", "sampler", "tokenizer", "decoder", "onnx"], typer.Argument()
    ],
    impl: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Your Python function.")
    ] = None,
    cmd: Annotated[
        str | None, typer.Option(help="A command that serves the child-process protocol.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A Hugging Face name or a path.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Only this precision.")] = None,
    device: Annotated[str, typer.Option(help="See `perfpar devices`.")] = "cpu",
    case: Annotated[str, typer.Option(metavar="RE", help="Only these cases.")] = "",
    backend: Annotated[str, typer.Option(metavar="RE", help="Only these bundled back ends.")] = "",
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option of the suite.")
    ] = None,
    epsilon: Annotated[
        str | None, typer.Option(help="softmax: the kernel's guard constant.")
    ] = None,
    goldens: Annotated[Path | None, typer.Option(help="tokenizer: judge against these.")] = None,
    write_goldens: Annotated[
        Path | None, typer.Option(help="tokenizer: write the original's ids to this folder.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.1, help="Seconds that a case may go without progress.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=64, help="Processes that judge cases at once.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge an implementation now, without git or asv: yours, or the bundled ones."""
    from perfpar.case import Request
    from perfpar.cli import verdicts
    from perfpar.measure.checking import CheckPlan
    from perfpar.measure.supervisor import judge_supervised

    options = _options(option or [], epsilon=epsilon, goldens=goldens, write_goldens=write_goldens)
    dtype = dtype and _DTYPE_SPELLINGS.get(dtype, dtype)
    request = Request(suite, model, dtype, checked_device(device), options)
    given = _given(request, impl, cmd, timeout)
    if cmd and timeout:
        timeout += 5  # the child's own limit comes first, since it knows the standard error
    plan = CheckPlan(request, given, checked_pattern(case), checked_pattern(backend))
    # A user's code may not bear a second copy of itself, nor a device a second model.
    jobs = jobs or (2 if not given and suite in _LIGHT_SUITES and request.device == "cpu" else 1)
    with progress(f"setting up {suite}") as update:
        outcomes = judge_supervised(
            plan, lambda name, share: update(str(name), share), timeout, jobs
        )

    records = [record for _, record in outcomes]
    if impl and (lacking := records[0].verdict.message).startswith("not in this commit: "):
        raise UsageError(f"--impl: cannot find {lacking.partition(': ')[2]}")
    own = f"perfpar.cli.check_{suite}"
    custom = importlib.import_module(own) if find_spec(own) else None
    if custom and hasattr(custom, "exit_code"):
        code = custom.exit_code(request, outcomes)
    else:
        code = verdicts.exit_code(records)
    if as_json:
        if custom and hasattr(custom, "json_rows"):
            rows = custom.json_rows(request, outcomes)
        else:
            rows = [verdicts.as_json(*outcome) for outcome in outcomes]
        print_json({"results": rows})
    elif custom and hasattr(custom, "report"):
        custom.report(request, outcomes)
    else:
        verdicts.print_table(outcomes)
        verdicts.print_remarks(outcomes)
        out.print(f"\n{verdicts.totals(records)}")
    if code == 2:
        err.print("error: nothing was checked")
    raise typer.Exit(code)
