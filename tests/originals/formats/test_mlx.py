"""MLX's matrices, against MLX's own dequantising."""

import json

import numpy as np
import pytest

from perfpar.errors import Skip
from perfpar.originals.formats.folders import open_folder
from perfpar.originals.formats.stored import Encoding
from tests.originals.formats.checkpoints import assert_reads_as

mx = pytest.importorskip("mlx.core")


def quantised(layer, shape, settings, dtype="float16"):
    """The tensors that MLX stores, and what it makes of them in float32."""
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    words, *rest = mx.quantize(mx.array(values).astype(getattr(mx, dtype)), **settings)
    names = [f"{layer}.{each}" for each in ("weight", "scales", "biases")]
    wide = [each if each.dtype == mx.uint8 else each.astype(mx.float32) for each in rest]
    expected = mx.dequantize(words, *wide, **settings, dtype=mx.float32)
    return dict(zip(names, (words, *rest), strict=False)), np.array(expected)


def opened(folder, tensors, settings):
    (folder / "config.json").write_text(json.dumps({"quantization": settings}))
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})
    return open_folder(str(folder))


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize(
    ("group", "shape", "dtype"),
    [(32, (3, 5, 96), "bfloat16"), (64, (9, 192), "float16"), (128, (7, 256), "bfloat16")],
)
def test_affine_weights_are_those_of_mlx(tmp_path, bits, group, shape, dtype):
    settings = {"bits": bits, "group_size": group}
    tensors, expected = quantised("a", shape, settings, dtype)
    checkpoint = opened(tmp_path, tensors, settings)
    assert (list(checkpoint.tensors), checkpoint.arithmetic) == (["a.weight"], dtype)
    assert checkpoint.tensors["a.weight"].encoding == Encoding(f"MLX {bits}-bit", bits, group)
    assert_reads_as(checkpoint.tensors["a.weight"], expected)


@pytest.mark.parametrize(
    ("mode", "bits", "group"), [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]
)
def test_a_float_mode_mixes_with_affine_layers(tmp_path, mode, bits, group):
    usual, own = {"mode": mode, "bits": bits, "group_size": group}, {"bits": 6, "group_size": 64}
    (a, expected_a), (b, expected_b) = (
        quantised("a", (2, 5, 64), usual),
        quantised("b", (4, 64), own),
    )
    tensors = opened(tmp_path, a | b, usual | {"a": True, "b": own, "c": False}).tensors
    assert tensors["a.weight"].encoding == Encoding(f"MLX {mode}", bits, group, is_float=True)
    assert_reads_as(tensors["a.weight"], expected_a)
    assert_reads_as(tensors["b.weight"], expected_b)


@pytest.mark.parametrize(
    ("lost", "declared", "message"),
    [
        ("a.biases", {}, "it lacks 'a.biases'"),
        ("a.scales", {}, "is not part of a whole quantised matrix"),
        (None, {"bits": 8}, r"a.scales has the shape \[4, 2\], where \[4, 1\] is needed"),
        (None, {"mode": "ternary"}, "mode ternary in 4 bits is not read"),
        (None, {"mode": "mxfp4"}, "a.scales holds float16, not uint8"),
    ],
)
def test_what_does_not_add_up_is_refused(tmp_path, lost, declared, message):
    settings = {"bits": 4, "group_size": 32}
    tensors, _ = quantised("a", (4, 64), settings)
    tensors.pop(lost, None)
    with pytest.raises(Skip, match=message):
        opened(tmp_path, tensors, settings | declared)
