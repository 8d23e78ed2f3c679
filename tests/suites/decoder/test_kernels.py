import numpy as np
import pytest

from perfpar.bundled.decoder import KERNELS
from perfpar.measure.trial import judge_all
from perfpar.parity import Status
from perfpar.suites.decoder.kernels import kernel_cases

MATMUL, ATTENTION = kernel_cases()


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
                product[32:] = product[:32]
            return product

        return multiply

    return bind


def attention(fault=None):
    def attend(q, k, v, mask):
        k, v = (np.repeat(x, len(q) // len(x), axis=0) for x in (k, v))
        scores = np.einsum("hqd,hkd->hqk", q, k) / np.float32(8)
        if fault == "top-left":
            mask = np.tri(*mask.shape, dtype=bool)
        scores = np.where(mask, scores, -1e30 if fault == "uniform" else -np.inf)
        weights = np.exp(scores - (0 if fault == "overflow" else scores.max(2, keepdims=True)))
        mixed = weights / weights.sum(2, keepdims=True) @ v
        return mixed if fault in ("nan", "uniform") else np.where(mask.any(1)[:, None], mixed, 0)

    return attend


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.target)
def test_the_bundled_kernels_pass(kernel):
    verdicts = judge_all(kernel_cases(), kernel)
    assert verdicts
    assert {name: v.message for name, v in verdicts.items() if not v.passed} == {}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_plain_kernels_pass():
    assert judge_all([MATMUL], matmul(), "int4")["int4_matmul/int4"].passed
    assert judge_all([ATTENTION], attention())["attention/float32"].passed


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("nibbles swapped", "1 × 576"),
        ("scales in float16", "1 × 576"),
        ("zero points ignored", "varied zero points"),
        ("zero points in pairs", "groups of 64, varied zero points"),
        ("one group size", "groups of 128"),
        ("last group dropped", "576 × 192, groups of 128"),
        ("one row", "1 × 160 times 160 × 33"),
        ("many rows", "64 × 576"),
    ],
)
def test_a_wrong_4_bit_product_fails_with_its_shape(fault, named):
    verdict = judge_all([MATMUL], matmul(fault), "int4")["int4_matmul/int4"]
    assert verdict.status is Status.FAIL
    assert named in verdict.message


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("nan", "one fully masked row"),
        ("uniform", "one fully masked row"),
        ("top-left", "a chunk on a filled cache"),
        ("overflow", "scores in the hundreds"),
    ],
)
def test_wrong_attention_fails_with_its_input(fault, named):
    verdict = judge_all([ATTENTION], attention(fault))["attention/float32"]
    assert verdict.status is Status.FAIL
    assert verdict.message.startswith(named)
