"""T5 as a foreign engine runs it: the encoder once, then one cached step for each token."""

import numpy as np


class T5:
    def __init__(self, model):
        self.config = model.config
        self.weights = {name: x.float().numpy() for name, x in model.state_dict().items()}

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T

    def norm(self, name, x):
        squares = (x * x).mean(-1, keepdims=True) + self.config.layer_norm_epsilon
        return x / np.sqrt(squares) * self.weights[f"{name}.weight"]

    def heads(self, name, x):  # [head, token, width]
        return self.linear(name, x).reshape(len(x), self.config.num_heads, -1).swapaxes(0, 1)

    def keys_values(self, name, x):
        return np.stack([self.heads(f"{name}.k", x), self.heads(f"{name}.v", x)])

    def attend(self, name, x, keys_values, bias=0):
        keys, values = keys_values
        scores = self.heads(f"{name}.q", x) @ keys.swapaxes(1, 2) + bias
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ values
        return self.linear(f"{name}.o", mixed.swapaxes(0, 1).reshape(len(x), -1))

    def feed_forward(self, layer, x):
        wide = self.linear(f"{layer}.DenseReluDense.wi", self.norm(f"{layer}.layer_norm", x))
        return x + self.linear(f"{layer}.DenseReluDense.wo", np.maximum(wide, 0))

    def bucket(self, distance, buckets):
        exact, farthest = buckets // 2, self.config.relative_attention_max_distance
        steps = np.log2(np.maximum(distance, 1) / exact) / np.log2(farthest / exact) * exact
        return np.where(distance < exact, distance, exact + steps.astype(int)).clip(0, buckets - 1)

    def bias(self, stack, buckets):
        name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        return self.weights[name][buckets].transpose(2, 0, 1)

    def encode(self, ids):
        ahead = np.arange(len(ids)) - np.arange(len(ids))[:, None]
        half = self.config.relative_attention_num_buckets // 2
        bias = self.bias("encoder", self.bucket(abs(ahead), half) + half * (ahead > 0))
        x = self.weights["shared.weight"][ids]
        for n in range(self.config.num_layers):
            layer = f"encoder.block.{n}.layer"
            name, normed = f"{layer}.0.SelfAttention", self.norm(f"{layer}.0.layer_norm", x)
            x = x + self.attend(name, normed, self.keys_values(name, normed), bias)
            x = self.feed_forward(f"{layer}.1", x)
        return self.norm("encoder.final_layer_norm", x)

    def start(self, encoded):
        layers = range(self.config.num_decoder_layers)
        names = (f"decoder.block.{n}.layer.1.EncDecAttention" for n in layers)
        self.cross = [self.keys_values(name, encoded) for name in names]
        self.past = [[] for _ in layers]

    def step(self, token, position):
        behind = np.maximum(position - np.arange(len(self.past[0]) + 1), 0)[None]
        bias = self.bias("decoder", self.bucket(behind, self.config.relative_attention_num_buckets))
        x = self.weights["shared.weight"][[token]]
        for n, (past, cross) in enumerate(zip(self.past, self.cross, strict=True)):
            layer = f"decoder.block.{n}.layer"
            name, normed = f"{layer}.0.SelfAttention", self.norm(f"{layer}.0.layer_norm", x)
            past.append(self.keys_values(name, normed))
            x = x + self.attend(name, normed, np.concatenate(past, axis=2), bias)
            normed = self.norm(f"{layer}.1.layer_norm", x)
            x = x + self.attend(f"{layer}.1.EncDecAttention", normed, cross)
            x = self.feed_forward(f"{layer}.2", x)
        x = self.norm("decoder.final_layer_norm", x) * self.config.d_model**-0.5
        return self.linear("lm_head", x)[0]

    def run(self, input_ids, attention_mask, decoder_input_ids):
        rows = []
        for ids, mask, tokens in zip(input_ids, attention_mask, decoder_input_ids, strict=True):
            self.start(self.encode(ids[mask == 1]))
            rows.append([self.step(token, position) for position, token in enumerate(tokens)])
        return rows


class KeepsItsFirstEncoding(T5):
    """Its encoder's outputs are cached by their shape, which all calls here share."""

    first = None

    def run(self, input_ids, attention_mask, decoder_input_ids):
        self.first = self.first or (input_ids, attention_mask)
        return super().run(*self.first, decoder_input_ids)


class StaleCrossCache(T5):
    cross = None

    def start(self, encoded):
        before = self.cross
        super().start(encoded)
        self.cross = before or self.cross


class LosesCrossCache(T5):
    def step(self, token, position):
        logits = super().step(token, position)
        self.cross = [np.zeros_like(each) for each in self.cross]
        return logits


class PositionOffByOne(T5):
    def step(self, token, position):
        return super().step(token, position - 1)


class IgnoresPadding(T5):
    def run(self, input_ids, attention_mask, decoder_input_ids):
        return super().run(input_ids, np.ones_like(attention_mask), decoder_input_ids)


class WrongFarBucket(T5):
    def bucket(self, distance, buckets):
        is_far = distance > self.config.relative_attention_max_distance
        return super().bucket(distance, buckets) - is_far
