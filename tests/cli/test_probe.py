import json
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.errors import Skip, UsageError
from perfpar.runner import probing
from tests.scratch import perfpar_json
from tests.suites.decoder import faults
from tests.suites.decoder.checking import altered_small_model
from tests.suites.decoder.decoders import Float64Decoder


@pytest.fixture(autouse=True)
def worker_in_this_process(monkeypatch):
    """Each new process would spend seconds on importing torch."""
    worker = SimpleNamespace(run_on_variants=lambda job, _, progress: job([], progress))
    monkeypatch.setattr(probing, "VariantWorker", lambda: nullcontext(worker))


def probe(*arguments):
    return CliRunner().invoke(build_app(("probe",)), ["probe", *map(str, arguments)])


def test_each_token_is_shown_with_its_raw_piece_and_its_logits(tmp_path):
    model = altered_small_model(tmp_path)
    tokenizer = Tokenizer(models.WordLevel({"Hello": 5, "Ġworld": 9, "\x1b[2J": 0}, "\x1b[2J"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(model / "tokenizer.json"))
    want = Float64Decoder(str(model)).forward(np.array([5, 9]), 0)

    shown = probe(model, "--prompt", "Hello world?")
    assert shown.exit_code == 0
    assert 'position 1: id 9, piece "Ġworld"\n  272 logits, 0 NaN, 0 inf, min ' in shown.stdout
    assert "\x1b" not in shown.stdout
    rows = json.loads(probe(model, "--prompt", "Hello world", "--json").stdout)["positions"]
    np.testing.assert_allclose([row["first"] for row in rows], want[:, :20], atol=1e-4)
    np.testing.assert_allclose([row["min"] for row in rows], want.min(axis=1), atol=1e-4)
    np.testing.assert_allclose([row["max"] for row in rows], want.max(axis=1), atol=1e-4)


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        ("torch", "float32"),
        ("torch", "int4"),
        ("onnxruntime", "fp16"),
        ("onnxruntime", "int4"),
        ("transformers", "bfloat16"),
    ],
)
def test_a_nan_is_traced_to_its_layer(tmp_path, backend, dtype):
    model = altered_small_model(
        tmp_path, lambda w: w["model.layers.7.mlp.up_proj.weight"].put(0, np.nan)
    )
    result = probe(model, "--backend", backend, "--dtype", dtype)
    assert result.exit_code == 1
    assert "272 NaN" in result.stdout
    assert "first layer to diverge: layer 7:" in result.stdout


@pytest.mark.parametrize(
    ("weight", "row", "position", "layer"),
    [
        ("model.embed_tokens.weight", ord("l"), 2, "the embedding"),
        ("lm_head.weight", 3, 0, "the final norm and head"),
    ],
)
def test_an_infinity_outside_the_layers(tmp_path, weight, row, position, layer):
    result = probe(altered_small_model(tmp_path, lambda w: w[weight][row].put(0, np.inf)), "--json")
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert result.exit_code == 1
    assert report["first_bad_layer"] == layer
    assert [bool(p["nan"] or p["inf"]) for p in report["positions"]].index(True) == position


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflow_in_a_users_decoder():
    result = probe("small-growing", "--impl", f"{faults.__file__}:Float16Stream")
    assert result.exit_code == 1
    assert "first layer to diverge: layer 4:" in result.stdout
    assert probe("small-growing", "--dtype", "float16").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--prompt", ""], "no tokens"),
        (["--prompt", "x" * 3000], "the model takes 2,048"),
        (["--prompt", "\udcff"], "UTF-8"),
        (["--dtype", "int3"], "--dtype"),
        (["--dtype", "int4", "--backend", "transformers"], "does not run in int4"),
        (["--impl", "missing.py:load"], "cannot find missing.py"),
    ],
)
def test_bad_usage_is_refused(arguments, complaint):
    error = probe("small", *arguments).exception
    assert isinstance(error, UsageError | Skip)
    assert complaint in str(error)


BROKEN = """
import numpy as np

class Empty:
    def __init__(self, model): ...
    def forward(self, ids, position): return np.zeros((1, 0))

class Untraceable(Empty):
    def forward(self, ids, position): return np.full((1, 9), np.nan)
    def forward_layers(self, ids, position): raise RuntimeError("not written yet")
"""


@pytest.mark.parametrize(
    ("name", "says", "positions"),
    [("Empty", "position 0 has no logits", 0), ("Untraceable", "not written yet", 5)],
)
def test_a_broken_decoder_still_gets_its_report(tmp_path, name, says, positions):
    (tmp_path / "broken.py").write_text(BROKEN)
    result = probe("small", "--impl", f"{tmp_path / 'broken.py'}:{name}", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["finite"], len(report["positions"])) == (1, False, positions)
    assert says in report["message"]


def test_a_model_under_the_home_folder(tmp_path, monkeypatch):
    altered_small_model(tmp_path / "mine")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert probe("~/mine").exit_code == 0


NOISY_DECODER = """
import ctypes
import numpy as np

class load:
    def __init__(self, model):
        ctypes.CDLL(None).printf(b"loading")

    def forward(self, ids, position):
        print("feeding")
        return np.zeros((len(ids), 272), "f4")
"""


@pytest.mark.slow
def test_what_native_code_prints_stays_out_of_the_report(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_DECODER)
    code, document = perfpar_json(tmp_path, "probe", "small", "--impl", "noisy.py:load")
    assert (code, document["finite"]) == (0, True)


@pytest.mark.slow
def test_a_decoder_that_crashes_still_gets_its_report(tmp_path):
    crashing = NOISY_DECODER.replace('print("feeding")', "ctypes.CDLL(None).abort()")
    (tmp_path / "crashing.py").write_text(crashing)
    code, document = perfpar_json(tmp_path, "probe", "small", "--impl", "crashing.py:load")
    assert (code, document["finite"]) == (1, False)
    assert "crashed" in document["message"]
