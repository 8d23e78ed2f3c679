import json
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.special import log_softmax, softmax

from perfpar.cli.main import main

WANT = np.random.default_rng(0).normal(size=(4, 5000))
RIGHT = WANT.astype(np.float32)


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    """Saves arrays as .npy and dicts as .npz, runs the command, and gives its code and output."""

    def saved(number, argument):
        if isinstance(argument, dict):
            np.savez(f"{number}.npz", **argument)
            return f"{number}.npz"
        if isinstance(argument, np.ndarray):
            np.save(f"{number}.npy", argument)
            return f"{number}.npy"
        return argument

    def run(*arguments):
        words = [saved(number, argument) for number, argument in enumerate(arguments)]
        monkeypatch.setattr(sys, "argv", ["perfpar", "diff", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)  # which `main` replaces
    return run


def test_rounding_passes_and_one_wrong_element_is_found(diff):
    assert diff(WANT, RIGHT)[0] == 0
    wrong = RIGHT.copy()
    wrong[2, 77] += 0.01
    code, output = diff(WANT, wrong)
    assert code == 1
    assert "first at [2, 77]" in output


def test_each_kind_has_its_own_rule(diff):
    probs = softmax(3 * WANT, axis=1)
    assert diff(probs, probs.astype(np.float32), "--as", "probs")[0] == 0
    assert diff(probs, np.where(probs < 1e-9, 0, probs).astype(np.float32), "--as", "probs")[0] == 1
    assert "KL" in diff(WANT, RIGHT, "--as", "logits")[1]
    ids = np.array([5, 100_000, 7])
    assert diff(ids, ids.astype(np.int32), "--as", "ids")[0] == 0
    assert diff(ids, ids + np.array([0, 1, 0]), "--as", "ids")[0] == 1


def test_a_baseline_sets_the_tolerance(diff):
    off = (WANT * (1 + 3e-6)).astype(np.float32)
    assert diff(WANT, off)[0] == 0
    assert diff(WANT, off, "--baseline", RIGHT)[0] == 1


def test_widened_outputs_need_their_precision_declared(diff):
    widened = WANT.astype(np.float16).astype(np.float32)
    assert diff(WANT, widened)[0] == 1
    assert diff(WANT, widened, "--precision", "fp16")[0] == 0


def test_tensors_are_matched_by_name_across_formats(diff):
    safetensors.numpy.save_file({"b": -RIGHT, "a": RIGHT, "spare": RIGHT}, "got.safetensors")
    code, output = diff({"a": WANT, "b": -WANT}, "got.safetensors")
    assert code == 0
    assert "not judged: spare" in output
    code, output = diff({"a": WANT, "c": WANT}, "got.safetensors", "--json")
    results = [(row["name"], row["status"]) for row in json.loads(output)["results"]]
    assert (code, results) == (1, [("a", "PASS"), ("c", "FAIL")])


def test_lone_tensors_pair_up_unless_both_have_names(diff):
    assert diff({"a": WANT}, RIGHT)[0] == 0
    assert diff({"a": WANT}, {"b": RIGHT})[0] == 1


def test_raw_dumps(diff):
    WANT.astype(ml_dtypes.bfloat16).tofile("got.bin")
    RIGHT.tofile("want.bin")
    assert diff(WANT, "got.bin", "--dtype", "bf16", "--shape", "4,5000")[0] == 0
    assert diff(WANT, "got.bin", "--dtype", "float16", "--shape", "4x5000")[0] == 1
    both = ["want.bin", "got.bin", "--want-dtype", "f32", "--dtype", "bfloat16"]
    assert diff(*both, "--shape", "(-1, 5000)")[0] == 0
    code, output = diff(*both, "--shape", "5,5000")
    assert code == 2
    assert "want.bin cannot be read: it is cut off" in output


def test_json_is_strict_when_the_output_is_nan(diff):
    code, output = diff(WANT, RIGHT * np.nan, "--json")
    assert code == 1
    assert json.loads(output, parse_constant=pytest.fail)["status"] == "FAIL"


def test_a_tensors_name_stays_text(diff):
    output = diff({"[red]\x1b[2J": WANT}, {"[red]\x1b[2J": -WANT})[1]
    assert r"[red]\x1b[2J" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ((WANT, "absent.npy"), "absent.npy cannot be read"),
        ((WANT, "."), "not a regular file"),
        ((WANT, np.zeros((0, 3))), "1.npy is empty"),
        (({}, {}), "0.npz is empty"),
        ((WANT * np.nan, WANT * np.nan), "nothing to compare"),
        ((WANT, {"a": WANT, "b": WANT}), "only one names its tensors"),
        ((WANT * 1j, WANT * 1j), "holds complex128"),
        ((WANT, RIGHT, "--baseline", RIGHT[:2]), "the baseline 3.npy has the shape"),
        ((WANT, RIGHT, "--dtype", "quad"), "'quad' is not one of"),
        ((WANT, RIGHT, "--shape", "-1,-1"), "--shape takes"),
        ((WANT, RIGHT, "--precision", ""), "--precision is one of float64"),
        ((WANT, RIGHT, "--precision", "int8"), "--precision is one of float64"),
    ],
)
def test_a_job_that_cannot_be_done_is_exit_2(diff, arguments, says):
    code, output = diff(*arguments)
    assert code == 2
    assert says in output


