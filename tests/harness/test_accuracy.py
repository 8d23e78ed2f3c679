"""What a kernel's verdict says for its history, beside PASS or FAIL."""

import numpy as np
import torch

from perfpar.history.accuracy import largest_change
from tests.harness.own_case import verdict_on
from tests.harness.specimens import as_tensors

SHAPE = {"shapes": [{"rows": 16, "size": 2048}], "axes": None, "dtypes": ["float32"]}
FEW_PROBES = {"magnitudes": False, "patterns": False}


def positive(rng, rows, size):
    return {"x": rng.uniform(1, 2, (rows, size))}


def test_the_error_tells_a_worse_sum_and_not_another_order_of_a_good_one():
    def error(kernel):
        verdict = verdict_on(
            kernel, positive, lambda x: np.cumsum(x, -1), probes=FEW_PROBES, **SHAPE
        )
        assert verdict.passed, verdict.message
        return verdict.errors

    def wide(x, kind=np.float64):
        return np.cumsum(x, -1, dtype=kind).astype(x.dtype)

    assert largest_change(error(wide), error(lambda x: wide(x, np.longdouble)))[0] is None
    assert largest_change(error(wide), error(lambda x: np.cumsum(x, -1)))[0] == "less accurate"


def test_a_wrong_gradient_stands_beside_the_output_that_is_right():
    def steeper(x):
        return torch.tanh(x) + 0.01 * (x - x.detach())

    verdict = verdict_on(
        steeper, as_tensors(positive), lambda x: torch.tanh(x), backward=True, **SHAPE
    )
    wrong = {name for name, ratio in verdict.evidence["by_output"].items() if ratio > 1}
    assert (wrong, len(verdict.evidence["by_output"])) == ({"the gradient of `x`"}, 2)
