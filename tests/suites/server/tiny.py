"""A two-layer Llama with seeded weights, a tokenizer and a chat template, saved as a model."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from perfpar.originals.texts import MAIN

HIDDEN, HEADS, MLP, LAYERS = 32, 2, 48, 2
TEMPLATE = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}<|turn|>system\nBe kind.<|end|>\n"
    "{% endif %}{% for t in tools or [] %}<|turn|>tool\n{{ t | tojson }}<|end|>\n{% endfor %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
    "{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
SPECIAL = ["<s>", "<|end|>", "<|turn|>"]


def _byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=380, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([MAIN], trainer)
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    table = {chr(b): b for b in printable} | {chr(256 + n): b for n, b in enumerate(others)}
    return tokenizer, lambda piece: bytes(table[character] for character in piece)


def _sentencepiece():
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    trainer = trainers.BpeTrainer(vocab_size=150, show_progress=False)
    learner.train_from_iterator([MAIN.encode("ascii", "ignore").decode()], trainer)
    learnt = json.loads(learner.to_str())["model"]
    pieces = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocab, merges = {p: id for id, p in enumerate(pieces)}, list(map(tuple, learnt["merges"]))
    tokenizer = Tokenizer(models.BPE(vocab, merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = learner.pre_tokenizer
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )

    def as_bytes(piece):
        is_byte = piece.startswith("<0x")
        return bytes.fromhex(piece[3:5]) if is_byte else piece.replace("▁", " ").encode()

    return tokenizer, as_bytes


def _weights(pieces, tame):
    """Channels 0 and 1 make it write whole characters, of one or two bytes, and end at times."""
    random = np.random.default_rng(3)

    def matrix(outputs, inputs, gain):
        return random.normal(0, gain / inputs**0.5, (outputs, inputs))

    embedding, head = random.normal(size=(len(pieces), HIDDEN)), matrix(len(pieces), HIDDEN, 2.5)
    first = np.array([piece[0] for piece in pieces])
    leads, follows = (first >= 0xD0) & (first < 0xD8), (first >= 0x80) & (first < 0xC0)
    plain = ((first >= 32) & (first < 127)) | (first == 10)
    embedding[:, 0], embedding[:, 1] = 1, np.where(leads, 1, -1)
    head[:, :2] = 0
    if tame:
        head[:, 0] = np.where(plain | leads | follows, 0, -40) + 3 * leads
        head[:, 1] = np.where(follows, 15, -15)
        head[:3, 0] = -40, 3, -40
    weights = {"model.embed_tokens": embedding, "lm_head": head, "model.norm": np.ones(HIDDEN)}
    for layer in range(LAYERS):
        parts = {f"self_attn.{n}_proj": matrix(HIDDEN, HIDDEN, 1.4) for n in "qkvo"}
        parts |= {f"mlp.{n}_proj": matrix(MLP, HIDDEN, 1) for n in ("gate", "up")}
        parts["mlp.down_proj"] = matrix(HIDDEN, MLP, 0.7)
        parts["self_attn.o_proj"][:2] = parts["mlp.down_proj"][:2] = 0
        parts |= {f"{n}_layernorm": np.ones(HIDDEN) for n in ("input", "post_attention")}
        weights |= {f"model.layers.{layer}.{name}": value for name, value in parts.items()}
    return {f"{name}.weight": value.astype(np.float32) for name, value in weights.items()}


def write_model(folder, sentencepiece=False, tame=True, positions=1024):
    tokenizer, as_bytes = _sentencepiece() if sentencepiece else _byte_level()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    pieces = [as_bytes(tokenizer.id_to_token(id)) for id in range(tokenizer.get_vocab_size())]
    documents = {
        "config": {
            "model_type": "llama",
            "hidden_size": HIDDEN,
            "intermediate_size": MLP,
            "num_attention_heads": HEADS,
            "num_hidden_layers": LAYERS,
            "max_position_embeddings": positions,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10_000.0,
            "tie_word_embeddings": False,
            "vocab_size": len(pieces),
            "bos_token_id": 0,
            "eos_token_id": 1,
        },
        "tokenizer_config": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<s>",
            "eos_token": "<|end|>",
            "chat_template": TEMPLATE,
        },
        "pieces": [piece.hex() for piece in pieces],  # for the tests' server
    }
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file(_weights(pieces, tame), folder / "model.safetensors", {"format": "pt"})
    return folder
