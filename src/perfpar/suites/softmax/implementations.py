"""The softmax kernels that come with perfpar, and the peers timed beside them."""

from perfpar.core.implementation import NUMBA_NEEDS, Implementation

_BOTH = ("cpu", "cuda")
NUMPY = Implementation("numpy", "perfpar.engine.softmax_numpy:softmax")
TORCH = Implementation(
    "torch", "perfpar.engine.softmax_torch:softmax", devices=_BOTH, requires=["torch"]
)
ONNX_RUNTIME = Implementation(
    "onnxruntime",
    "perfpar.engine.softmax_onnx:softmax",
    devices=_BOTH,
    requires=["onnxruntime", "onnx"],
)
# Not in the smoke profile: a machine's first run, and any change to them, compiles them.
NUMBA = Implementation(
    "numba", "perfpar.engine.sampling:softmax", requires=NUMBA_NEEDS, profile="default"
)
TRITON = Implementation(
    "triton",
    "perfpar.engine.softmax_triton:softmax",
    devices=["cuda"],
    requires=["torch", "triton"],
    profile="default",
)
KERNELS = [NUMPY, TORCH, ONNX_RUNTIME, NUMBA, TRITON]

TORCH_COMPILE = Implementation(
    "torch_compile",
    "perfpar.suites.softmax.peers:with_torch_compile",
    requires=["torch"],
    cases="^(main|unfinished)$",
    profile="full",
)
PLAIN_COPY = Implementation("plain_copy", "numpy:copy")
