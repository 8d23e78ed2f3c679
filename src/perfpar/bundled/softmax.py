"""The softmax kernels that come with perfpar."""

from perfpar.case import Implementation, Request

_BOTH = ("cpu", "cuda")
KERNELS = [
    Implementation("numpy", "perfpar.engine.softmax_numpy:softmax"),
    Implementation("torch", "perfpar.engine.softmax_torch:softmax", None, _BOTH, ["torch"]),
    Implementation(
        "onnxruntime", "perfpar.engine.softmax_onnx:softmax", None, _BOTH, ["onnxruntime", "onnx"]
    ),
]


def implementations(request: Request) -> list[Implementation]:
    return KERNELS