@pytest.mark.slow
def test_no_extra_is_needed(tmp_path):
    narrow = {"a": RIGHT.astype(ml_dtypes.bfloat16), "b": RIGHT.astype(ml_dtypes.float8_e5m2)}
    safetensors.numpy.save_file(narrow, tmp_path / "a.safetensors")
    without_extras = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'torch']));"
        "from perfpar.cli.main import main; main()"
    )
    files = ["a.safetensors", "a.safetensors", "--baseline", "a.safetensors"]
    command = [sys.executable, "-c", without_extras, "diff", *files]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((WANT, RIGHT, "--baseline", np.full(WANT.shape, "a")), "holds text"),
        ((WANT, RIGHT, "--baseline", RIGHT * np.nan), "holds NaN or infinity"),
        ((WANT, RIGHT, "--as", "probs"), "--as logits"),
        (
            (WANT, WANT.astype(ml_dtypes.float8_e4m3fn), "--dtype", "f8_e4m3"),
            "give --baseline",
        ),
    ],
)
def test_what_cannot_be_judged_is_explained(diff, arguments, words):
    code, output = diff(*arguments)
    assert code == 2
    assert words in output


def test_an_output_that_is_its_own_baseline_is_warned_of(diff):
    assert "its own baseline" in diff(WANT, RIGHT, "--baseline", "1.npy")[1]


def test_a_baseline_of_another_type_is_warned_of(diff):
    assert "baseline is float16" in diff(WANT, RIGHT, "--baseline", RIGHT.astype("f2"))[1]
    assert "warning" not in diff(WANT, RIGHT, "--baseline", RIGHT)[1]


def test_only_a_near_miss_points_to_the_baseline(diff):
    assert "--baseline" in diff(WANT, RIGHT * np.float32(1.0001))[1]
    assert "--baseline" not in diff(WANT, RIGHT * 2)[1]


LOGITS = 3 * WANT + 7
LOGPROBS = log_softmax(LOGITS, axis=1).astype(np.float32)
IDS = np.argsort(-LOGITS, axis=1)[:, :6]
TOP = np.take_along_axis(LOGPROBS, IDS, 1)


