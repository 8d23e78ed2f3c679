"""Two outputs in, a verdict out."""

from perfpar.parity.arrays import as_array
from perfpar.parity.exact import judge_ids
from perfpar.parity.logits import judge_logits
from perfpar.parity.probabilities import judge_probs
from perfpar.parity.tensors import judge_tensor
from perfpar.parity.verdict import Mismatch, Status, Verdict, worst

__all__ = [
    "Mismatch",
    "Status",
    "Verdict",
    "as_array",
    "judge_ids",
    "judge_logits",
    "judge_probs",
    "judge_tensor",
    "worst",
]
