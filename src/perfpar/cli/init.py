"""perfpar init"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from perfpar.cli.options import checked_implementation
from perfpar.cli.output import out, text
from perfpar.errors import UsageError


def command(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)] = Path(),
    suite: Annotated[
        Literal["softmax", "sampler", "tokenizer", "decoder"],
        typer.Option(help="The contract that --impl or --cmd meets."),
    ] = "softmax",
    impl: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Your Python function.")
    ] = None,
    cmd: Annotated[str | None, typer.Option(help="Your program, run in the built commit.")] = None,
    model: Annotated[str | None, typer.Option(help="For a tokenizer or a decoder.")] = None,
    build: Annotated[
        list[str] | None, typer.Option(help="A command that builds a commit; may be repeated.")
    ] = None,
    github: Annotated[
        bool, typer.Option("--github", help="Add a GitHub Actions workflow.")
    ] = False,
) -> None:
    """Set perfpar up in your repo. Files that exist are left as they are."""
    from perfpar.scaffold import Wishes, planned_files

    folder = folder.resolve()
    if not (folder / ".git").exists() and not any(folder.glob("asv.conf.json*")):
        raise UsageError(f"{folder} is not the top of a git repo; go there, or run `git init`")
    checked_implementation(suite, impl, cmd)
    if model and Path(model).exists():
        model = str(Path(model).resolve())  # asv runs benchmarks in a folder of its own
    files, notes = planned_files(folder, Wishes(suite, impl, cmd, model, build or (), github))
    for path, content in files.items():
        exists = path.exists() or path.is_symlink()
        if not exists:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")
        out.print(text(f"{'kept ' if exists else 'wrote'} {path}"), soft_wrap=True)
    for note in [*notes, "Next: `perfpar run`, then `perfpar dashboard`."]:
        out.print(text(note), soft_wrap=True)
