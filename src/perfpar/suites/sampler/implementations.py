"""The samplers that come with perfpar, and the peers timed beside them."""

from perfpar.core.implementation import NUMBA_NEEDS, Implementation

_BOTH = ("cpu", "cuda")
NUMPY = Implementation("numpy", "perfpar.engine.sampler_numpy:sample")
TORCH = Implementation(
    "torch", "perfpar.engine.sampler_torch:sample", devices=_BOTH, requires=["torch"]
)
NUMBA = Implementation("numba", "perfpar.engine.sampling:sample", requires=NUMBA_NEEDS)
TRITON = Implementation(
    "triton",
    "perfpar.engine.sampler_triton:sample",
    devices=["cuda"],
    requires=["torch", "triton"],
)
KERNELS = [NUMPY, TORCH, NUMBA, TRITON]

_PEERS_NEED = ["torch", "transformers.generation.logits_process"]
TRANSFORMERS = Implementation(
    "transformers", "perfpar.suites.sampler.peers:with_processors", requires=_PEERS_NEED
)
PENALTIES = Implementation(
    "transformers", "perfpar.suites.sampler.peers:with_penalties", requires=_PEERS_NEED
)
MULTINOMIAL = Implementation(
    "torch_multinomial",
    "perfpar.suites.sampler.peers:at_the_logits_precision",
    dtypes=["float16"],
    requires=_PEERS_NEED,
    cases="^few_live_tokens$",
    known_failures={
        "few_live_tokens/float16": "torch.multinomial on the CPU now and then draws a float16"
        " token of probability zero (pytorch issue 192812)"
    },
)
