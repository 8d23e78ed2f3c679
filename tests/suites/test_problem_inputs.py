"""What a definition's `random` inputs hold."""

import json

import numpy as np
import pytest
import torch

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.errors import UsageError
from perfpar.runner.registry import find_suite
from scripts.check_problems import outcomes
from tests.suites.test_problems import verdict_on, written

OBLONG, SQUARE = {"m": 24, "n": 64}, {"m": 16, "n": 16}


def write_problem(folder, inputs, reference, shapes=(OBLONG,), **fields):
    """Each tensor is float32 and [m, n], unless its entry says otherwise."""
    usual = {"shape": ["m", "n"], "dtype": "float32"}
    definition = {
        "axes": {"m": {"type": "var"}, "n": {"type": "var"}},
        "inputs": {name: usual | spec for name, spec in inputs.items()},
        "outputs": {"y": usual},
        "reference": f"import torch\ndef run({', '.join(inputs)}):\n    return {reference}",
    }
    written(folder / "definition.json", json.dumps(definition | fields))
    written(folder / "workload.jsonl", "\n".join(json.dumps({"axes": each}) for each in shapes))


def kernel_at(path):
    return find_suite(str(path)).cases_for(Request(str(path)))[0].kernel


def drawn(path, name, shape=OBLONG):
    return kernel_at(path).inputs(np.random.default_rng(0), **shape)[name]


def normal(mean=0.0, deviation=1.0):
    return lambda x: max(abs(x.mean() - mean), abs(x.std() - deviation)) < deviation / 5


def within(low, high):
    slack = (high - low) / 10
    return lambda x: low <= x.min() < low + slack and high - slack < x.max() <= high


def is_binary(x):
    return set(x.flatten().tolist()) == {0, 1}


def is_causal(x):
    return torch.equal(x, torch.full_like(x, torch.finfo(x.dtype).min).triu(1))


def sums_to_1(x):
    return x.min() > 0 and (x.sum(-1) - 1).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("names", "spec", "holds", "domain"),
    [
        ("norm_weight q_norm_weight layernorm2_weight", {}, normal(1, 0.25), None),
        ("norm_bias post_layernorm_bias norm1_bias", {}, normal(0, 0.25), None),
        ("x_mask text_mask aspect_ratio_mask drop_mask attention_mask", {}, is_binary, "fixed"),
        ("pad_mask", {"description": "1.0 for\xa0VALID tokens"}, is_binary, "fixed"),
        ("cos cos_cached rope_cos", {}, lambda x: within(-1, 1)(x) and x.mean() > 0.5, "fixed"),
        ("sin sin_cached rope_sin", {}, within(-1, 1), "fixed"),
        ("rstd std var1 running_variance", {}, lambda x: 0.1 <= x.min() < 0.2, "positive"),
        ("A", {}, within(-1, -0.001), (-1, -0.001)),
        ("A_log", {}, within(-5, -1), (-5, -1)),
        ("g", {}, within(-5, 0), (-5, 0)),
        ("A_cumsum", {}, lambda x: within(-0.1001, 0)(x.diff()), "fixed"),
        ("attn_weights attention_weights routing_weights", {}, sums_to_1, "probability"),
        ("p", {"description": "Output of the softmax"}, sums_to_1, "probability"),
        ("weight weight2 up_proj fc_weights a_weight_matrix", {}, normal(0, 1 / 8), None),
        ("x probs pad_mask causal_mask covar freqs_cos", {}, normal(), None),
        ("weight", {"shape": [2000]}, normal(), None),
        ("x rstd", {"dtype": "float8_e4m3fn"}, lambda x: within(-2, 2)(x.float()), None),
        ("x_mask", {"dtype": "int32"}, within(-1024, 1024), None),
    ],
)
def test_a_name_sets_the_values_and_the_domain(tmp_path, names, spec, holds, domain):
    write_problem(tmp_path, dict.fromkeys(names.split(), spec), "torch.exp(0)")
    for name in names.split():
        assert holds(drawn(tmp_path, name)), name
        assert kernel_at(tmp_path).domains.get(name) == domain


def test_a_sampler_gets_probabilities(tmp_path):
    write_problem(tmp_path, {"probs": {}}, "probs", op_type="Sampling")
    assert sums_to_1(drawn(tmp_path, "probs"))
    assert kernel_at(tmp_path).domains == {"probs": "probability"}


def test_random_samples_are_not_judged_one_by_one(tmp_path):
    write_problem(tmp_path, {"probs": {}}, "torch.multinomial(probs, 1)", op_type="sampling")
    verdict = verdict_on(tmp_path)
    assert verdict.is_unjudged and "draws random samples" in verdict.message
    write_problem(tmp_path, {"probs": {}}, "probs / probs.sum(-1, True)", op_type="sampling")
    assert verdict_on(tmp_path).passed


def test_the_a_of_a_gemm_is_no_decay(tmp_path):
    write_problem(tmp_path, {"A": {}}, "A.expand(1, -1, -1) @ A.T")
    assert normal()(drawn(tmp_path, "A")) and not kernel_at(tmp_path).domains


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "description"),
    [("attention_mask", None), ("causal_mask", None), ("bias", "Causal attention mask")],
)
def test_a_mask_that_is_square_in_every_workload_is_causal(tmp_path, name, description, dtype):
    spec = {"shape": [2, "m", "n"], "dtype": dtype, "description": description}
    write_problem(tmp_path, {name: spec}, name, [SQUARE])
    assert is_causal(drawn(tmp_path, name, SQUARE))
    with pytest.raises(ValueError, match="must be square"):
        drawn(tmp_path, name)


