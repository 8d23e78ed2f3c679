"""The random streams that come with perfpar."""

from perfpar.core.implementation import NUMBA_NEEDS, Implementation

STREAMS = [
    Implementation("numpy", "perfpar.engine.philox_numpy:random_words"),
    Implementation(
        "torch",
        "perfpar.engine.philox_torch:random_words",
        devices=("cpu", "cuda"),
        requires=["torch"],
    ),
    Implementation("numba", "perfpar.engine.philox_numba:random_words", requires=NUMBA_NEEDS),
]
