"""Tokenizers, judged against their originals.

The contract: `load(model)` returns an object with `encode(text) -> ids` and `decode(ids) -> text`.
It adds no BOS or EOS, keeps special tokens, and may be called from several threads at once.
"""

from perfpar.suites.tokenizer.cases import CASES, check_cases

__all__ = ["CASES", "check_cases"]
