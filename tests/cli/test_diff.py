import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax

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
        ((WANT, RIGHT, "--precision", "int8"), "floating-point"),
    ],
)
def test_a_job_that_cannot_be_done_is_exit_2(diff, arguments, says):
    code, output = diff(*arguments)
    assert code == 2
    assert says in output


def test_no_extra_is_needed(tmp_path):
    safetensors.numpy.save_file({"a": RIGHT}, tmp_path / "a.safetensors")
    without_extras = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'safetensors', 'torch']));"
        "from perfpar.cli.main import main; main()"
    )
    command = [sys.executable, "-c", without_extras, "diff", "a.safetensors", "a.safetensors"]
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
