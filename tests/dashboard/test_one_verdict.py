"""The terminal, JSON, Markdown, JUnit, the report and the dashboard show one result."""

import html
import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.paired.store import save_comparison
from perfpar.compare.rows import Parity, Row, Speed
from perfpar.core.formatting import factor
from tests import scratch
from tests.dashboard.histories import KERNEL, PEER, PLAIN, timed_shape
from tests.history.folders import commit_hash, write_judged
from tests.history.made_up_results import noisy
from tests.release.using import make_shaped_project

pytestmark = pytest.mark.slow

COMMITS = 40
BASE, HEAD = commit_hash(COMMITS - 2), commit_hash(COMMITS - 1)
TIMED = "own.double_size256/mine/float32/cpu"


def perfpar(*arguments):
    app = build_app(("compare", "report"))
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def store(folder, variants_at):
    """`variants_at` gets a commit's number, and a noisy factor for its times."""
    for number, noise in enumerate(noisy([1] * COMMITS, 0.02)):
        write_judged(folder, number, variants_at(number, noise))


def firm_step(folder, _):
    store(folder, lambda n, noise: {PLAIN: ((1.8 if n >= 30 else 1) * noise, "PASS")})
    return commit_hash(29), commit_hash(30), PLAIN, "slower", "1 slower"


def slower_at_the_last_commit(folder, _):
    store(folder, lambda n, noise: {PLAIN: ((3 if n == COMMITS - 1 else 1) * noise, "PASS")})
    return BASE, HEAD, PLAIN, "slower", "1 slower"


def wrong_at_one_size(folder, _):
    def variants_at(number, noise):
        is_wrong = number == COMMITS - 1
        timed = {timed_shape(512): (noise / (4 if is_wrong else 1), "PASS")}
        return {KERNEL: (..., "FAIL" if is_wrong else "PASS"), **timed}

    store(folder, variants_at)
    return BASE, HEAD, timed_shape(512), "faster but wrong", "1 newly failing"


def narrow_run_of_a_wrong_kernel(folder, _):
    def variants_at(number, noise):
        whole = {KERNEL: (..., "FAIL" if number == COMMITS - 2 else "PASS")}
        timed = {timed_shape(512): (noise / (4 if number == COMMITS - 1 else 1), "PASS")}
        return timed if number == COMMITS - 1 else whole | timed

    store(folder, variants_at)
    return BASE, HEAD, timed_shape(512), "faster but wrong", "1 still failing"


def narrow_run_that_is_faster(folder, _):
    def variants_at(number, noise):
        if number == COMMITS - 1:
            return {PLAIN: (noise / 3, "PASS")}
        return {PLAIN: (noise, "PASS"), PEER: (noise, "PASS")}

    store(folder, variants_at)
    return BASE, HEAD, PLAIN, "faster", "1 no longer run"


def narrow_paired_run(folder, _):
    def variants_at(number, noise):
        return {PLAIN: (noise, "PASS"), PEER: (noise, "FAIL" if number == COMMITS - 1 else "PASS")}

    store(folder, variants_at)
    row = Row(f"{PLAIN}.track_time", Speed.FASTER, 0.9, 0.89, 0.91, 0.99, Parity.PASS, 1.0, 0.9)
    row = replace(row, base_status="PASS", head_status="PASS", machine="box", env="py3", pairs=6)
    run = Comparison(Side(BASE), Side(HEAD), "paired", 0.02, [row], [], [], "2030-01-01T00:00:00")
    save_comparison(folder, replace(run, bench=["torch"]))
    return BASE, HEAD, PLAIN, "faster", "1 newly failing"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A real kernel's two commits, run and then compared in pairs, at its timed shape alone."""
    folder = tmp_path_factory.mktemp("project")
    base, head = make_shaped_project(folder)
    only = ["--bench", "size256.*track_time"]
    assert scratch.perfpar(folder, "run", "--last", 2, *only).returncode == 1
    paired = ["--run", "--max-pairs", 10]
    code, document = scratch.perfpar_json(folder, "compare", base, head, *paired, *only)
    assert code == 1
    return folder / "results", base, head, document["rows"]


