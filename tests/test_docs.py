"""All that any page of the manual names is looked up."""

import ast
import inspect
import pkgutil
import re
from functools import cache

import pytest
import typer

from perfpar import suites
from perfpar.cli.app import build_app
from perfpar.runner.registry import find_suite
from tests.scratch import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
FLAGS_OF_OTHER_PROGRAMS = {"--pdb", "--set-commit-hash"}  # of pytest and of asv


@cache
def flags_by_command():
    commands = typer.main.get_command(build_app()).commands
    return {
        name: {"--help", *(flag for p in command.params for flag in p.opts + p.secondary_opts)}
        for name, command in commands.items()
    }


@cache
def flags_in(sources):
    return {flag for path in ROOT.glob(sources) for flag in FLAG.findall(path.read_text())}


def code_in(text):
    """Each line of a block, and each span in backticks."""
    fence = r"(?ms)^```\w*\n(.*?)^```"
    fenced = "".join(re.findall(fence, text)).replace("\\\n", "")
    spans = re.findall(r"`([^`]+)`", re.sub(fence, "", text))
    return [*(line.removeprefix("$ ") for line in fenced.splitlines()), *spans]


def unknown_commands_and_flags(text):
    known = flags_by_command()
    for code in code_in(text):
        plain = re.sub(r'"[^"]*"| #.*', "", code)
        if command := re.match(r"perfpar ([a-z][\w-]*)", plain):
            if command[1] in known:
                yield from set(FLAG.findall(plain)) - known[command[1]]
            else:
                yield command[1]
        elif script := re.match(r"python (scripts/\w+\.py)", plain):
            yield from set(FLAG.findall(plain)) - flags_in(script[1])
        elif plain.startswith("--"):
            others = (
                FLAGS_OF_OTHER_PROGRAMS,
                flags_in("scripts/**/*.py"),
                flags_in("examples/*/*.c*"),
            )
            yield from set(FLAG.findall(plain)).difference(*others, *known.values())
        elif target := re.match(r"make ([a-z]+)", plain):
            yield from {target[1]} - set(re.findall(r"(?m)^\w+", (ROOT / "Makefile").read_text()))


def unknown_options(text):
    for code in code_in(text):
        named = re.match(r"perfpar (?:check|bench) (\w+) ", code)
        names = [named[1]] if named and named[1] in suites.NAMES else suites.NAMES
        for key in re.findall(r"--option [\"']?([a-z_]+)=", code):
            if not any(key in find_suite(name).options for name in names):
                yield key


def unknown_import_paths(text):
    paths = re.findall(r"(?<![\w/])perfpar(?:\.[A-Za-z_]\w*)+(?::\w+)?", text)
    for module, names in re.findall(r"from (perfpar[\w.]*) import ([\w, ]+)", text):
        paths += [f"{module}:{name}" for name in names.replace(",", " ").split()]
    for path in paths:
        try:
            path.endswith((".h", ".yml", ".git")) or pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            yield path


def unknown_arguments(text):
    for block in re.findall(r"(?ms)^```python\n(.*?)^```", text):
        for call in ast.walk(ast.parse(block)):
            if isinstance(call, ast.Call) and re.fullmatch(
                r"perfpar\.[\w.]+", name := ast.unparse(call.func)
            ):
                taken = inspect.signature(pkgutil.resolve_name(name)).parameters
                if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
                    yield from {keyword.arg for keyword in call.keywords} - {*taken, None}


def unknown_files(text):
    """Of this repo, named from its root or from the package's."""
    roots = ROOT, ROOT / "src/perfpar"
    ours = {path.name for path in roots[1].iterdir()} | {"scripts", "examples", "src", "docs"}
    for path in re.findall(r"(?<![\w/.-])(\w+/[\w./-]+\.(?:py|toml|c|h))\b", text):
        if path.partition("/")[0] in ours and not any((root / path).exists() for root in roots):
            yield path


def unknown_names(text):
    finders = (
        unknown_commands_and_flags,
        unknown_options,
        unknown_import_paths,
        unknown_arguments,
        unknown_files,
    )
    return sorted({name for find in finders for name in find(text)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_all_that_a_page_names_exists(page):
    assert unknown_names(page.read_text()) == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    ("right", "wrong", "name"),
    [
        ("`perfpar run --last 2`", "`perfpar measure --last 2`", "measure"),
        ("```sh\nperfpar run \\\n --last 2\n```", "```sh\nperfpar run \\\n --of 2\n```", "--of"),
        ("```console\n$ perfpar run --last 2\n```", "```console\n$ perfpar run --of\n```", "--of"),
        ("`--last N`", "`--first N`", "--first"),
        ("`make test`", "`make tea`", "tea"),
        ("`--option epsilon=0`", "`perfpar check sampler --option epsilon=0`", "epsilon"),
        ("perfpar.peers.decoder:load", "perfpar.peers.decoder:open", "perfpar.peers.decoder:open"),
        (".perfpar.asv.plugin", ".perfpar.measure.plugin", "perfpar.measure.plugin"),
        ("from perfpar import bind", "from perfpar import bind, tie", "perfpar:tie"),
        (
            "```python\nperfpar.Command(timeout=1)\n```",
            "```python\nperfpar.Command(limit=1)\n```",
            "limit",
        ),
        ("`core/precision.py`", "`core/precisions.py`", "core/precisions.py"),
    ],
)
def test_a_made_up_name_is_noticed(right, wrong, name):
    assert (unknown_names(right), unknown_names(wrong)) == ([], [name])
