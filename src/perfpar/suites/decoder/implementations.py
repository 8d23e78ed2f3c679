"""The decoders that come with perfpar, and `transformers` as their peer."""

from dataclasses import replace

from perfpar.core.implementation import Implementation
from perfpar.core.precision import PLAIN
from perfpar.core.profile import Profile
from perfpar.core.suite import Request
from perfpar.originals.model import needs_own_reader
from perfpar.suites.decoder.goldens import WRITING

_BOTH = ("cpu", "cuda")

TORCH = Implementation(
    "torch",
    "perfpar.engine.llama_torch:load",
    (*PLAIN, "int4", "int4_bf16"),
    _BOTH,
    ("torch", "safetensors"),
)
ONNXRUNTIME = Implementation(
    "onnxruntime",
    "perfpar.engine.llama_onnx:load",
    ("float32", "float16", "int4", "int4_int8"),
    (*_BOTH, "vulkan"),
    ("onnxruntime", "onnx", "safetensors"),
)
TRANSFORMERS = Implementation(
    "transformers", "perfpar.peers.decoder:load", PLAIN, _BOTH, ("torch", "transformers")
)
ANY_FORMAT = replace(TRANSFORMERS, dtypes=None, devices=("cpu",))
KERNELS = [
    Implementation(
        "torch",
        "perfpar.engine.int4_torch:int4_matmul",
        ("int4", "int4_bf16"),
        requires=("torch",),
        cases="^int4_matmul$",
    ),
    Implementation(
        "onnxruntime",
        "perfpar.engine.llama_onnx:int4_matmul",
        ("int4", "int4_int8"),
        requires=ONNXRUNTIME.requires,
        cases="^int4_matmul$",
    ),
    Implementation(
        "torch",
        "perfpar.engine.llama_torch:attention",
        requires=TORCH.requires,
        cases="^attention$",
    ),
]

# Their kernels have no CUDA counterpart.
_ONLY_ON_CPU = {("torch", "int4"), ("onnxruntime", "int4_int8")}


def _tracked(
    decoder: Implementation, cases: str, profile: Profile, *dtypes: str
) -> list[Implementation]:
    return [
        replace(
            decoder,
            dtypes=(dtype,),
            devices=("cpu",) if (decoder.name, dtype) in _ONLY_ON_CPU else _BOTH,
            cases=cases,
            profile=profile,
        )
        for dtype in dtypes or decoder.dtypes or ()
    ]


# By default the small models run in every precision, and SmolLM2, being slow, in a few.
TRACKED = [
    *_tracked(TORCH, "^small_", "default"),
    *_tracked(ONNXRUNTIME, "^small_", "default"),
    *_tracked(TORCH, "^smollm2_", "smoke", "float32"),
    *_tracked(TORCH, "^smollm2_", "default", "int4"),
    *_tracked(TORCH, "^smollm2_", "full", "float16", "bfloat16", "int4_bf16"),
    *_tracked(ONNXRUNTIME, "^smollm2_", "default", "float32", "int4", "int4_int8"),
    *_tracked(ONNXRUNTIME, "^smollm2_", "full", "float16"),
    *_tracked(TRANSFORMERS, "^smollm2_(prefill|decode)$", "default", "float32"),
    *_tracked(TRANSFORMERS, "^smollm2_(prefill|decode)$", "full", "float16", "bfloat16"),
    replace(
        ONNXRUNTIME,
        dtypes=("float32", "int4"),
        devices=("vulkan",),
        cases="^small_context$",
        profile="full",
    ),
    *KERNELS,
    Implementation("plain_copy", "numpy:copy", cases="^copy$"),
]


def for_check(request: Request) -> list[Implementation]:
    """A user's model also gets `transformers`, since the bundled decoders take only Llama."""
    if "kernel" in request.options:
        return KERNELS
    if WRITING in request.options:
        return [Implementation("reference", "builtins:object", cases=f"^{WRITING}$")]
    if "goldens" in request.options:
        return []
    weights = request.options.get("weights") or request.model
    if weights and needs_own_reader(weights):
        return [ANY_FORMAT]
    return [TORCH, ONNXRUNTIME, TRANSFORMERS] if request.model else [TORCH, ONNXRUNTIME]