def test_logits_that_differ_by_a_constant_in_each_row_are_told_from_wrong_ones(diff):
    code, output = diff(LOGITS, LOGPROBS, "--as", "logits")
    assert code == 1
    assert "only by a constant in each row" in output
    assert "--as logprobs" in output
    assert "constant" not in diff(LOGITS, LOGPROBS * np.float32(1.01), "--as", "logits")[1]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ((LOGITS, LOGPROBS), 0),
        ((LOGITS - 200, LOGPROBS), 0),
        ((LOGPROBS, LOGPROBS.astype(ml_dtypes.bfloat16)), 0),
        ((LOGITS, LOGPROBS, "--baseline", LOGITS.astype(np.float32)), 0),
        ((LOGITS, LOGITS), 1),
        ((LOGITS, LOGPROBS + np.float32(0.01)), 1),
        ((LOGITS, LOGPROBS[::-1]), 1),
        ((LOGITS, TOP), 0),
        ((TOP, TOP), 0),
        ((TOP, TOP[:, :2]), 0),
        ((LOGITS, log_softmax(TOP, axis=1)), 1),
        ((TOP, log_softmax(TOP, axis=1)), 1),
        ((LOGITS, TOP[:, 1:]), 1),
        ((LOGITS, TOP[:2]), 1),
        ((LOGITS, TOP * np.nan), 1),
        ((LOGITS, {"logprobs": TOP, "ids": IDS}), 0),
        ((LOGITS, {"values": TOP[:, ::-1], "indices": IDS[:, ::-1]}), 0),
        ((LOGITS, {"logprobs": TOP, "ids": IDS[:, ::-1]}), 1),
        ((LOGITS, {"logprobs": TOP[:, 1:], "ids": IDS[:, 1:]}), 1),
        ((LOGITS, {"logprobs": TOP, "ids": IDS - 5000}), 1),
        (({"a": TOP, "b": IDS}, {"logprobs": TOP, "ids": IDS}), 0),
        (({"a": TOP, "b": IDS}, {"logprobs": TOP, "ids": IDS + 1}), 1),
        (({"a": TOP, "b": IDS}, LOGPROBS), 0),
        ((LOGITS, np.where(TOP[:, -1:] <= LOGPROBS, LOGPROBS, -np.inf)), 1),
        ((LOGITS, np.where(TOP[:, -1:] <= LOGPROBS, LOGPROBS, -np.inf), "--top-k", "6"), 0),
        ((LOGITS, np.roll(LOGPROBS, 1, axis=1), "--top-k", "6"), 1),
        ((np.array([3.0, 1, 3]), {"v": np.float32([-0.75862368]), "i": np.array([0])}), 0),
        ((np.array([3.0, 1, 3]), {"v": np.float32([-0.75862368]), "i": np.array([2])}), 0),
        ((np.array([3.0, 1, 3]), {"v": np.float32([-0.75862368] * 2), "i": np.array([2, 2])}), 1),
    ],
)
def test_log_probabilities_whole_and_the_top_of_them(diff, arguments, code):
    assert diff(*arguments, "--as", "logprobs")[0] == code


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".tsv", ".dat", ""])
@pytest.mark.parametrize("flags", [[], ["--dtype", "f32", "--shape=-1"]])
def test_text_is_never_read_as_a_raw_dump(diff, suffix, flags):
    Path(f"a{suffix}").write_text("1.0 2.0 3.0 4.0\n")
    Path(f"b{suffix}").write_text("9.0 7.0 5.0 0.0\n")
    code, output = diff(f"a{suffix}", f"b{suffix}", *flags)
    assert code == 1
    assert "got 9.0" in output
    assert diff(f"a{suffix}", f"a{suffix}", *flags)[0] == 0


@pytest.mark.parametrize(
    ("form", "seen"), [("%.18e", 1e-3), ("%g", 1e-3), ("%f", 1e-3), ("%.3e", 3e-3), ("%.2f", 0.02)]
)
@pytest.mark.parametrize(("name", "delimiter"), [("a.txt", " "), ("a.csv", ","), ("a.tsv", "\t")])
def test_the_printed_digits_are_allowed_for_and_no_more(diff, form, seen, name, delimiter):
    want = WANT[:, :60].reshape(2, 2, 60)
    rows = want.reshape(4, 60).astype(np.float32)
    np.savetxt(name, rows, form, delimiter, header="from layer 3, in float32")
    assert diff(want, name)[0] == diff(name, want.astype(np.float32))[0] == 0
    rows[2, 7] += seen
    np.savetxt(name, rows, form, delimiter)
    code, output = diff(want, name)
    assert code == 1
    assert "first at [1, 0, 7]" in output


