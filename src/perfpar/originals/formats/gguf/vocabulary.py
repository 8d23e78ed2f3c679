"""A GGUF file's vocabulary as Hugging Face's files, which then give the ids that llama.cpp does."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4


@dataclass(frozen=True)
class _Splitting:
    patterns: tuple[str, ...]  # each cuts the pieces that the one before it left
    is_tiktoken: bool = False  # a piece that is a token is taken whole, and BOS is the default


_SUFFIX, _LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = f"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_SIGNS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
_GPT4 = rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"
_GPT4O = rf"{_CASED}{_SUFFIX}?|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_TEKKEN = rf"{_CASED}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_QWEN2 = _GPT4.replace("{1,3}", "")
_QWEN35 = _QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s", r"[^\s\p{M}")
_DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES,
)
SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2 phi-2 olmo mpt": _Splitting((_GPT2,)),
        "smollm starcoder refact": _Splitting((r"\p{N}", _GPT2)),
        "llama-bpe llama3 llama-v3 falcon3 pixtral": _Splitting((_GPT4,), is_tiktoken=True),
        "dbrx smaug-bpe glm4 chatglm-bpe": _Splitting((_GPT4,)),
        "qwen2 deepseek-r1-qwen": _Splitting((_QWEN2,)),
        "qwen35": _Splitting((_QWEN35,)),
        "gpt-4o": _Splitting((_GPT4O,)),
        "tekken": _Splitting((_TEKKEN,), is_tiktoken=True),
        "deepseek-v3": _Splitting(_DEEPSEEK3),
    }.items()
    for name in names.split()
}

# llama.cpp ends a reply at any token that is spelt so, whatever the file says.
ENDINGS = (
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<end_of_turn>", "<end_of_utterance>"),
    *("</s>", "<eos>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<turn|>", "<|tool_response>"),
    "<｜end▁of▁sentence｜>",
)
# It also ends at one token of each of these roles, which it finds by name if no key gives it.
ROLES = {
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
    "eot": (),
    "eom": (),
}


def _endings(keys: Mapping[str, Any], ids: Mapping[str, int]) -> set[int]:
    found = {ids[text] for text in ENDINGS if text in ids}
    for role, texts in ROLES.items():
        named = [keys.get(f"{role}_token_id"), *(ids.get(text) for text in texts)]
        found.update([each for each in named if each is not None][:1])
    return found


def _byte_level(keys: Mapping[str, Any], splitting: _Splitting) -> Json:
    steps: list[Json] = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    letters = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    letters["use_regex"] = False
    merges = [merge.split(" ", 1) for merge in keys["merges"]]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, letters]},
        "decoder": letters,
        "model": {"merges": merges, "ignore_merges": splitting.is_tiktoken},
    }


def _sentencepiece(keys: Mapping[str, Any], ids: Mapping[str, int], kinds: list[int]) -> Json:
    """Any two pieces that spell a third are merged, in the order of the third one's score."""
    scores = keys.get("scores") or [0] * len(kinds)
    merges = sorted(
        # Among equal scores, as runs of spaces have, the leftmost wins, and so grows further.
        (-scores[n], -cut, text[:cut], text[cut:])
        for text, n in ids.items()
        if kinds[n] == _NORMAL
        for cut in range(1, len(text))
        if text[:cut] in ids and text[cut:] in ids
    )
    spelling: list[Json] = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    decoding: list[Json] = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}]
    decoding += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if keys.get("add_space_prefix", True):
        spelling.append({"type": "Prepend", "prepend": "▁"})
        decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": spelling},
        "decoder": {"type": "Sequence", "decoders": decoding},
        "model": {"merges": [merge[2:] for merge in merges], "byte_fallback": True},
    }


def _framing(before: list[str], after: list[str], ids: Mapping[str, int]) -> Json:
    def framed(name: str) -> list[Json]:
        first, last = (
            [{"SpecialToken": {"id": x, "type_id": 0}} for x in y] for y in (before, after)
        )
        return [*first, {"Sequence": {"id": name, "type_id": 0}}, *last]

    return {
        "type": "TemplateProcessing",
        "single": framed("A"),
        "pair": framed("A") + framed("B"),
        "special_tokens": {x: {"id": x, "ids": [ids[x]], "tokens": [x]} for x in before + after},
    }


def tokenizer_files(metadata: Mapping[str, Any]) -> dict[str, Json]:
    """By their names. There is no tokenizer where it is not known how llama.cpp splits a text."""
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    if not (tokens := keys.get("tokens")):
        return {}
    ids = {text: n for n, text in enumerate(tokens)}
    is_sentencepiece = keys.get("model") == "llama"
    defaults = {"bos": 1, "eos": 2} if is_sentencepiece else {"bos": 11, "eos": 11}
    roles = {role: keys.get(f"{role}_token_id", n) for role, n in defaults.items()}
    controls = _endings(keys, ids)
    endings = controls | {roles["eos"]}
    # In gpt-oss and Solar, <|end|> only ends a part of a reply.
    if {"<|return|>", "<|call|>"} <= ids.keys() or {"<|calls|>", "<|flush|>"} <= ids.keys():
        endings.discard(ids.get("<|end|>"))
    if "<|tool_response>" in ids:  # Gemma 4's </s> is HTML
        endings.discard(ids.get("</s>"))
    ordered = sorted(endings, key=lambda n: (n != roles["eos"], n))
    files = {"generation_config.json": {"bos_token_id": roles["bos"], "eos_token_id": ordered}}

    kinds = keys.get("token_type") or [_NORMAL] * len(tokens)
    kinds = [_CONTROL if n in controls else kind for n, kind in enumerate(kinds)]
    if is_sentencepiece:
        tokenizer, adds_bos = _sentencepiece(keys, ids, kinds), True
    elif keys.get("model") == "gpt2" and (splitting := SPLITTINGS.get(keys.get("pre", ""))):
        tokenizer, adds_bos = _byte_level(keys, splitting), splitting.is_tiktoken
        pairs = tokenizer["model"]["merges"]  # `tokenizers` refuses any that it cannot spell
        pairs[:] = [x for x in pairs if len(x) == 2 and all(y in ids for y in (*x, "".join(x)))]
    else:
        return files
    tokenizer["model"] |= {"type": "BPE", "vocab": ids}
    # llama.cpp knows by its name that Phi-3's special tokens swallow the spaces after them.
    is_phi3 = any(x in metadata.get("general.name", "").lower() for x in ("phi-3", "phi3"))
    tokenizer["added_tokens"] = [
        {"id": n, "content": text, "special": kinds[n] != _USER_DEFINED}
        | {"single_word": False, "lstrip": False, "normalized": False}
        | {"rstrip": is_phi3 and text not in ("<unk>", "<s>", "<|endoftext|>")}
        for text, n in ids.items()
        if text and kinds[n] in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    named = {f"{role}_token": tokens[n] for role, n in roles.items()}
    before = [named["bos_token"]] if keys.get("add_bos_token", adds_bos) else []
    after = [named["eos_token"]] if keys.get("add_eos_token") else []
    tokenizer["post_processor"] = _framing(before, after, ids)
    settings: Json = {"tokenizer_class": "TokenizersBackend", **named}
    # Without a map, which here names no code, AutoTokenizer would use Qwen's own splitting.
    settings["auto_map"] = {"AutoTokenizer": ["", None]}
    if template := metadata.get("tokenizer.chat_template"):
        settings["chat_template"] = template
    return files | {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}
