import io
import json
import random
from functools import cache
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from perfpar.engine import byte_bpe_numba, tokenizer
from perfpar.engine.tokenizers.unicode_classes import stand_ins
from perfpar.suites.tokenizer import checks, texts
from perfpar.suites.tokenizer.models import GPT2, SMOLLM2, T5, sample_sentencepiece
from perfpar.suites.tokenizer.originals import fetch, load_original
from perfpar.suites.tokenizer.passages import CODE, PROSE
from tests.suites.tokenizer.ports import available, beside_original, original_of

load_python, load_numba = cache(tokenizer.load), cache(byte_bpe_numba.load)
BYTE_LEVEL = pytest.mark.parametrize("load", [load_python, load_numba], ids=["python", "numba"])
ATOMS = [*" \n\u3000'srelv1\U00011de0.é語\x04▁", "<|endoftext|>", "<|im_end|>", "the"]
TEXTS = st.lists(st.sampled_from(ATOMS) | st.characters(codec="utf-8"), max_size=40).map("".join)


@BYTE_LEVEL
@pytest.mark.parametrize("model", [GPT2, SMOLLM2])
@given(text=TEXTS, ids=st.lists(st.integers(0, 400)))
@pytest.mark.slow
def test_byte_level_agrees_with_tokenizers(load, model, text, ids):
    original = original_of(model)
    assert load(model).encode(text) == original.encode(text)
    assert load(model).decode(ids) == original.decode_all([ids])[0]


@BYTE_LEVEL
@pytest.mark.parametrize("model", [GPT2, SMOLLM2])
@pytest.mark.slow
def test_characters_at_the_ends_of_each_class_split_as_in_the_original(load, model):
    table = stand_ins()
    ends = [code for code in range(1, len(table)) if table[code] != table[code - 1]]
    # "'s" stays whole after a letter, a number or a space, but not after anything else.
    text = "".join(f"{c}'s  {c}1" for end in ends for c in map(chr, (end - 1, end)))
    assert load(model).encode(text) == original_of(model).encode(text)


@pytest.mark.parametrize("alphabet", ["a", "ab", "aehlnost", "-=.", "01", "語の", " \n"])
@pytest.mark.slow
def test_long_words_merge_as_in_the_original(alphabet):
    rng = random.Random(0)
    words = ["".join(rng.choices(alphabet, k=length)) for length in (1023, 1025, 5001)]
    for model in (GPT2, SMOLLM2):
        expected = original_of(model).encode_all(words)
        assert list(map(load_numba(model).encode, words)) == expected


def edited_gpt2(tmp_path, edit):
    spec = json.loads(fetch(available(GPT2)).read_bytes())
    spec["model"]["merges"] = spec["model"]["merges"][:2000]
    edit(spec)
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    return str(tmp_path)


@BYTE_LEVEL
@pytest.mark.slow
def test_merges_in_any_order(load, tmp_path):
    model = edited_gpt2(tmp_path, lambda spec: random.Random(0).shuffle(spec["model"]["merges"]))
    text = PROSE + "".join(filter(str.isalpha, PROSE * 2))
    assert load(model).encode(text) == load_original(model).encode(text)


@given(
    st.lists(st.integers(0, 12), min_size=3, max_size=3, unique=True),
    st.lists(st.tuples(st.sampled_from(["<x>", "<y>", "<z>", "b", "c", ""]), st.integers(0, 20))),
)
def test_added_tokens_are_numbered_as_in_the_original(tmp_path_factory, ids, added):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    spec = {
        "added_tokens": [{"content": content, "id": id_, **flags} for content, id_ in added],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": dict(zip("abc", ids, strict=True)), "merges": []},
    }
    path = tmp_path_factory.getbasetemp() / "gaps.json"
    path.write_text(json.dumps(spec))
    ours, original = tokenizer.load(str(path)), load_original(str(path))
    wanted = original.encode("a<x>b<y><z>c")
    assert ours.encode("a<x>b<y><z>c") == wanted
    if len(set(wanted)) == len(wanted):
        assert ours.decode(wanted) == original.decode_all([wanted])[0]


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda spec: spec.update(normalizer={"type": "NFKC"}), "the normalizer NFKC"),
        (lambda spec: spec.update(pre_tokenizer=None), "the pre-tokenizer none"),
        (lambda spec: spec["pre_tokenizer"].update(add_prefix_space=True), "add_prefix_space"),
        (lambda spec: spec["model"].update(dropout=0.1), "dropout"),
        (lambda spec: spec["added_tokens"][0].update(lstrip=True), "lstrip"),
    ],
)
def test_what_the_byte_level_bpe_cannot_do_is_refused_by_name(tmp_path, edit, named):
    with pytest.raises(NotImplementedError, match=named):
        tokenizer.load(edited_gpt2(tmp_path, edit))


