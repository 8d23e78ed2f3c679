import json
import os
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.cli.options import checked_options
from perfpar.cli.output import show
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.suite import Request
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import UsageError
from perfpar.report.terminal.verdicts import remarks
from perfpar.runner.checking import CheckSelection
from tests.scratch import perfpar

CASES = """
import os
from dataclasses import replace
from perfpar import define_case

with open("importers", "a") as log:
    print(os.getpid(), file=log)

def of_size(name, size):
    return define_case(name, lambda rng: {"x": rng.normal(size=size)}, lambda x: x + x)

double = of_size("double", 64)
four = [of_size("crash", 1), of_size("after", 64), of_size("hang", 2), of_size("last", 64)]
four[2] = replace(four[2], timeout=0.5)
hangs = [of_size(name, 2) for name in "abcde"]
"""
KERNELS = """
import os, time

def chatty(x):
    print("not JSON")
    os.write(1, b"nor this")
    return 2 * x

def zeros(x):
    return 0 * x

def unstable(x):
    if len(x) < 3:
        os.abort() if len(x) == 1 else time.sleep(600)
    return 2 * x
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.py").write_text(CASES)
    (tmp_path / "my kernels.py").write_text(KERNELS)
    (tmp_path / "raises.py").write_text("\n1 / 0")
    (tmp_path / "mistyped.py").write_text("def f(:")
    (tmp_path / "aborts.py").write_text("import os; os.abort()")
    return tmp_path


@pytest.fixture
def check(folder, capfd):
    """Gives the exit code and standard output. Only the workers are other processes."""

    def run(*arguments):
        code = build_app(("check",))(["check", *arguments], standalone_mode=False)
        return code, capfd.readouterr().out

    return run


def test_a_users_case_is_judged_and_imported_in_the_worker_alone(check, folder):
    code, report = check("cases.py:double", "--impl", "my kernels.py:chatty", "--json")
    (row,) = json.loads(report)["results"]
    assert (code, row["name"], row["status"]) == (0, "cases.double/chatty/float32/cpu", "PASS")
    (importer,) = (folder / "importers").read_text().split()
    assert int(importer) != os.getpid()


def test_each_repeated_case_is_judged_and_only_a_declared_failure_is_let_through(check):
    wrong = "cases.py:four", "--impl", "my kernels.py:zeros", "--case", "after", "--case", "last"
    code, report = check(*wrong, "--known-failure", "last/float32=a=b", "--json")
    known = {row["case"]: row["known_failure"] for row in json.loads(report)["results"]}
    assert (code, known) == (1, {"after": None, "last": "a=b"})
    code, report = check(*wrong, "--known-failure", "last=one", "--known-failure", "after=two")
    assert code == 0
    assert "2 known to fail" in report


def test_a_pattern_that_finds_no_case_is_refused_beside_one_that_does():
    with pytest.raises(UsageError, match="the case 'mian'"):
        CheckSelection(Request("softmax"), cases=["mian", "main"])()


@pytest.mark.slow
def test_a_wrong_kernel_exits_1_and_is_shown_where(folder):
    done = perfpar(folder, "check", "cases.py:double", "--impl", "my kernels.py:zeros")
    assert done.returncode == 1
    assert "FAIL cases.double/zeros/float32/cpu" in done.stdout
    assert "first at [" in done.stdout


@pytest.mark.slow
def test_a_bundled_suite_takes_a_kernel_a_short_precision_and_a_short_option(check):
    kernel = "perfpar.engine.softmax_numpy:softmax"
    chosen = ["--case", "^main$", "--dtype", "fp32", "--epsilon", "auto"]
    code, report = check("softmax", "--impl", kernel, *chosen, "--json")
    (row,) = json.loads(report)["results"]
    assert (code, row["dtype"]) == (1, "float32")
    assert "entropy" in row["message"]  # which only the guard, that this kernel lacks, has moved


@pytest.mark.slow
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_crash_or_hang_costs_only_its_own_case(check, jobs):
    code, report = check(
        "cases.py:four", "--impl", "my kernels.py:unstable", "--jobs", jobs, "--json"
    )
    rows = json.loads(report)["results"]
    assert (code, [row["status"] for row in rows]) == (1, ["ERROR", "PASS", "ERROR", "PASS"])
    assert [row["cause"] for row in rows] == ["crashed", None, "timed_out", None]
    assert "signal 6" in rows[0]["message"]
    assert "timed out" in rows[2]["message"]


@pytest.mark.slow
def test_after_three_hangs_and_nothing_else_the_rest_is_not_tried(check):
    code, report = check(
        "cases.py:hangs", "--impl", "my kernels.py:unstable", "--timeout", "0.1", "--json"
    )
    starts = [row["message"][:9] for row in json.loads(report)["results"]]
    assert (code, starts) == (1, ["timed out"] * 3 + ["not tried"] * 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["softmax", "--impl", "absent.py:f"], "absent.py does not exist"),
        (["softmax", "--impl", "my kernels.py"], "FILE.py:NAME"),
        (["softmax", "--cmd", "./absent"], "not a program"),
        (["softmax", "--cmd", ""], "empty"),
        (["softmax", "--device", "abacus"], "unknown device"),
        (["softmax", "--dtype", "fp16", "--dtype", "fp32"], "one --dtype"),
        (["softmax", "--known-failure", "main"], "RE=REASON"),
        (["softmax", "--known-failure", "(=why"], "not a regular expression"),
        *(
            pytest.param(arguments, words, marks=pytest.mark.slow)
            for arguments, words in [
                (["cases.py:double", "--impl", "my kernels.py:absent"], "cannot find absent"),
                (["raises.py:case"], r"could not be set up: ZeroDivisionError.*raises.py:2"),
                (["mistyped.py:case"], r"SyntaxError.*mistyped.py, line 1\)$"),
                (["aborts.py:case"], "could not be set up: crashed"),
            ]
        ),
    ],
)
def test_bad_usage_is_refused_with_the_cause(check, arguments, words):
    with pytest.raises(UsageError, match=words):
        check(*arguments)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (Request("softmax", dtype="int4"), "float32, float16"),
        (Request("softmax", options={"colour": "red"}), "colour"),
        (Request("softmix"), "unknown suite"),
        (Request("absent.py:double"), "cannot find absent.py"),
        (Request("cases.py:absent"), "cannot find absent in cases.py"),
        (Request("cases.py:of_size"), "neither what define_case returns"),
        (Request("cases.py:double"), "give --impl"),
    ],
)
def test_a_request_that_selects_nothing_is_refused(folder, monkeypatch, asked, words):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(UsageError, match=words):
        CheckSelection(asked)()


@pytest.mark.slow
def test_bad_usage_exits_2(folder):
    done = perfpar(folder, "check", "absent.py:double")
    assert (done.returncode, done.stderr) == (2, "error: cannot find absent.py\n")


@pytest.mark.parametrize(("pairs", "named"), [(["k=1", "k=2"], {}), (["k=2"], {"k": 1})])
def test_an_option_with_two_values_is_refused(pairs, named):
    with pytest.raises(UsageError, match="the option k is given twice, as '1' and '2'"):
        checked_options(pairs, **named)
    assert checked_options(["k=a=b", "k=a=b"], j=1) == {"k": "a=b", "j": "1"}


def test_a_pass_with_a_caveat_shows_it(capsys):
    name = VariantName("own", "norm", "c", "float32", "cpu")
    show(*remarks([(name, Record(Verdict(Status.PASS, caveat))) for caveat in ("", "loose")]))
    assert capsys.readouterr().out.split() == ["PASS", str(name), "loose"]


@pytest.mark.slow
def test_only_skips_exit_2(folder):
    done = perfpar(folder, "check", "softmax", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert "0 PASS" in done.stdout
    assert "no cuda device" in done.stdout


@pytest.mark.slow
def test_help_loads_nothing_heavy():
    script = (
        "import sys, perfpar, perfpar.cli.app as app; app.build_app(); perfpar.assert_parity;"
        "print(sorted({'torch', 'streamlit', 'onnxruntime', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("line", "listed", "left_out"),
    [
        ("check", "--impl --cmd --dtype", "--model --url --epsilon --goldens --shape"),
        ("check softmax", "--epsilon --backend", "--model --weights --goldens --shape"),
        (
            "check --dtype float16 server",
            "--url --weights api_key_env",
            "--epsilon --impl --device",
        ),
        ("check module", "--model inputs", "--cmd --backend --weights"),
        ("check absent.py:case", "--shape strides seed", "--model --backend --url"),
        ("bench decoder", "--model weights --output", "--weights --url"),
    ],
)
def test_help_lists_only_the_options_of_the_suite(line, listed, left_out):
    done = CliRunner().invoke(build_app(("check", "bench")), [*line.split(), "--help"])
    entries = set(re.findall(r"(?m)^  (\S+)", done.output))
    assert set(listed.split()) <= entries
    assert not set(left_out.split()) & entries
