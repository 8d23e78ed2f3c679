"""The models that the benchmarks use. Two small ones are made here, so that no licence or
download stands between a fresh clone and the SentencePiece and character cases."""

import io
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any

from perfpar.suites.tokenizer.passages import CODE, PROSE, SCRIPTS
from perfpar.suites.tokenizer.prompts import MARKS
from perfpar.suites.tokenizer.unseen import unseen_lines
from perfpar.system.cache import Cache

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"

_LLAMA_SETTINGS: dict[str, Any] = {
    "model_type": "bpe",
    "vocab_size": 3000,
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "split_digits": True,
}


@cache
def sample_sentencepiece() -> str:
    """A BPE model with the settings of Llama 2 and Mistral, trained on the suite's own text."""
    import sentencepiece

    lines = [line.rstrip("\n") for line in islice(unseen_lines("mixed", seed=2), 3000)]

    def train() -> bytes:
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            num_threads=1,
            minloglevel=2,
            **_LLAMA_SETTINGS,
        )
        return model.getvalue()

    return _cached(repr((sentencepiece.__version__, _LLAMA_SETTINGS, lines)), ".model", train)


def sample_characters() -> str:
    """A character list that starts with a space and holds the dialect marks."""
    characters = sorted({*PROSE, *CODE, *SCRIPTS, *MARKS, "\u3008", "\u3009"} - {*" \t\n"})
    content = "".join(f"{entry}\n" for entry in [" ", *characters])
    return _cached(content, ".txt", content.encode)


def _cached(key: str, suffix: str, make: Callable[[], bytes]) -> str:
    return str(Cache("tokenizers").entry(key, lambda path: path.write_bytes(make()), suffix))
