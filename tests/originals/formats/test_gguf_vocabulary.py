"""The tokenizer that is written from a file's vocabulary gives llama.cpp's ids."""

import json
import re

import numpy as np
import pytest
import sentencepiece
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from perfpar.originals.formats.gguf import described_folder
from perfpar.originals.formats.gguf.header import read_header
from perfpar.originals.formats.gguf.vocabulary import ENDINGS, ROLES, SPLITTINGS
from tests.originals.formats.gguf_files import (  # noqa: F401
    ENCODE_INPUT,
    libllama,
    own_cache,
)
from tests.originals.formats.gguf_models import LLAMA, MODELS

CONTROL, USER_DEFINED = 3, 4
PIECES = [
    *(
        "Hello",
        "world",
        "HTTPServer",
        "camelCase",
        "it's",
        "WE'LL",
        "'d",
        "naïve",
        "e\u0301",
        "мир",
    ),
    *(
        "日本語",
        "かな",
        "हिन्दी",
        "🦙",
        "1",
        "23",
        "45678",
        "3.14",
        "½",
        "?!",
        "/",
        ".com",
        "$",
        "_",
    ),
    *(" ", " ", " ", "  ", " " * 19, "\n", "\n\n", "\r\n", "\t", "\u00a0"),
    *("<s>", "</s>", "<think>"),
]
_random = np.random.default_rng(0)
TEXTS = ["", *PIECES, *("".join(_random.choice(PIECES, 12)) for _ in range(150))]


def with_vocabulary(path, vocabulary, model=LLAMA, **metadata):
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    return model.write(path / "model.gguf", metadata=metadata)


