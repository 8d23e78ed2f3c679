"""The tokenizers that come with perfpar, and the libraries that are timed beside them."""

from dataclasses import replace

from perfpar.case import Implementation, Request
from perfpar.suites.tokenizer.models import GPT2
from perfpar.suites.tokenizer.originals import kind_of

_PEERS = "perfpar.peers.tokenizer"
_BYTE_LEVEL_TIMINGS = r"^(gpt2|smollm2)_(encode|decode|run|word)"

PYTHON = Implementation(
    "python",
    "perfpar.engine.tokenizer:load",
    requires=["huggingface_hub"],
    cases="^(?!t5|xlm)",  # Unigram models, which it refuses
)
TOKENIZERS = Implementation(
    "tokenizers", f"{_PEERS}:load_tokenizers", requires=["tokenizers"], cases=_BYTE_LEVEL_TIMINGS
)
TIKTOKEN = Implementation(
    "tiktoken", f"{_PEERS}:load_tiktoken", requires=["tiktoken"], cases=_BYTE_LEVEL_TIMINGS
)
SENTENCEPIECE = Implementation(
    "sentencepiece",
    f"{_PEERS}:load_sentencepiece",
    requires=["sentencepiece"],
    cases="^(sentencepiece_(encode|decode)|t5|xlm)",
    known_failures={
        "^t5_unicode_between/": "U+0085 is white space to `tokenizers`, not to `sentencepiece`",
        "^xlm_roberta_normal_forms/": "`sentencepiece` composes NFD Hangul; `tokenizers` does not",
    },
)
IMPLEMENTATIONS = [PYTHON, TOKENIZERS, TIKTOKEN, SENTENCEPIECE]


def implementations(request: Request) -> list[Implementation]:
    if "write_goldens" in request.options:
        # The new files are read back and judged by a tokenizer that refuses no model of the kind.
        readers = {"tokenizers": TOKENIZERS, "sentencepiece": SENTENCEPIECE, "characters": PYTHON}
        return [replace(readers[kind_of(request.model or GPT2)], cases="")]
    return [PYTHON]
