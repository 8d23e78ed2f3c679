"""Plain NumPy for the operators that onnx's own evaluator lacks, misreads or runs too slowly.

A function takes a node's inputs in order and its attributes by name, so a feature that it does not
know raises a TypeError and is never ignored. It raises NotImplementedError for the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from perfpar.suites.onnx.operators import attention, indexing, products, rows, sums, windows

Operator = Callable[..., Any]  # gives one array, or a tuple with None for an output that it lacks

_STANDARD: dict[str, Operator] = {
    **{name: partial(sums.reduce, name) for name in sums.REDUCTIONS},
    "AveragePool": windows.average_pool,
    "BatchNormalization": rows.batch_norm,
    "Conv": windows.conv,
    "ConvInteger": products.conv_integer,
    "ConvTranspose": windows.conv_transpose,
    "Erf": rows.erf,
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "Gelu": rows.gelu,
    "Gemm": products.gemm,
    "GlobalAveragePool": windows.global_average_pool,
    "GlobalMaxPool": windows.global_max_pool,
    "GroupNormalization": rows.group_norm,
    "InstanceNormalization": rows.instance_norm,
    "LRN": windows.local_response_norm,
    "LayerNormalization": rows.layer_norm,
    "LogSoftmax": rows.log_softmax,
    "LpNormalization": sums.lp_normalization,
    "MatMul": products.matmul,
    "MatMulInteger": products.matmul_integer,
    "MaxPool": windows.max_pool,
    "OneHot": indexing.one_hot,
    "Pad": indexing.pad,
    "QLinearConv": products.qlinear_conv,
    "QLinearMatMul": products.qlinear_matmul,
    "RMSNormalization": rows.rms_norm,
    "Resize": indexing.resize,
    "STFT": windows.stft,
    "ScatterND": indexing.scatter_nd,
    "SimplifiedLayerNormalization": rows.rms_norm,
    "Softmax": rows.softmax,
    "Softplus": rows.softplus,
    "Squeeze": indexing.squeeze,
    "Unsqueeze": indexing.unsqueeze,
}
_CONTRIB: dict[str, Operator] = {
    "Attention": attention.attention,
    "BiasGelu": rows.bias_gelu,
    "DynamicQuantizeMatMul": products.dynamic_quantize_matmul,
    "EmbedLayerNormalization": rows.embed_layer_norm,
    "FastGelu": partial(rows.bias_gelu, approximate="tanh"),
    "FusedMatMul": products.fused_matmul,
    "Gelu": rows.gelu,
    "GroupQueryAttention": attention.group_query_attention,
    "MatMulIntegerToFloat": products.matmul_integer_to_float,
    "MatMulNBits": products.matmul_n_bits,
    "MultiHeadAttention": attention.multi_head_attention,
    "QuickGelu": rows.quick_gelu,
    "RotaryEmbedding": attention.rotary_embedding,
    "SkipLayerNormalization": rows.skip_layer_norm,
    "SkipSimplifiedLayerNormalization": rows.skip_rms_norm,
}
_CLASSICAL: dict[str, Operator] = {"ZipMap": indexing.zip_map}
_BY_DOMAIN = {"": _STANDARD, "com.microsoft": _CONTRIB, "ai.onnx.ml": _CLASSICAL}
# What an operator meant before the opset that gave it its present meaning.
_BEFORE: dict[str, tuple[int, Operator]] = {
    "Hardmax": (13, partial(rows.as_matrix, rows.hardmax)),
    "LogSoftmax": (13, partial(rows.as_matrix, rows.log_softmax)),
    "Resize": (11, indexing.upsample),
    "Softmax": (13, partial(rows.as_matrix, rows.softmax)),
    "Upsample": (10, indexing.upsample),
}


def find(domain: str, name: str, opset: int) -> Operator | None:
    if not domain and name in _BEFORE and opset < _BEFORE[name][0]:
        return _BEFORE[name][1]
    return _BY_DOMAIN.get(domain, {}).get(name)
