"""ONNX Runtime's operators on the CPU, each as a graph of one node."""

from functools import cache

import onnxruntime
import torch
from onnx import helper

from scripts.shipped import entry
from scripts.shipped import operations as ops
from scripts.shipped.operations import EPS, by_rows

OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]


def node(operator, outputs=("y",), **attributes):
    """A function of the node's inputs, in the operator's order."""

    @cache
    def session(dtypes):
        inputs = [
            helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(dtype), None)
            for i, dtype in enumerate(dtypes)
        ]
        only = helper.make_node(operator, [each.name for each in inputs], outputs, **attributes)
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph([only], operator, inputs, results)
        model = helper.make_model(graph, opset_imports=OPSETS, ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def run(**tensors):
        arrays = {f"x{i}": each.contiguous().numpy() for i, each in enumerate(tensors.values())}
        results = session(tuple(each.dtype for each in arrays.values())).run(None, arrays)
        return tuple(map(torch.from_numpy, results)) if results[1:] else torch.from_numpy(*results)

    return run


def norm(operator, **attributes):
    return node(operator, epsilon=EPS, **attributes)


SKIP_LAYER_NORM = by_rows(
    lambda x, skip, weight, bias: ops.layer_norm(x + skip, weight, bias), "x skip", "weight bias"
)
skip_layer_norm = norm("SkipLayerNormalization", domain="com.microsoft")
matmul, top_k, cumsum = node("MatMul"), node("TopK", ("values", "ids")), node("CumSum")

ENTRIES = [
    entry("onnxruntime Softmax", ops.SOFTMAX, node("Softmax")),
    entry("onnxruntime LogSoftmax", ops.LOG_SOFTMAX, node("LogSoftmax")),
    entry("onnxruntime LayerNormalization", ops.LAYER_NORM, norm("LayerNormalization")),
    entry(
        "onnxruntime SimplifiedLayerNormalization",
        ops.RMS_NORM,
        norm("SimplifiedLayerNormalization"),
        "float16",
    ),
    entry("onnxruntime SkipLayerNormalization", SKIP_LAYER_NORM, skip_layer_norm),
    entry("onnxruntime InstanceNormalization", ops.INSTANCE_NORM, norm("InstanceNormalization")),
    entry("onnxruntime Gelu", ops.GELU, node("Gelu")),
    entry("onnxruntime MatMul", ops.LINEAR, lambda x, weight: matmul(a=x, b=weight.T)),
    entry("onnxruntime TopK", ops.TOP_8, lambda x: top_k(x=x, k=torch.tensor([8]))),
    entry("onnxruntime CumSum", ops.CUMSUM, lambda x: cumsum(x=x, axis=torch.tensor(-1))),
]
