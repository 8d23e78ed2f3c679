import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from perfpar.engine.llama.quantise import pack_nibbles, quantise

MATRICES = arrays(
    np.float32,
    array_shapes(min_dims=2, max_dims=2, max_side=70),
    elements=st.floats(-64, 64, width=16),
)


@given(MATRICES, st.sampled_from([16, 32, 128]))
def test_each_weight_moves_by_half_a_step_at_most_and_zero_not_at_all(matrix, group_size):
    original = matrix.copy()
    packed = quantise(matrix, group_size)
    steps = np.repeat(packed.scales, group_size, axis=1)[:, : matrix.shape[1]]
    assert (abs(packed.dequantised() - matrix) <= 0.5001 * steps).all()
    assert not packed.dequantised()[matrix == 0].any()
    assert np.array_equal(matrix, original)


def test_two_weights_share_a_byte_with_the_first_in_the_low_bits():
    assert pack_nibbles(np.array([1, 2, 15], np.uint8)).tolist() == [0x21, 0x0F]
    assert quantise(np.ones((8, 64))).nibbles.nbytes == 8 * 64 // 2


def test_a_nan_is_not_rounded_away():
    assert np.isnan(quantise(np.array([[1.0, np.nan]])).dequantised()).all()
