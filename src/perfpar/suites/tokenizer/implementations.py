"""The tokenizers that come with perfpar, and the libraries that are timed beside them."""

from dataclasses import replace
from importlib.util import find_spec

from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.suites.tokenizer.models import GPT2
from perfpar.suites.tokenizer.optional import OPTIONAL
from perfpar.suites.tokenizer.originals import kind_of

_PEERS = "perfpar.suites.tokenizer.peers"

PYTHON = Implementation("python", "perfpar.engine.tokenizer:load")
NUMBA = Implementation("numba", "perfpar.engine.byte_bpe_numba:load", requires=["numba"])
TOKENIZERS = Implementation("tokenizers", f"{_PEERS}:load_tokenizers", requires=["tokenizers"])
TIKTOKEN = Implementation("tiktoken", f"{_PEERS}:load_tiktoken", requires=["tiktoken"])
TRANSFORMERS = Implementation("transformers", f"{_PEERS}:Transformers", requires=["transformers"])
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

# Each variant costs about a second, so the slow and the similar ones are in the full profile.
_TIMED = "(gpt2|smollm2)_(encode_(prose|code|scripts)|decode)"
_LONG = "gpt2_(run|word)"
_PYTHON_IN_FULL = f"{_LONG}|(gpt2|smollm2)_encode_(code|scripts)"
_OPTIONAL = f"({'|'.join(OPTIONAL)})$"  # which the bundled tokenizers lack
IMPLEMENTATIONS = [
    replace(PYTHON, cases=f"^(?!t5|xlm|smollm2_{_OPTIONAL}|{_PYTHON_IN_FULL})"),
    replace(PYTHON, cases=f"^({_PYTHON_IN_FULL})", profile="full"),
    # It shares the Python one's `decode`, and compiling is too slow for the smoke profile.
    replace(NUMBA, cases=f"^(gpt2|smollm2)_(?!decode|{_OPTIONAL})", profile="default"),
    *(replace(peer, cases=f"^{_TIMED}") for peer in (TOKENIZERS, TIKTOKEN)),
    *(replace(peer, cases=f"^{_LONG}", profile="full") for peer in (TOKENIZERS, TIKTOKEN)),
    replace(TRANSFORMERS, cases=f"^smollm2_{_OPTIONAL}", profile="full"),
    SENTENCEPIECE,
]


def for_check(request: Request) -> list[Implementation]:
    kind = kind_of(request.model or GPT2)
    if "write_goldens" in request.options:
        # The new files are read back and judged by a tokenizer that refuses no model of the kind.
        readers = {"tokenizers": TOKENIZERS, "sentencepiece": SENTENCEPIECE, "characters": PYTHON}
        return [replace(readers[kind], cases="")]
    if kind == "tokenizers" and find_spec("numba"):
        # Sweeping with both would take twice as long, and they share their Unicode tables.
        short = "edges|combinations|threads|goldens"
        return [replace(NUMBA, cases=f"^(?!{_OPTIONAL})"), replace(PYTHON, cases=short)]
    return [replace(PYTHON, cases=f"^(?!{_OPTIONAL})")]
