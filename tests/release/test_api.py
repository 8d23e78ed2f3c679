"""The release's public names, and the import paths that its docs show."""

import inspect
import runpy
import shutil
from operator import attrgetter
from xml.etree import ElementTree

import numpy as np
import pytest

import perfpar
from tests.release.using import PROJECT
from tests.scratch import run_module

# `...` stands for a default that has no spelling.
SIGNATURES = {
    "Command": "suite, line, timeout=None",
    "Implementation": "name, target, dtypes=None, devices=('cpu',), requires=(), cases='',"
    " profile='smoke', known_failures=...",
    "assert_parity": "got, want, *, kind='tensor', baseline=None, dtype=None",
    "bind": "namespace, cases, implementations, *, model=None, **options",
    "checkout": "",
    "define_case": "name, inputs, reference, *, kind='tensor', dtypes=('float32',), baseline=None,"
    " profile='smoke', version='1'",
    "pytest_cases": "cases, implementations, *, profile='default', model=None, **options",
    "history.load": "*paths",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_only_gains_optional_arguments(name):
    released = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    today = inspect.signature(attrgetter(name)(perfpar)).parameters
    for place, old in enumerate(released.values()):
        new = today[old.name]
        if old.kind is old.KEYWORD_ONLY:
            assert new.kind in (old.KEYWORD_ONLY, old.POSITIONAL_OR_KEYWORD)
        else:
            assert new.kind is old.kind
        if old.kind is old.POSITIONAL_OR_KEYWORD:
            assert list(today).index(old.name) == place
        if old.default is ...:
            assert new.default is not new.empty
        elif old.default is not old.empty:
            assert new.default == old.default
    assert all(new.default is not new.empty for new in today.values() if new.name not in released)
    assert name in perfpar.__all__ or "." in name


@pytest.mark.parametrize("kind", ["tensor", "probs", "logits"])
def test_assert_parity_judges_real_numbers(kind):
    want = np.random.default_rng(0).dirichlet(np.ones(32), 4)
    half = want.astype(np.float16)
    perfpar.assert_parity(got=want.astype(np.float32), want=want, kind=kind)
    perfpar.assert_parity(half.tolist(), want, kind=kind, dtype="float16")
    perfpar.assert_parity(half.astype(np.float32), want, kind=kind, baseline=half.astype("f4"))
    with pytest.raises(AssertionError, match="FAIL"):
        perfpar.assert_parity(half.astype(np.float32), want, kind=kind)


def test_assert_parity_judges_ids_and_several_outputs():
    perfpar.assert_parity([1, 2], [1, 2], kind="ids")
    with pytest.raises(AssertionError, match="FAIL"):
        perfpar.assert_parity([1, 3], [1, 2], kind="ids")
    ones = np.ones(3, np.float32)
    with pytest.raises(AssertionError, match="second"):
        perfpar.assert_parity({"first": ones, "second": -ones}, {"first": ones, "second": ones})


def test_checkout_is_the_current_folder_outside_asv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert perfpar.checkout() == tmp_path.resolve()


@pytest.mark.slow
def test_the_projects_own_tests_end_as_their_names_say(tmp_path):
    folder = shutil.copytree(PROJECT, tmp_path / "project")
    done = run_module("pytest", folder, "checks.py", "--junitxml=report.xml")
    endings = {}
    for test in ElementTree.parse(folder / "report.xml").iter("testcase"):
        problem = test.find("*")
        ending = "passed" if problem is None else problem.get("type", problem.tag)
        endings.setdefault(test.get("name").partition("[")[0], []).append(ending)
    assert endings == {
        "test_every_argument_passes": ["passed"] * 2,
        "test_hooks_pass": ["passed"],
        "test_wrong_code_fails": ["failure"],
        "test_a_known_failure_is_expected": ["pytest.xfail"],
        "test_a_missing_library_skips": ["pytest.skip"],
        "test_an_option_passes": ["passed"],
        "test_without_the_option_fails": ["failure"],
        "test_python_sampler_passes": ["passed"],
        "test_python_tokenizer_passes": ["passed"],
        "test_served_softmax_passes": ["passed"] * 4,
        "test_served_sampler_passes": ["passed"],
        "test_served_tokenizer_passes": ["passed"],
        "test_served_decoder_passes": ["passed"],
        "test_status_1_fails": ["failure"],
        "test_status_2_skips": ["pytest.skip"],
    }, done.stdout
    assert "out of memory" in done.stdout


@pytest.mark.slow
def test_the_documented_samplers_work():
    from perfpar.engine.sampling import sample, softmax
    from perfpar.engine.softmax_numpy import softmax as numpy_softmax

    logits = np.random.default_rng(0).normal(size=(1, 1, 8)).astype(np.float32)
    zero, one = np.zeros(1, np.int64), np.ones(1, np.float32)
    settings = {"vocab_size": 8, "bias": None, "temperature": one, "normalize": True}
    slots = {"end_ids": zero, "beam_widths": zero + 1, "batch_slots": zero}
    arguments = {**settings, **slots, "finished": np.zeros((1, 1), bool)}
    want = runpy.run_path(PROJECT / "kernels.py")["softmax"](logits, **arguments)
    for kernel in softmax, numpy_softmax:
        perfpar.assert_parity(kernel(logits, **arguments), want)
    filters = {"top_k": zero + 1, "top_p": one, "min_p": 0 * one}
    assert sample(logits[0], temperature=one, seeds=zero.astype("u8"), **filters) == logits.argmax()


@pytest.mark.slow
def test_the_documented_tokenizers_work(tmp_path):
    from tokenizers import ByteLevelBPETokenizer

    from perfpar.engine import byte_bpe_numba
    from perfpar.engine.tokenizer import load

    text, file = "the theme of thé", str(tmp_path / "tokenizer.json")
    original = ByteLevelBPETokenizer()
    original.train_from_iterator([text] * 2, show_progress=False)
    original.save(file)
    for tokenizer in load(file), byte_bpe_numba.load(file):
        assert list(tokenizer.encode(text)) == original.encode(text).ids
        assert tokenizer.decode(original.encode(text).ids) == text


@pytest.mark.slow
def test_the_documented_decoders_work(tmp_path):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from perfpar.engine.llama_onnx import load as load_onnx
    from perfpar.engine.llama_torch import load as load_torch
    from perfpar.peers.decoder import load as load_peer

    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 32}
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes))
    model.save_pretrained(tmp_path)
    want = model(torch.tensor([[3, 5]])).logits[0].detach()
    for load in load_onnx, load_torch, load_peer:
        decoder = load(str(tmp_path), dtype="float32", device="cpu")
        perfpar.assert_parity(decoder.forward([3, 5], 0), want, kind="logits")