@pytest.mark.parametrize(("description", "holds"), [("Padding", is_binary), ("Causal", is_causal)])
def test_the_description_decides_on_a_mask_that_is_square_at_times(tmp_path, description, holds):
    write_problem(tmp_path, {"attention_mask": {"description": description}}, "0", [SQUARE, OBLONG])
    assert holds(drawn(tmp_path, "attention_mask", SQUARE))
    assert is_binary(drawn(tmp_path, "attention_mask"))


def test_a_causal_mask_outweighs_any_score(tmp_path):
    write_problem(tmp_path, {"x": {}, "causal_mask": {}, "v": {"shape": ["n", 8]}}, "0", [SQUARE])
    assert kernel_at(tmp_path).domains == {"x": (-1e4, 1e4), "causal_mask": "fixed"}


def test_no_row_is_all_masked_unless_rows_have_one_element(tmp_path):
    write_problem(tmp_path, {"x_mask": {}, "drop_mask": {"shape": ["m", 1]}}, "0")
    assert drawn(tmp_path, "x_mask", {"m": 64, "n": 2}).sum(-1).min() == 1
    assert is_binary(drawn(tmp_path, "drop_mask"))


ATTENDS = "(x + causal_mask).softmax(-1)"
ASSUMES_CAUSAL = "x.masked_fill(torch.ones_like(x).triu(1) > 0, -torch.inf).softmax(-1)"


@pytest.mark.parametrize(
    ("name", "reference", "mine", "status"),
    [
        ("x_mask", "x * (x_mask != 0)", "x.clone()", Status.FAIL),
        ("x_mask", "x * x_mask", "torch.where(x_mask > 0, x, 0)", Status.PASS),
        ("causal_mask", ATTENDS, ASSUMES_CAUSAL, Status.PASS),
        ("causal_mask", ATTENDS, "x.softmax(-1)", Status.FAIL),
        ("norm_weight", "x * norm_weight", "x.clone()", Status.FAIL),
        ("norm_bias", "x + norm_bias", "x.clone()", Status.FAIL),
        ("var", "x / var.sqrt()", "x * var.rsqrt()", Status.PASS),
        ("g", "x * g.exp()", "x * g.clamp(-5, 0).exp()", Status.PASS),
    ],
)
def test_a_kernel_may_rely_on_a_name_but_not_ignore_the_input(
    tmp_path, name, reference, mine, status
):
    write_problem(tmp_path, {"x": {}, name: {}}, reference, [SQUARE])
    file = written(tmp_path / "mine.py", f"import torch\ndef run(x, {name}):\n    return {mine}")
    verdict = verdict_on(tmp_path, file)
    assert verdict.status is status, verdict.message


FLOAT4 = "torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])"
UNPACKS = f"{FLOAT4}[torch.stack([(b := w.view(torch.uint8).long()) & 15, b >> 4], -1).flatten(-2)]"


@pytest.mark.parametrize("dtype", ["float4_e2m1", "float4_e2m1fn_x2"])
def test_float4_is_packed_with_the_first_number_in_the_low_bits(tmp_path, dtype):
    write_problem(tmp_path, {"w": {"dtype": dtype}}, UNPACKS)
    packed = drawn(tmp_path, "w")
    assert (packed.dtype, packed.shape) == (torch.float4_e2m1fn_x2, (24, 32))
    unrounded = np.random.default_rng(0).standard_normal((24, 64), np.float32)
    unpacked = kernel_at(tmp_path).reference(w=packed).numpy()
    assert (np.abs(unpacked - unrounded) <= np.where(np.abs(unrounded) < 2, 0.25, 0.5)).all()
    assert "w" not in kernel_at(tmp_path).input_dtypes
    with pytest.raises(ValueError, match="must be even"):
        drawn(tmp_path, "w", {"m": 1, "n": 3})


@pytest.mark.parametrize(
    ("dtype", "holds"),
    [
        ("float8_e4m3fnuz", within(-2, 2)),
        ("float8_e8m0fnu", lambda x: x.unique().tolist() == [0.125, 0.25, 0.5, 1, 2]),
    ],
)
def test_float8_keeps_its_type_and_sets_no_precision(tmp_path, dtype, holds):
    write_problem(tmp_path, {"w": {"dtype": dtype}}, "w.float()")
    [case] = find_suite(str(tmp_path)).cases_for(Request(str(tmp_path)))
    tensor = drawn(tmp_path, "w")
    assert tensor.dtype == getattr(torch, dtype) and holds(tensor.float())
    assert (case.kernel.input_dtypes["w"], list(case.dtypes)) == (dtype, ["float32"])


@pytest.mark.parametrize(
    ("dtype", "widened"),
    [("float4_e2m1", UNPACKS), ("float8_e4m3fnuz", "w.float()"), ("float8_e8m0fnu", "w.float()")],
    ids=["e2m1", "e4m3fnuz", "e8m0"],
)
def test_a_problem_with_a_narrow_input_is_judged(tmp_path, dtype, widened):
    write_problem(tmp_path, {"x": {}, "w": {"dtype": dtype}}, f"x * {widened}")
    assert [verdict.status for verdict in outcomes(tmp_path)] == [Status.PASS, Status.FAIL]


@pytest.mark.parametrize("dtype", ["float6", "complex64", "float8_e5m2fnuz"])
def test_an_unknown_type_is_named(tmp_path, dtype):
    write_problem(tmp_path, {"w": {"dtype": dtype}}, "w")
    with pytest.raises(UsageError, match=f"has no type '{dtype}'"):
        kernel_at(tmp_path)