def test_the_heading_that_pandas_adds_is_no_row(diff):
    want = WANT[:, :4]
    pd.DataFrame(want.astype(np.float32)).to_csv("got.csv", index=False)
    assert Path("got.csv").read_text().startswith("0,1,2,3\n")
    assert diff(want, "got.csv")[0] == diff("got.csv", want.astype(np.float32))[0] == 0
    assert diff(want.reshape(2, 2, 4), "got.csv")[0] == 0
    assert "first at [0, 0]" in diff(-want, "got.csv")[1]
    assert diff(want[1:], "got.csv")[0] == 1
    code, output = diff(want, "got.csv", "--shape", "4,4")
    assert (code, "header=False" in output) == (2, True)


def test_a_line_that_only_looks_like_that_heading_is_never_dropped(diff):
    Path("rows.csv").write_text("0,1\n0.5,0.5\n")
    assert diff(np.array([[0, 1], [0.5, 0.5]]), "rows.csv")[0] == 0
    Path("ids.txt").write_text("0\n17\n23\n")  # an id too many, or a heading
    code, output = diff(np.array([17, 23]), "ids.txt", "--as", "ids")
    assert (code, "header=False" in output) == (2, True)


def test_printed_ids_and_log_probabilities(diff):
    np.savetxt("ids.txt", IDS)
    assert [diff(ids, "ids.txt", "--as", "ids")[0] for ids in (IDS, IDS + 1)] == [0, 1]
    np.savetxt("top.txt", TOP, "%.3f")
    assert [diff(x, "top.txt", "--as", "logprobs")[0] for x in (LOGITS, LOGITS * 1.01)] == [0, 1]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff1.5,-2.25\r\n3,inf\r\n\r\n".encode(),
        b"1.5\t-2.25\n3\tInf\n",
        b"1,5;-2,25\n3;inf",
        b'"1.5","-2.25"\n"3","inf"\n',
        b"1.5, -2.25, \n3, inf, \n",
        b"1.5\n-2.25\n3\ninf\n",
    ],
)
def test_text_as_people_save_it(diff, content):
    Path("got.csv").write_bytes(content)
    assert diff(np.array([[1.5, -2.25], [3, np.inf]]), "got.csv")[0] == 0


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("a.csv", b"x,y\n1,2\n", "not a number"),
        ("a.csv", b"1,,2\n", "not a number"),
        ("a.csv", b"#DIV/0!,2\n", "not a number"),
        ("a.txt", b"1 2 3\n4 5", "cut off"),
        ("a.txt", b"# nothing\n", "no numbers"),
        ("a.txt", b"1" * 9999, "too long"),
        ("a.txt", RIGHT.tobytes(), "not text"),
        ("a.txt", b"0.000 0.000\n", "too few digits"),
        ("a.json", b"[1.0, 2]", "another kind"),
        ("a.pt", bytes(8), "another kind"),
        ("a.bin", b"PK\x03\x04" + bytes(4), "another kind"),
        ("a.out", b"tensor([0.0001, 0.0002], device='cuda')\n", "another kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_that_gives_no_verdict_and_files_of_other_kinds(diff, name, content, says):
    Path(name).write_bytes(content)
    code, output = diff(np.array([1e-4, 2e-4]), name, "--dtype", "f32", "--shape=-1")
    assert code == 2
    assert says in output


def test_the_tolerance_is_one_operations_and_a_failure_names_the_depth_for_all_tensors(diff):
    want, got = {"a": WANT, "b": WANT}, {"a": RIGHT * 1.03, "b": RIGHT * 1.05}
    code, output = diff(want, got, "--precision", "bf16")
    (depth,) = set(re.findall(r"--depth (\d+)", output))
    assert code == 1
    assert diff(want, got, "--precision", "bf16", "--depth", depth)[0] == 0
    assert diff(want, got, "--precision", "bf16", "--depth", str(int(depth) - 1))[0] == 1


def test_what_could_not_fail_is_refused(diff):
    wrong = RIGHT * np.float32(1.0005)
    assert diff(WANT, wrong, "--baseline", "1.npy")[0] == 2
    assert diff(WANT, wrong, "--baseline", WANT.astype(np.float16))[0] == 2
    assert diff(WANT, wrong, "--baseline", RIGHT, "--depth", "3")[0] == 2
    assert diff(WANT[:0], RIGHT[:0])[0] == 2
