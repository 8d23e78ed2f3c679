"""The manual's examples are run, and its links and flags are checked."""

import os
import re
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import typer

from perfpar.cli.main import build_app
from perfpar.history import load
from perfpar.system.process import kill_tree
from tests.scratch import ROOT, commit

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
VARIABLES = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / "docs" / page).read_text())


def serve_and_stop(folder):
    server = subprocess.Popen(
        ["perfpar", "dashboard"],
        cwd=folder,
        env=VARIABLES,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        url = next(m[0] for line in server.stdout if (m := re.search(r"http://127\S+", line)))
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return int(reply.status != 200)
    finally:
        kill_tree(server.pid)
        server.communicate()


def follow(page, folder, before_line=lambda line: None):
    """Write each block that names a file, run each `sh` line, and return the exit codes."""
    codes = {}
    for language, block in blocks(page):
        if named := re.match(r"(?:#|//) ([\w./]+)\n", block):
            (folder / named[1]).write_text(block)
        elif language == "sh":
            for line in block.splitlines():
                before_line(line)
                if line.startswith("cd "):
                    folder /= line[3:]
                elif line == "perfpar dashboard":
                    codes[line] = serve_and_stop(folder)
                else:
                    done = subprocess.run(shlex.split(line), cwd=folder, env=VARIABLES)
                    codes[line] = done.returncode
    return codes


@pytest.mark.slow
def test_getting_started(tmp_path, demo_project):
    # The demo is measured already, so the page's own `perfpar demo` only carries on.
    subprocess.run(["cp", "-R", demo_project, tmp_path / "demo"], check=True)
    subprocess.run(["rm", "-rf", tmp_path / "demo/.asv"], check=True)
    codes = follow("getting-started.md", tmp_path)
    assert list(codes.values()) == [0] * 5, codes


@pytest.mark.slow
def test_a_c_kernel_gets_to_the_dashboard_in_five_commands_and_20_lines(tmp_path):
    def make_history(line):
        if line == "perfpar init":
            commit(tmp_path, "Add the kernel")
            broken = (tmp_path / "norm.c").read_text().replace("1e-5f", "1e-3f")
            commit(tmp_path, "Change the epsilon", {"norm.c": broken})

    assert follow("your-engine.md", tmp_path, make_history) == {
        "perfpar init": 0,
        "perfpar run --last 2": 1,
        "perfpar dashboard": 0,
        "python -m pytest test_kernels.py": 0,
    }
    table = load(tmp_path)
    statuses = dict(zip(table.subject, table.status, strict=True))
    assert statuses == {"Add the kernel": "PASS", "Change the epsilon": "FAIL"}
    assert len(re.findall(r"(?m)^ *\w", (tmp_path / "benchmarks/example.py").read_text())) <= 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "says"),
    [("../README.md", "size 129 fails, 128 passes"), ("kernels.md", "being NaN or infinite")],
)
def test_the_wrong_kernel_of_a_page_fails_as_it_says(page, says, tmp_path, capfd):
    assert list(follow(page, tmp_path).values()) == [1]
    assert says in " ".join(capfd.readouterr().out.split())


def unknown_words(text):
    """The commands and flags that a page shows, and that perfpar does not have."""
    commands = typer.main.get_command(build_app()).commands
    fenced = "".join(re.findall(r"(?ms)^```\w*\n(.*?)^```", text))
    shown = re.findall(r"(?m)^(?:\$ )?perfpar ([a-z][\w-]*)([^\n#]*)", fenced)
    shown += re.findall(r"`perfpar ([a-z][\w-]*)([^`]*)`", text)
    unknown = []
    for name, rest in shown:
        if name not in commands:
            unknown.append(name)
            continue
        known = {flag for p in commands[name].params for flag in p.opts + p.secondary_opts}
        used = re.findall(r"(?<![\w-])--[a-z][\w-]*", re.sub(r'"[^"]*"', "", rest))
        unknown += [f"{name} {flag}" for flag in used if flag not in {*known, "--help"}]
    return unknown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_and_flags_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    assert unknown_words(text) == []


@pytest.mark.parametrize("form", ["Run `{}`.", "```sh\n{}\n```", "```console\n$ {}\n```"])
def test_a_made_up_command_or_flag_is_noticed(form):
    def unknown(line):
        return unknown_words("perfpar judges kernels.\n" + form.format(line))

    assert unknown("perfpar run --last 2") == []
    assert unknown("perfpar measure --last 2") == ["measure"]
    assert unknown("perfpar run --first 2") == ["run --first"]
