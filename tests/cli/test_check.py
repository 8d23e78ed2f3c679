import subprocess
import sys

import pytest

from perfpar.cli.verdicts import print_remarks
from perfpar.naming import VariantName
from perfpar.parity import Status, Verdict
from perfpar.records import Record
from tests.scratch import perfpar, perfpar_json

KERNELS = """
import os, time
from perfpar.engine.softmax_numpy import softmax

def chatty(logits, **settings):
    print("not JSON")
    return softmax(logits, **settings)

def zeros(logits, **settings):
    out, entropy = softmax(logits, **settings)
    return 0 * out, entropy

def unstable(logits, **settings):
    if logits.dtype == "float32":
        os.abort() if logits.shape[1] == 1 else time.sleep(600)
    return softmax(logits, **settings)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my kernels.py").write_text(KERNELS)
    return tmp_path


def check(folder, name, *more):
    impl = f"my kernels.py:{name}"
    return perfpar_json(folder, "check", "softmax", "--impl", impl, "--case", "^main$", *more)


def test_what_a_kernel_prints_stays_out_of_the_report(folder):
    code, document = check(folder, "chatty", "--dtype", "fp32")
    assert (code, [row["status"] for row in document["results"]]) == (0, ["PASS"])


def test_a_wrong_kernel_exits_1_and_is_shown_where(folder):
    done = perfpar(folder, "check", "softmax", "--impl", "my kernels.py:zeros", "--case", "main")
    assert done.returncode == 1
    assert "FAIL softmax.main/zeros/float32/cpu" in done.stdout
    assert "first at [" in done.stdout


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_crash_or_hang_costs_only_its_own_case(folder, jobs):
    chosen = ["--case", "^(main|probs_plain)$", "--timeout", "6", "--jobs", jobs]
    code, document = check(folder, "unstable", *chosen)
    rows = document["results"]
    assert (code, [row["status"] for row in rows]) == (1, ["ERROR", "PASS", "ERROR", "PASS"])
    assert "signal 6" in rows[0]["message"]
    assert "timed out" in rows[2]["message"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--impl", "absent.py:f"], "absent.py does not exist"),
        (["--impl", "my kernels.py"], "FILE.py:NAME"),
        (["--impl", "my kernels.py:absent"], "cannot find absent"),
        (["--dtype", "int4"], "float32, float16"),
        (["--device", "abacus"], "unknown device"),
        (["--option", "colour=red"], "colour"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(folder, arguments, words):
    done = perfpar(folder, "check", "softmax", *arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_pass_with_a_caveat_shows_it(capsys):
    name = VariantName("own", "norm", "c", "float32", "cpu")
    print_remarks([(name, Record(Verdict(Status.PASS, caveat))) for caveat in ("", "loose")])
    assert capsys.readouterr().out.split() == ["PASS", str(name), "loose"]


def test_only_skips_exit_2(folder):
    done = perfpar(folder, "check", "softmax", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert "0 PASS" in done.stdout
    assert "no cuda device" in done.stdout


def test_help_loads_nothing_heavy():
    script = (
        "import sys, perfpar, perfpar.cli.main as main; main.build_app(); perfpar.assert_parity;"
        "print(sorted({'torch', 'streamlit', 'onnxruntime', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
