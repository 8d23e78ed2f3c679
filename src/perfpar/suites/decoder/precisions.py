"""The precisions that a decoder may declare, and what its baseline is for each."""

from dataclasses import dataclass

INT8_BLOCK = 32


@dataclass(frozen=True)
class Scheme:
    activations: str  # the floating-point type that the baseline computes in
    quantised: bool = False  # 4-bit weights
    int8_inputs: bool = False  # what they multiply is rounded to int8, in blocks with a scale each


SCHEMES = {
    "float32": Scheme("float32"),
    "float16": Scheme("float16"),
    "bfloat16": Scheme("bfloat16"),
    "int4": Scheme("float32", quantised=True),
    "int4_bf16": Scheme("bfloat16", quantised=True),
    "int4_int8": Scheme("float32", quantised=True, int8_inputs=True),
}
EXACT = "float64"
