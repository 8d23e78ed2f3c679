"""The optional methods for `small_models.chat_model`, and a program that serves them."""

import codecs
import re
import struct
import sys
from itertools import accumulate
from types import SimpleNamespace

from perfpar.originals.tokenizer import BYTE_OF_LETTER
from perfpar.suites.tokenizer.originals import load_original
from tests.suites.serving import ints, serve


def bytes_of(right, id_):
    return bytes(BYTE_OF_LETTER[letter] for letter in right.piece(id_))


def encode_plain(right, text):
    from tokenizers import Tokenizer, pre_tokenizers

    if not hasattr(right, "model"):
        right.model = Tokenizer.from_file(str(right.original.path)).model
    split = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    ids = []
    for part in re.split("(<think>)", text):
        words = [token.id for word, _ in split(part) for token in right.model.tokenize(word)]
        ids += right.encode(part) if part == "<think>" else words
    return ids


def offsets(right, text):
    owner = [at for at, character in enumerate(text) for _ in character.encode()]
    ends = [0, *accumulate(len(bytes_of(right, id_)) for id_ in right.encode(text))]
    return [(owner[ends[n]], owner[ends[n + 1] - 1] + 1) for n in range(len(ends) - 1)]


def stream(right):
    state = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda id_: state.decode(bytes_of(right, id_))


def chat(right, messages, add_generation_prompt, default="<|start|>system\nBe helpful.<|end|>\n"):
    text = "<s>" + default * (messages[0]["role"] != "system")
    for role, content in (each.values() for each in messages):
        text += f"<|start|>{role}\n{content.strip() if role == 'assistant' else content}<|end|>\n"
    return right.encode(text + "<|start|>assistant\n" * add_generation_prompt)


RIGHT = {
    "encode_plain": encode_plain,
    "encode_input": lambda right, text: [0, *right.encode(text), 1],
    "offsets": offsets,
    "stream": stream,
    "chat": chat,
}


def operations(model, picky):
    original = load_original(model)
    right = SimpleNamespace(encode=original.encode, piece=original.piece, original=original)
    streams = {}

    def encode(*texts):
        if picky and any(b"\0" in text for text in texts):
            raise NotImplementedError("NUL")
        return [ints(right.encode(text.decode())) for text in texts]

    def decode(*_):
        raise NotImplementedError("ids")

    def step(numbers):
        slot, id_ = struct.unpack("<2i", numbers)
        if id_ == -1:
            streams[slot] = stream(right)
        return [b"" if id_ == -1 else streams[slot](id_).encode()]

    def converse(prompted, *parts):
        pairs = zip(parts[::2], parts[1::2], strict=True)
        messages = [{"role": role.decode(), "content": text.decode()} for role, text in pairs]
        return [ints(chat(right, messages, *struct.unpack("<i", prompted)))]

    optional = {
        9: lambda text: [ints(encode_plain(right, text.decode()))],
        10: lambda text: [ints(RIGHT["encode_input"](right, text.decode()))],
        11: lambda text: [ints(offsets(right, text.decode()))],
        12: step,
        13: converse,
    }
    return {4: encode, 5: decode} | ({} if picky else optional)


if __name__ == "__main__":
    serve(lambda model, dtype: operations(model, sys.argv[1] == "picky"))