@pytest.fixture(scope="module")
def byte_level():
    """Its merges know no word boundaries, so any fault in splitting changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = letters = pre_tokenizers.ByteLevel(False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        initial_alphabet=letters.alphabet(),
        special_tokens=["<s>", "</s>", "<think>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator([re.sub("<.*?>", "", text) for text in TEXTS], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": tokens,
        "token_type": [CONTROL, CONTROL, USER_DEFINED] + [1] * (len(tokens) - 3),
        # Without its merge, a token is reached only where whole pieces are looked up.
        "merges": [" ".join(pair) for pair in model["merges"] if "".join(pair) != "world"],
        "bos_token_id": 0,
        "eos_token_id": 1,
    }


@pytest.fixture(scope="module")
def mistral(outside_data):
    model = sentencepiece.SentencePieceProcessor(str(outside_data / "tokenizers/mistral-v1.model"))
    ids, tests = range(len(model)), {2: model.is_unknown, 3: model.is_control, 6: model.is_byte}
    return {
        "model": "llama",
        "tokens": [*map(model.id_to_piece, ids), "<think>"],
        "scores": [*map(model.get_score, ids), 0.0],
        "token_type": [next((k for k in tests if tests[k](n)), 1) for n in ids] + [USER_DEFINED],
    }


def ids_of_llama_cpp(libllama, path, texts):  # noqa: F811
    parts, _ = libllama(path, ENCODE_INPUT, [text.encode() for text in texts])
    return {text: np.frombuffer(x, np.int32).tolist() for text, x in zip(texts, parts, strict=True)}


def tokenizer_of(path):
    return Tokenizer.from_file(str(described_folder(path) / "tokenizer.json"))


def ids_of(tokenizer, texts):
    return {text: tokenizer.encode(text).ids for text in texts}


@pytest.mark.parametrize("name", SPLITTINGS)
def test_texts_are_split_as_in_llama_cpp(name, byte_level, libllama, tmp_path):  # noqa: F811
    path = with_vocabulary(tmp_path, byte_level | {"pre": name})
    tokenizer = tokenizer_of(path)
    texts = TEXTS
    if name in ("gpt-4o", "tekken"):  # llama.cpp's versions know no marks, and only ASCII's case
        texts = [text.encode("ascii", "ignore").decode() for text in TEXTS]
    assert ids_of(tokenizer, texts) == ids_of_llama_cpp(libllama, path, texts)
    for text in TEXTS:
        assert tokenizer.decode(tokenizer.encode(text, add_special_tokens=False).ids, False) == text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({}, "Mistral"),
        ({"add_space_prefix": False, "add_bos_token": False, "add_eos_token": True}, "Gemma"),
        ({}, "Phi-3 Mini"),
    ],
)
def test_sentencepiece_is_as_in_llama_cpp(keys, name, mistral, libllama, tmp_path):  # noqa: F811
    vocabulary, texts = mistral | keys, TEXTS
    if name == "Phi-3 Mini":  # llama.cpp demands this token of it, and strips only ASCII's spaces
        vocabulary["tokens"] = [*mistral["tokens"][:-2], "<|endoftext|>", "<think>"]
        texts = [text for text in TEXTS if "\u00a0" not in text]
    path = with_vocabulary(tmp_path, vocabulary, **{"general.name": name})
    tokenizer = tokenizer_of(path)
    assert ids_of(tokenizer, texts) == ids_of_llama_cpp(libllama, path, texts)
    assert tokenizer.decode(tokenizer.encode(" A 🦙\n b").ids) == " A 🦙\n b"


@pytest.mark.slow
def test_gpt2s_vocabulary_meets_llama_cpps_goldens(outside_data, tmp_path):
    source = outside_data / "tokenizers/ggml-vocab-gpt-2.gguf"
    metadata = {k: v for k, v in read_header(source).metadata.items() if k.startswith("tokenizer")}
    tokenizer = tokenizer_of(with_vocabulary(tmp_path, {}, **metadata))
    texts = source.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = source.with_suffix(".gguf.out").read_text().splitlines()
    assert [tokenizer.encode(text).ids for text in texts[:-1]] == [
        [int(word) for word in line.split()] for line in lines
    ]


@pytest.mark.slow
def test_transformers_puts_no_tokenizer_of_its_own_in_its_place(byte_level, tmp_path):
    template = {
        "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    }
    vocabulary = byte_level | {"pre": "smollm", "add_bos_token": True}
    for name, model in MODELS.items():
        path = with_vocabulary(tmp_path, vocabulary, model, **template)
        loaded = transformers.AutoTokenizer.from_pretrained(described_folder(path))
        text = "".join(TEXTS[-20:])
        assert loaded(text)["input_ids"] == tokenizer_of(path).encode(text).ids, name
        chat = loaded.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False)
        assert chat == "<s>a</s>"


@pytest.mark.parametrize(
    "added",
    [
        [text for text in ENDINGS if text not in ("</s>", "<|tool_response>")],
        ["<|end|>", "<|im_end|>", "<|tool_response>", "<|eot|>"],
        *([names[n % len(names)] for names in ROLES.values() if names] for n in range(5)),
    ],
)
def test_a_reply_ends_where_it_does_in_llama_cpp(added, byte_level, libllama, tmp_path):  # noqa: F811
    vocabulary = byte_level | {"eos_token_id": 7, "eom_token_id": 8}
    vocabulary["tokens"] = byte_level["tokens"] + added
    vocabulary["token_type"] = byte_level["token_type"] + [CONTROL] * len(added)
    path = with_vocabulary(tmp_path, vocabulary)
    _, log = libllama(path, ENCODE_INPUT, [b""])
    endings = json.loads((described_folder(path) / "generation_config.json").read_bytes())
    assert endings["eos_token_id"][0] == 7
    assert set(endings["eos_token_id"]) == set(map(int, re.findall(r"EOG token += (\d+)", log)))


@pytest.mark.parametrize("keys", [{"pre": "unheard-of"}, {"pre": None}, {"model": "bert"}])
def test_an_unknown_way_of_splitting_gives_no_tokenizer(keys, byte_level, tmp_path):
    folder = described_folder(with_vocabulary(tmp_path, byte_level | keys))
    assert {path.name for path in folder.iterdir()} == {"config.json", "generation_config.json"}
