"""The samplers and random streams that come with perfpar, and the peers timed beside them."""

from perfpar.bundled.softmax import NUMBA_NEEDS
from perfpar.case import Implementation, Request

_BOTH = ("cpu", "cuda")
NUMPY = Implementation("numpy", "perfpar.engine.sampler_numpy:sample")
TORCH = Implementation(
    "torch", "perfpar.engine.sampler_torch:sample", devices=_BOTH, requires=["torch"]
)
NUMBA = Implementation("numba", "perfpar.engine.sampling:sample", requires=NUMBA_NEEDS)
TRITON = Implementation(
    "triton", "perfpar.engine.sampler_triton:sample", devices=["cuda"], requires=["torch", "triton"]
)
KERNELS = [NUMPY, TORCH, NUMBA, TRITON]

STREAMS = [
    Implementation("numpy", "perfpar.engine.philox_numpy:random_words"),
    Implementation(
        "torch", "perfpar.engine.philox_torch:random_words", devices=_BOTH, requires=["torch"]
    ),
    Implementation("numba", "perfpar.engine.philox_numba:random_words", requires=NUMBA_NEEDS),
]

_PEERS_NEED = ["torch", "transformers.generation.logits_process"]
TRANSFORMERS = Implementation(
    "transformers", "perfpar.peers.sampler:with_processors", requires=_PEERS_NEED
)
MULTINOMIAL = Implementation(
    "torch_multinomial",
    "perfpar.peers.sampler:at_the_logits_precision",
    dtypes=["float16"],
    requires=_PEERS_NEED,
    cases="^few_live_tokens$",
    known_failures={
        "few_live_tokens/float16": "torch.multinomial on the CPU now and then draws a float16"
        " token of probability zero (pytorch issue 192812)"
    },
)


def implementations(request: Request) -> list[Implementation]:
    return KERNELS