def test_a_unigram_model_is_refused():
    with pytest.raises(NotImplementedError, match="Precompiled"):
        tokenizer.load(available(T5))


def trained(path, **settings):
    model = io.BytesIO()
    usual = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter((PROSE + CODE).splitlines()),
        model_writer=model,
        vocab_size=600,
        minloglevel=2,
        **{"model_type": "bpe", "byte_fallback": True, **usual, **settings},
    )
    path.write_bytes(model.getvalue())
    return str(path)


@pytest.mark.parametrize(
    "settings",
    [{"add_dummy_prefix": False}, {"split_by_whitespace": False}, {"user_defined_symbols": "he,h"}],
)
def test_sentencepiece_settings(tmp_path, settings):
    verdict = checks.edges(
        beside_original(tokenizer.load, trained(tmp_path / "m.model", **settings))
    )
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"normalization_rule_name": "nmt_nfkc"}, "nmt_nfkc"),
        ({"byte_fallback": False}, "byte_fallback"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
    ],
)
def test_what_the_sentencepiece_bpe_cannot_do_is_refused_by_name(tmp_path, settings, named):
    with pytest.raises(NotImplementedError, match=named):
        tokenizer.load(trained(tmp_path / "m.model", **settings))


@given(text=TEXTS, ids=st.lists(st.integers(0, 3) | st.integers(0, 300)))
def test_sentencepiece_agrees_on_any_text_and_any_ids(text, ids):
    ours, original = sample_pair()
    assert ours.encode(text) == original.encode(text)
    assert ours.decode(ids) == original.decode_all([ids])[0]


@cache
def sample_pair():
    return tokenizer.load(sample_sentencepiece()), original_of(sample_sentencepiece())


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:5000], lambda whole: whole.replace(b"<unk>", b"<\xffnk>")]
)
def test_a_damaged_model_is_named(tmp_path, damage):
    (tmp_path / "cut.model").write_bytes(damage(Path(sample_sentencepiece()).read_bytes()))
    with pytest.raises(ValueError, match=r"cut\.model is cut off"):
        tokenizer.load(str(tmp_path / "cut.model"))


@pytest.mark.parametrize("name", ["mistral-v1.model", "f5-vocab.txt"])
@pytest.mark.slow
def test_published_models(outside_data, name):
    both = beside_original(
        tokenizer.load, str(outside_data / "tokenizers" / name), slice(0, None, 10)
    )
    assert checks.edges(both).passed
    assert checks.vocabulary(both).passed
    assert checks.unicode_between(both, texts.scalars()[::101]).passed


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("finished", [True, False])
def test_character_ids_are_line_numbers(tmp_path, start, newline, finished):
    entries = [" ", "a", "\u2028", "ang1", "⑥", "\u3008", "\u3009", "é"]
    path = tmp_path / "vocab.txt"
    path.write_bytes((start + newline.join(entries) + newline * finished).encode())
    ours = tokenizer.load(str(path))
    for each in (ours, load_original(str(path))):
        assert each.encode("a?é\u2028 ") == [1, 0, 7, 2, 0]
    assert ours.decode([3, 0, 7]) == "ang1 é"
    assert ours.encode_prompt("EGY", "a", "é") == [4, 5, 1, 0, 7, 6]
    assert ours.encode_prompt("EGY", "é", "a") == [4, 5, 7, 1, 6]
    with pytest.raises(ValueError, match="unknown dialect 'XYZ'"):
        ours.encode_prompt("XYZ", "", "")
    with pytest.raises(ValueError, match="not in the vocabulary"):
        ours.decode([-1])
