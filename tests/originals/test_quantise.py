import numpy as np
import pytest
import torch

from perfpar.core.precision import PRECISIONS
from perfpar.originals import baselines
from perfpar.originals.model import Stored
from perfpar.originals.quantise import quantise_inputs, quantise_weights
from perfpar.suites.server.declared import Declared


def with_an_outlier():
    values = np.random.default_rng(0).normal(size=(4, 80)).astype(np.float32)
    values[0, 0] = 1000
    return values


@pytest.mark.parametrize(
    "precision",
    [
        PRECISIONS["int4_int8"],
        PRECISIONS["q4_0"],
        Declared.named("int4_int8", None, Stored()).precision,
    ],
)
def test_an_outlier_among_the_inputs_coarsens_only_its_own_block(precision):
    inputs, layer = with_an_outlier(), torch.nn.Identity()
    baselines.quantise((), [layer], precision)
    errors = np.abs(layer(torch.from_numpy(inputs)).numpy() - inputs).ravel()
    assert errors[:32].max() > 1
    assert 0 < errors[32:].max() < 0.02


def test_int8_has_one_scale_for_a_whole_input_and_for_each_row_of_weights():
    values, int8 = with_an_outlier(), PRECISIONS["int8"]
    assert np.count_nonzero(quantise_inputs(values, int8)) == 1
    rows = quantise_weights(values, int8)
    assert np.count_nonzero(rows[0]) == 1
    np.testing.assert_allclose(rows[1:], values[1:], atol=0.02)


@pytest.mark.parametrize(("name", "levels"), [("int4", 15), ("q5_k_m", 31), ("q8_0", 255)])
def test_weights_keep_as_many_levels_as_their_bits_give(name, levels):
    weights = np.random.default_rng(0).uniform(-1, 1, (200, 32)).astype(np.float32)
    weights[:, 0], weights[0] = 1, 0  # one scale for all, beside a block of zeros
    assert len(np.unique(quantise_weights(weights, PRECISIONS[name]))) == levels
