"""Right decoders written in different ways. The faults are subclasses of these."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401
import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn

from perfpar.engine.hub import model_file


def read(model):
    config = json.loads(Path(model_file(model, "config.json")).read_bytes())
    weights = load_file(model_file(model, "model.safetensors"))
    weights.setdefault("lm_head.weight", weights["model.embed_tokens.weight"])
    return config, {name.removesuffix(".weight"): value for name, value in weights.items()}


class NumpyDecoder:
    """Complex rotations, a cache that is concatenated, and products summed from the far end."""

    real = np.float32

    def __init__(self, model):
        self.config, weights = read(model)
        self.weights = {name: value.astype(self.real) for name, value in weights.items()}
        self.epsilon = self.config["rms_norm_eps"]
        self.theta = self.config["rope_theta"]
        self.heads = self.config["num_attention_heads"]
        self.size = self.config["hidden_size"] // self.heads
        self.cache = {}

    def linear(self, x, name):
        weight, half = self.weights[name], x.shape[1] // 2
        return x[:, half:] @ weight[:, half:].T + x[:, :half] @ weight[:, :half].T

    def norm(self, x, name):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + self.epsilon) * self.weights[name]

    def activation(self, x):
        return x * (1 + np.tanh(x / 2)) / 2

    def angles(self, positions):
        frequencies = self.theta ** (-2 * np.arange(self.size // 2) / self.size)
        return positions.astype(self.real)[:, None] * frequencies.astype(self.real)

    def rotate(self, x, position):
        turned = x[..., : self.size // 2] + 1j * x[..., self.size // 2 :]
        turned = turned * np.exp(1j * self.angles(position + np.arange(x.shape[1])))
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def restart(self):
        self.cache = {}

    def remember(self, name, new, position):
        self.cache[name] = np.concatenate([self.cache.get(name, new[:, :0]), new], axis=1)
        return self.cache[name]

    def visible(self, queries, keys):
        return np.tri(queries, keys, keys - queries, dtype=bool)

    def share(self, x):
        return np.repeat(x, self.heads // len(x), axis=0)

    def attend(self, x, prefix, position):
        q, k, v = (
            self.linear(x, f"{prefix}.{part}_proj").reshape(len(x), -1, self.size).swapaxes(0, 1)
            for part in "qkv"
        )
        k = self.share(self.remember(f"{prefix}.k", self.rotate(k, position), position))
        v = self.share(self.remember(f"{prefix}.v", v, position))
        scores = (self.rotate(q, position) * self.size**-0.5) @ k.swapaxes(1, 2)
        scores = np.where(self.visible(*scores.shape[1:]), scores, -np.inf)
        weights = np.exp(scores - scores.max(2, keepdims=True))
        mixed = weights @ v / weights.sum(2, keepdims=True)
        return self.linear(mixed.swapaxes(0, 1).reshape(len(x), -1), f"{prefix}.o_proj")

    def layer(self, x, number, position):
        prefix = f"model.layers.{number}"
        normed = self.norm(x, f"{prefix}.input_layernorm")
        x = x + self.attend(normed, f"{prefix}.self_attn", position)
        normed = self.norm(x, f"{prefix}.post_attention_layernorm")
        gate, up = (self.linear(normed, f"{prefix}.mlp.{part}_proj") for part in ("gate", "up"))
        return x + self.linear(self.activation(gate) * up, f"{prefix}.mlp.down_proj")

    def states(self, ids, position):
        if position == 0:
            self.restart()
        states = [self.weights["model.embed_tokens"][ids]]
        for number in range(self.config["num_hidden_layers"]):
            states.append(self.layer(states[-1], number, position))
        return states

    def logits(self, state):
        return self.linear(self.norm(state, "model.norm"), "lm_head")

    def forward(self, ids, position):
        return self.logits(self.states(ids, position)[-1])


class NumpyWithLayers(NumpyDecoder):
    def forward_layers(self, ids, position):
        states = self.states(ids, position)
        return self.logits(states[-1]), states


class Float64Decoder(NumpyDecoder):
    real = np.float64


class TwoPartBlock(nn.Module):
    """Hands on its last addition for the next norm to make, and takes keys a tile at a time."""

    def __init__(self, config, weights, prefix):
        super().__init__()
        self.config, self.keys, self.values = config, {}, {}
        self.w = {n.split(".")[-1]: w for n, w in weights.items() if n.startswith(prefix)}

    def norm(self, x, gains):
        return gains * x * torch.rsqrt(x.square().mean(-1, True) + self.config["rms_norm_eps"])

    def attend(self, x, position):
        size = self.config["hidden_size"] // self.config["num_attention_heads"]
        q, k, v = ((x @ self.w[f"{part}_proj"].T).unflatten(1, (-1, size)) for part in "qkv")
        at = torch.arange(position, position + len(x))
        angles = at[:, None, None] / self.config["rope_theta"] ** (torch.arange(0, size, 2) / size)
        cos, sin = angles.cos(), angles.sin()
        q, k = (
            torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
            for a, b in (q.chunk(2, -1), k.chunk(2, -1))
        )
        self.keys = torch.cat([self.keys, k]) if position else k
        self.values = torch.cat([self.values, v]) if position else v
        q = q.unflatten(1, (k.shape[1], -1))
        top, total, mixed = torch.tensor(-torch.inf), 0, 0
        for start in range(0, len(self.keys), 200):
            keys, values = self.keys[start : start + 200], self.values[start : start + 200]
            future = start + torch.arange(len(keys)) > at[:, None, None, None]
            scores = torch.einsum("tgrd,sgd->tgrs", q, keys).masked_fill(future, -torch.inf)
            scores = scores / size**0.5
            old, top = top, torch.maximum(top, scores.amax(-1, True))
            weights, fade = (scores - top).exp(), (old - top).exp()
            total = total * fade + weights.sum(-1, True)
            mixed = mixed * fade + torch.einsum("tgrs,sgd->tgrd", weights, values)
        return (mixed / total).flatten(1) @ self.w["o_proj"].T

    def forward(self, added, stream, position):
        stream = added if stream is None else stream + added
        stream = stream + self.attend(self.norm(stream, self.w["input_layernorm"]), position)
        x = self.norm(stream, self.w["post_attention_layernorm"])
        gate, up = x @ self.w["gate_proj"].T, x @ self.w["up_proj"].T
        return (gate * gate.sigmoid() * up) @ self.w["down_proj"].T, stream


class TiledTorchDecoder(nn.Module):
    def __init__(self, model):
        super().__init__()
        config, weights = read(model)
        self.w = {name: torch.tensor(value.astype(np.float32)) for name, value in weights.items()}
        self.blocks = nn.ModuleList(
            TwoPartBlock(config, self.w, f"model.layers.{number}.")
            for number in range(config["num_hidden_layers"])
        )

    def forward(self, ids, position):
        added, stream = self.w["model.embed_tokens"][torch.tensor(ids)], None
        for block in self.blocks:
            added, stream = block(added, stream, position)
        return block.norm(stream + added, self.w["model.norm"]) @ self.w["lm_head"].T
