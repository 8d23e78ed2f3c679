"""The arguments of a softmax call, and recipes that make them at any size."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from perfpar.core.arrays import Array


@dataclass(frozen=True)
class SoftmaxInputs:
    """The contract's arguments, by their names."""

    logits: Array  # [batch, beams, padded_vocab]
    vocab_size: int
    bias: Array | None
    temperature: Array | None
    end_ids: Array
    finished: Array
    beam_widths: Array
    batch_slots: Array
    normalize: bool

    @property
    def in_use(self) -> Array:
        """[batch, beams]: the beams that are judged."""
        return np.arange(self.logits.shape[1]) < self.beam_widths[self.batch_slots, None]


Pattern = Callable[[SoftmaxInputs, np.random.Generator], SoftmaxInputs]


@dataclass(frozen=True)
class Recipe:
    """A kind of input. The defaults are the main case."""

    batch: int = 16
    beams: int = 1
    vocab: int = 51_000
    padding: int = 200
    bias: bool = True
    temperature: bool = True
    normalize: bool = True
    finished: float = 0.3
    row_buffers: bool = False
    shuffled_slots: bool = False
    pattern: Pattern | None = None  # makes the input a hard one

    def __str__(self) -> str:
        traits = {
            "bias": self.bias,
            "temperature": self.temperature,
            "logits out": not self.normalize,
            "row buffers": self.row_buffers,
            "shuffled slots": self.shuffled_slots,
            f"{self.finished:.0%} finished": self.finished,
            self.pattern.__name__.replace("_", " ") if self.pattern else "": self.pattern,
        }
        shape = f"{self.batch} × {self.beams} × {self.vocab:,} + {self.padding} padding"
        return ", ".join([shape, *(trait for trait, holds in traits.items() if holds)])

    def make(self, dtype: str, seed: int = 0) -> SoftmaxInputs:
        random = np.random.default_rng([seed, self.batch, self.beams, self.vocab])
        slots = 2 * self.batch
        batch_slots = np.arange(0, slots, 2)
        if self.shuffled_slots:
            batch_slots = random.permutation(slots)[: self.batch]
        # Slots in use range from all beams down to one. The others are narrow, so that a width
        # read from the wrong slot leaves beams undone.
        beam_widths = np.ones(slots, np.int64)
        beam_widths[batch_slots] = np.linspace(self.beams, 1, self.batch).round()
        end_ids = random.integers(0, self.vocab, slots)
        inputs = SoftmaxInputs(
            logits=_uniform(random, (self.batch, self.beams, self.vocab + self.padding), dtype),
            vocab_size=self.vocab,
            bias=_uniform(random, (self.vocab,), dtype) if self.bias else None,
            temperature=random.uniform(0.8, 2, slots).astype("f4") if self.temperature else None,
            end_ids=end_ids,
            finished=random.random((slots, self.beams)) < self.finished,
            beam_widths=beam_widths,
            batch_slots=batch_slots,
            normalize=self.normalize,
        )
        # An exact share of the judged beams is finished, so that no input lacks either kind.
        rows, beams = np.nonzero(inputs.in_use)
        done = random.permutation(len(rows)) < round(self.finished * len(rows))
        inputs.finished[batch_slots[rows], beams] = done
        for slot, end_id in zip(batch_slots[rows[done]], (self.vocab - 1, 0), strict=False):
            end_ids[slot] = end_id
        return self.pattern(inputs, random) if self.pattern else inputs