def real_paired_run(folder, request):
    results, base, head, rows = request.getfixturevalue("measured")
    shutil.copytree(results, folder)
    printed = perfpar("compare", base, head, "--results", folder, "--json").stdout
    assert json.loads(printed)["rows"] == [row for row in rows if row["kind"] != "rate"]
    return base, head, TIMED, "faster but wrong", "1 newly failing"


@pytest.mark.parametrize(
    "history",
    [
        firm_step,
        slower_at_the_last_commit,
        wrong_at_one_size,
        narrow_run_of_a_wrong_kernel,
        narrow_run_that_is_faster,
        narrow_paired_run,
        real_paired_run,
    ],
)
def test_all_six_outputs_agree_in_verdict_and_ratio(history, tmp_path, request, visit):
    folder = tmp_path / "results"
    base, head, variant, word, headline = history(folder, request)
    files = [tmp_path / f"out.{suffix}" for suffix in ("json", "md", "xml")]
    outputs = [part for file in files for part in ("--output", file)]
    terminal = perfpar("compare", base, head, "--results", folder, *outputs)
    document, markdown, junit = (file.read_text() for file in files)
    perfpar("report", folder, "--output", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    pages = [
        visit(folder, "compare", base=base, head=head),
        visit(folder, "overview", commit=head),
    ]

    (row,) = (r for r in json.loads(document)["rows"] if r["benchmark"] == f"{variant}.track_time")
    assert row["speed"] == (None if word == "faster but wrong" else word)
    verdict = f"{factor(row['ratio'])} {word}"
    junit_text = "".join(ElementTree.fromstring(junit).itertext())
    for shown in (terminal.stdout, markdown, junit_text, html.unescape(report), *pages):
        assert re.search(f"{verdict}(?! but)", shown)
    for shown in (terminal.stdout, markdown, junit_text, pages[0]):
        assert f"{row['ratio']:.3f}" in shown
        assert f"{row['low']:.3f} to {row['high']:.3f}" in shown

    assert terminal.exit_code == json.loads(document)["exit_code"] == 1
    assert ElementTree.fromstring(junit).find(".//failure") is not None
    tone, opening = re.search('<h1 class="(.*?)">(.*?)</h1>', report).groups()
    assert tone in ("bad", "warn")
    # The report opens on its history, in which a case that fails broke at some commit.
    assert headline in opening or ("failing" in headline and opening.startswith("1 broke"))
    said = terminal.stdout.splitlines()[-1]
    assert said.startswith(f"Failed: {headline}") and markdown.startswith(f"## {said}\n")
    assert all(re.search(f"[✕▲] {re.escape(said)}", page) for page in pages)


def test_a_filter_keeps_the_verdict_that_covers_a_time(tmp_path):
    wrong_at_one_size(tmp_path, None)
    done = perfpar("compare", BASE, HEAD, "--results", tmp_path, "--bench", "size512")
    assert done.exit_code == 1
    assert "faster but wrong" in done.stdout and "wrong in norm" in done.stdout
    perfpar("report", tmp_path, "--bench", "size512", "--output", tmp_path / "report.html")
    assert '<h1 class="bad">1 broke' in (tmp_path / "report.html").read_text()


def test_a_filtered_report_says_so_and_gives_no_all_clear(tmp_path):
    narrow_paired_run(tmp_path, None)
    perfpar("report", tmp_path, "--bench", "torch", "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    headings = re.findall('<h1 class="(.*?)">(.*?)</h1>', page)
    assert [tone for tone, _ in headings] == ["plain", "plain"]
    assert all(said.endswith("among the selected benchmarks") for _, said in headings)
    assert "Filtered by --bench" in page
