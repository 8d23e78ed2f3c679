"""perfpar init"""

from pathlib import Path
from typing import Annotated

import typer

import perfpar
from perfpar.cli.options import Impl, Options, checked_implementation, checked_options
from perfpar.cli.output import show
from perfpar.core.precision import canonical_name
from perfpar.errors import UsageError
from perfpar.suites import NAMES
from perfpar.system import git
from perfpar.system.files import write_atomically


def command(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)] = Path(),
    suite: Annotated[
        str | None,
        typer.Option(
            help=f"The contract that --impl or --cmd meets: {', '.join(NAMES)}. "
            "Without it, a function's name decides, and a program serves softmax."
        ),
    ] = None,
    case: Annotated[
        str | None, typer.Option(help="The operation in the `kernels` catalogue that it computes.")
    ] = None,
    impl: Impl = None,
    cmd: Annotated[str | None, typer.Option(help="Your program, run in the built commit.")] = None,
    model: Annotated[str | None, typer.Option(help="For a suite that takes one.")] = None,
    weights: Annotated[
        str | None,
        typer.Option(help="The checkpoint that is loaded, where --model is its original."),
    ] = None,
    option: Options = None,
    dtype: Annotated[str | None, typer.Option(help="Only this precision.")] = None,
    build: Annotated[
        list[str] | None, typer.Option(help="A command that builds a commit; may be repeated.")
    ] = None,
    github: Annotated[
        bool, typer.Option("--github", help="Add a GitHub Actions workflow.")
    ] = False,
) -> None:
    """Set perfpar up in your repo. Files that exist are left as they are."""
    from perfpar.core.suite import PATH_OPTIONS, Request
    from perfpar.project.contract import chosen_contract
    from perfpar.project.paths import located
    from perfpar.project.scaffold import InitOptions, planned_files
    from perfpar.runner.registry import find_suite

    folder = folder.resolve()
    if not git.text_or_empty(folder, "rev-parse", "--show-toplevel") and not any(
        folder.glob("asv.conf.json*")
    ):
        raise UsageError(f"{folder} is not in a git repo; go to one, or run `git init`")
    checked_implementation(impl, cmd)
    if case and not (impl or cmd):
        raise UsageError("--case goes with --impl or --cmd")
    is_assumed = bool(cmd) and not (suite or case)
    suite, case = chosen_contract(suite, case, impl)
    if cmd is not None:
        perfpar.Command(suite, cmd)  # refuses a line or a suite that no program can serve
    model = model and located(model, folder)
    given = {
        key: located(value, folder) if key in PATH_OPTIONS else value
        for key, value in checked_options(option, weights=weights).items()
    }
    if (model or given) and not (impl or cmd):
        raise UsageError("--model, --weights and --option go with --impl or --cmd")
    if given or ((impl or cmd) and find_suite(suite).declares_dtype):  # refuses a lack now
        find_suite(suite).cases_for(Request(suite, model, dtype, options=given))
    if (impl or cmd) and not find_suite(suite).takes_model:
        cases = find_suite(suite).cases_for(Request(suite, model, options=given))
        offered = list(dict.fromkeys(each for one in cases for each in one.dtypes))
        if dtype and canonical_name(dtype) not in offered:
            raise UsageError(f"--dtype is one of {', '.join(offered)}, not {dtype!r}")
    options = InitOptions(suite, impl, cmd, model, build or (), github, dtype, given, case)
    files, notes = planned_files(folder, options)
    if is_assumed:
        notes.append(
            "The program is judged as a softmax; --suite or --case names another contract."
        )
    elif case:
        notes.append(f"It is judged as the catalogue's {case}, with that case's arguments.")
    for path, content in files.items():
        exists = path.exists() or path.is_symlink()
        if not exists:
            write_atomically(path, content.encode())
        show(f"{'kept ' if exists else 'wrote'} {path}")
    show(*notes, "Next: `perfpar run`, then `perfpar dashboard`.")