def _uniform(random: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    return (random.random(shape, np.float32) * 6 - 3).astype(dtype)


def in_the_hundreds(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """Rows far above and far below zero, where exp overflows or vanishes."""
    offsets = random.uniform(150, 400, (len(inputs.logits), 1, 1))
    offsets[1::2] *= -1
    return replace(inputs, logits=(inputs.logits + offsets).astype(inputs.logits.dtype))


def widely_spread(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """Probabilities over some thirty orders of magnitude."""
    return replace(inputs, logits=inputs.logits * 8)


def nearly_flat(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """The sum of exponentials nears the size of the vocabulary, which float16 cannot hold."""
    return replace(inputs, logits=inputs.logits / 8)


def with_a_long_faint_tail(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """A float16 partial sum that holds one of the first tokens drops each later one."""
    logits = inputs.logits / 8
    logits[..., 1024:] -= 8.5
    return replace(inputs, logits=logits)


def at_temperature_1e_4(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """The scaled logits leave float16's range. One token leads, so rounding decides nothing."""
    logits = inputs.logits * 4
    np.put_along_axis(logits, _one_column_a_beam(inputs, random), 13, axis=2)
    logits[1::2] -= 16  # scaled, these lead from below a mask of -1e4, but above float16's lowest
    return replace(inputs, logits=logits, temperature=np.full(len(inputs.end_ids), 1e-4, "f4"))


def from_cold_to_hot(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """The logits shrink with the temperature, so that a floor or a cap on it shows."""
    heat = np.geomspace(5e-4, 20, len(inputs.logits), dtype="f4")
    temperature = np.ones(len(inputs.end_ids), "f4")
    temperature[inputs.batch_slots] = heat
    logits = (inputs.logits * heat[:, None, None]).astype(inputs.logits.dtype)
    return replace(inputs, logits=logits, temperature=temperature)


def in_the_ten_thousands(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """One token leads, unless the logits are clipped."""
    logits = inputs.logits * 8000
    np.put_along_axis(logits, _one_column_a_beam(inputs, random), 30_000, axis=2)
    return replace(inputs, logits=logits)


def with_one_forced_token(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """A bias that overflows exp unless the maximum is taken after it."""
    bias = _uniform(random, (inputs.vocab_size,), inputs.logits.dtype.name)
    bias[random.integers(inputs.vocab_size)] = 200
    return replace(inputs, bias=bias)


def with_high_padding(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    inputs.logits[..., inputs.vocab_size :] = 1000
    return inputs


def with_infinite_blocks(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """All is -inf but a stretch at the start, in the middle or at the end of each row."""
    vocab, kept = inputs.vocab_size, max(2, inputs.vocab_size // 20)
    for row, start in enumerate(np.linspace(vocab - kept, 0, len(inputs.logits)).astype(int)):
        inputs.logits[row, :, :start] = inputs.logits[row, :, start + kept : vocab] = -np.inf
    return inputs


def after_top_k(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    words = inputs.logits[..., : inputs.vocab_size]
    kept = min(50, (inputs.vocab_size + 1) // 2)
    words[words < np.sort(words.astype("f4"))[..., [-kept]]] = -np.inf
    return inputs


def masked_with_the_lowest_value(
    inputs: SoftmaxInputs, random: np.random.Generator
) -> SoftmaxInputs:
    logits = with_infinite_blocks(inputs, random).logits
    return replace(inputs, logits=np.maximum(logits, np.finfo(logits.dtype).min))


def with_banned_tokens(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    """A bias of -inf on the first half of the vocabulary, where some end ids lie."""
    bias = _uniform(random, (inputs.vocab_size,), inputs.logits.dtype.name)
    bias[: inputs.vocab_size // 2] = -np.inf
    return replace(inputs, bias=bias)


def with_one_live_token(inputs: SoftmaxInputs, random: np.random.Generator) -> SoftmaxInputs:
    columns = _one_column_a_beam(inputs, random)
    logits = np.full_like(inputs.logits, -np.inf)
    np.put_along_axis(logits, columns, np.take_along_axis(inputs.logits, columns, axis=2), axis=2)
    return replace(inputs, logits=logits)


def _one_column_a_beam(inputs: SoftmaxInputs, random: np.random.Generator) -> Array:
    columns = random.integers(0, inputs.vocab_size, (*inputs.logits.shape[:2], 1))
    columns[0], columns[-1] = inputs.vocab_size - 1, 0
    return columns
