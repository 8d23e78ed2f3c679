import re

import numpy as np
import pytest

from perfpar.core.verdict import Status
from perfpar.suites.decoder.implementations import KERNELS
from perfpar.suites.decoder.kernels import kernel_cases
from tests.judging import judge_all

pytestmark = pytest.mark.slow

MATMUL, ATTENTION = kernel_cases()


def whole_tiles(size):
    return size - size % 32 or size


def matmul(fault=None):
    def bind(nibbles, scales, zero_points, inputs):
        outputs, groups, half = nibbles.shape
        pairs = [nibbles & 15, nibbles >> 4]
        levels = np.stack(pairs[::-1] if fault == "nibbles swapped" else pairs, axis=3)
        levels = levels.reshape(outputs, groups, -1).astype(np.float32)
        if fault == "zero points ignored":
            zero_points[:] = 8
        if fault == "zero points in pairs" and groups % 2:
            zero_points[:, -1] = 8
        if fault == "one group size" and half == 64:
            levels[..., 64:] = levels[..., :64]
        if fault == "last group dropped" and inputs % (2 * half):
            scales[:, -1] = 0
        if fault == "scales in float16":
            scales = scales.astype(np.float16)
        weights = ((levels - zero_points[..., None]) * scales[..., None]).reshape(outputs, -1)

        def multiply(x):
            product = x @ weights[:, :inputs].T
            if fault == "one row" and len(x) == 1 and outputs % 4:
                product[:, -1] = 0
            if fault == "many rows" and len(x) > 32:
                product[32:] = product[: len(x) - 32]
            if fault == "partial tile of rows unwritten":
                product[whole_tiles(len(x)) :] = 0
            return product

        return multiply

    return bind


def attention(fault=None):
    def attend(q, k, v, mask):
        k, v = (np.repeat(x, len(q) // len(x), axis=0) for x in (k, v))
        head = whole_tiles(q.shape[2]) if fault == "tail of a head dropped" else None
        scores = np.einsum("hqd,hkd->hqk", q[..., :head], k[..., :head]) / q.shape[2] ** 0.5
        if fault == "partial tile of keys dropped":
            mask = mask & (np.arange(k.shape[1]) < whole_tiles(k.shape[1]))
        if fault == "top-left":
            mask = np.tri(*mask.shape, dtype=bool)
        scores = np.where(mask, scores, -1e30 if fault == "uniform" else -np.inf)
        weights = np.exp(scores - (0 if fault == "overflow" else scores.max(2, keepdims=True)))
        mixed = weights / weights.sum(2, keepdims=True) @ v
        if fault == "partial tile of queries unwritten":
            mixed[:, whole_tiles(q.shape[1]) :] = 0
        return mixed if fault in ("nan", "uniform") else np.where(mask.any(1)[:, None], mixed, 0)

    return attend


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.target)
def test_the_bundled_kernels_pass(kernel):
    verdicts = judge_all(kernel_cases(), kernel)
    assert verdicts
    assert {name: v.message for name, v in verdicts.items() if not v.passed} == {}


def test_plain_kernels_pass():
    assert judge_all([MATMUL], matmul(), "int4")["int4_matmul/int4"].passed
    assert judge_all([ATTENTION], attention())["attention/float32"].passed


@pytest.mark.parametrize(
    ("fault", "shape"),
    [
        ("nibbles swapped", {"rows": 1}),
        ("scales in float16", {"rows": 1}),
        ("zero points ignored", {"symmetric": 0}),
        ("zero points in pairs", {"symmetric": 0}),
        ("one group size", {"group_size": 128}),
        ("last group dropped", {"inputs": 100}),
        ("one row", {"rows": 1, "outputs": 33}),
        ("many rows", {"rows": 33}),
        ("partial tile of rows unwritten", {"rows": 33}),
    ],
)
def test_a_wrong_4_bit_product_fails_with_its_shape(fault, shape):
    verdict = judge_all([MATMUL], matmul(fault), "int4")["int4_matmul/int4"]
    assert verdict.status is Status.FAIL
    assert verdict.evidence["shape"].items() >= shape.items()


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("nan", "masked_row 1|left_padding [14]"),
        ("uniform", "masked_row 1|left_padding [14]"),
        ("top-left", "cached 1 fails, 0 passes"),
        ("overflow", "× (16|256)"),
        ("partial tile of keys dropped", "(cached 32|queries 33) fails"),
        ("partial tile of queries unwritten", "queries 33 fails, 32 passes.*the last row"),
        ("tail of a head dropped", "head_size 80 fails, 64 passes"),
    ],
)
def test_wrong_attention_fails_with_its_input(fault, named):
    verdict = judge_all([ATTENTION], attention(fault))["attention/float32"]
    assert verdict.status is Status.FAIL
    assert re.search(named, verdict.message)
