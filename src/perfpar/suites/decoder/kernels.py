"""Two kernels of a decoder on their own, with inputs that no one model would give them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfpar.case import Case, Context, Trial
from perfpar.parity import Status, Verdict, judge_ids, judge_tensor, worst
from perfpar.parity.exact import wrong_shape
from perfpar.suites.decoder.precisions import INT8_BLOCK, SCHEMES, Scheme

Array = NDArray[Any]

_ROWS = (1, 2, 7, 64)
# Outputs × inputs: SmolLM2's, one that fills every tile, and ones that leave tiles part empty.
_SHAPES = ((192, 576), (64, 1536), (128, 256), (33, 160), (70, 100))
_GROUP_SIZES = (16, 32, 64, 128)
_TIMED_SHAPE = (1536, 576)
_SMOLLM2_PACKED_BYTES = 86_000_000  # nibbles, scales and zero points


@dataclass(frozen=True)
class _Matrix:
    arguments: tuple[Array, Array, Array, int]
    weights: Array  # float64, [outputs, inputs]

    @classmethod
    def random(cls, outputs: int, inputs: int, group_size: int, symmetric: bool) -> "_Matrix":
        random = np.random.default_rng([outputs, inputs, group_size, symmetric])
        groups = -(-inputs // group_size)
        levels = random.integers(0, 16, (outputs, groups, group_size), dtype=np.uint8)
        scales = random.uniform(0.002, 0.03, (outputs, groups)).astype(np.float32)
        zero_points = random.integers(0, 16, (outputs, groups), dtype=np.uint8)
        if symmetric:
            zero_points[:] = 8
        weights = (levels.astype(np.float64) - zero_points[..., None]) * scales[..., None]
        nibbles = levels[..., 0::2] + 16 * levels[..., 1::2]
        return cls((nibbles, scales, zero_points, inputs), weights.reshape(outputs, -1)[:, :inputs])

    def bind(self, context: Context) -> Any:
        """The implementation's function for multiplying by this matrix."""
        nibbles, scales, zero_points, inputs = self.arguments
        keywords = {"dtype": context.dtype} if context.accepts("dtype") else {}
        return context.target(nibbles.copy(), scales.copy(), zero_points.copy(), inputs, **keywords)


def _plain_product(x: Array, weights: Array, scheme: Scheme, group_size: int) -> Array:
    """Summed term by term in float32, which no right kernel does worse than."""
    if scheme.int8_inputs:
        size = max(group_size, INT8_BLOCK)
        blocks = np.pad(x, ((0, 0), (0, -x.shape[1] % size))).reshape(len(x), -1, size)
        steps = np.abs(blocks).max(axis=2, keepdims=True) / 127
        x = (np.rint(blocks / steps) * steps).reshape(len(x), -1)[:, : x.shape[1]]
    x, weights = (a.astype(scheme.activations).astype(np.float32) for a in (x, weights))
    total = np.zeros((len(x), len(weights)), np.float32)
    for column, row in zip(x.T, np.ascontiguousarray(weights.T), strict=True):
        total += column[:, None] * row
    return total.astype(scheme.activations)


def _matmul_verdicts(context: Context) -> Iterator[Verdict]:
    scheme = SCHEMES[context.dtype]
    settings = list(product([_TIMED_SHAPE], [32], [False]))
    settings += product(_SHAPES, _GROUP_SIZES, (False, True))
    for done, ((outputs, inputs), group_size, symmetric) in enumerate(settings):
        context.progress(done, len(settings))
        matrix = _Matrix.random(outputs, inputs, group_size, symmetric)
        try:
            multiply = matrix.bind(context)
        except NotImplementedError:
            if group_size == 32:  # the one size that every kernel must take
                raise
            continue
        x = np.random.default_rng(done).normal(size=(max(_ROWS), inputs)).astype(np.float32)
        want = x @ matrix.weights.T
        baseline = _plain_product(x, matrix.weights, scheme, group_size)
        zero_points = "zero points of 8" if symmetric else "varied zero points"
        for rows in _ROWS:
            got = context.fetch(multiply(x[:rows].copy()))
            # The reference's own rows make up the number, so that even a few values are held
            # to a tolerance that comes from many.
            verdict = wrong_shape(got, want[:rows]) or judge_tensor(
                np.vstack([got.astype(np.float64), want[rows:]]),
                want,
                baseline=baseline,
                precision=scheme.activations,
            )
            shape = f"{rows} × {inputs} times {inputs} × {outputs}"
            yield verdict.about(f"{shape}, groups of {group_size}, {zero_points}")


def _int4_matmul(context: Context) -> Trial:
    multiply = _Matrix.random(*_TIMED_SHAPE, 32, symmetric=False).bind(context)
    x = np.random.default_rng(0).normal(size=(1, _TIMED_SHAPE[1])).astype(np.float32)
    return Trial(lambda: multiply(x), lambda: worst(_matmul_verdicts(context)))


def _plain_attention(q: Array, k: Array, v: Array, mask: Array) -> Array:
    k, v = (np.repeat(a, len(q) // len(a), axis=0) for a in (k, v))
    scores = np.where(mask, q @ k.transpose(0, 2, 1) * q.shape[2] ** -0.5, -np.inf)
    seen = mask.any(axis=1)
    weights = np.zeros_like(scores)
    weights[:, seen] = np.exp(scores[:, seen] - scores[:, seen].max(axis=2, keepdims=True))
    weights[:, seen] /= weights[:, seen].sum(axis=2, keepdims=True)
    return np.asarray(weights @ v)


def _attention_inputs() -> Iterator[tuple[str, tuple[Array, ...]]]:
    random = np.random.default_rng(0)
    causal = np.tri(96, 160, 64, dtype=bool)
    one_row_masked = causal.copy()
    one_row_masked[5] = False
    for label, mask, gain in (
        ("a chunk on a filled cache", causal, 1),
        ("one fully masked row", one_row_masked, 1),
        ("left padding", np.tri(96, dtype=bool) & (np.arange(96) >= 40), 1),
        ("a sliding window", causal & ~np.tri(96, 160, 40, dtype=bool), 1),
        ("scores in the hundreds", causal, 8),
    ):
        shapes = ((6, mask.shape[0], 64), (2, mask.shape[1], 64), (2, mask.shape[1], 64))
        yield label, (*(random.normal(0, gain, s).astype(np.float32) for s in shapes), mask)


def _attention_verdicts(context: Context) -> Iterator[Verdict]:
    for label, inputs in _attention_inputs():
        given = [array.copy() for array in inputs]
        got = context.fetch(context.target(*map(context.place, given)))
        if not all(map(np.array_equal, given, inputs)):
            yield Verdict(Status.FAIL, "the arguments were modified").about(label)
        q, k, v, mask = inputs
        want = _plain_attention(q.astype(float), k.astype(float), v.astype(float), mask)
        baseline = _plain_attention(q, k, v, mask)
        yield judge_tensor(got, want, baseline=baseline, precision="float32").about(label)


def _attention(context: Context) -> Trial:
    inputs = [context.place(array) for array in next(_attention_inputs())[1]]
    return Trial(lambda: context.target(*inputs), lambda: worst(_attention_verdicts(context)))


def _copy(context: Context) -> Trial:
    source = np.arange(_SMOLLM2_PACKED_BYTES // 8)
    return Trial(
        lambda: context.target(source),
        lambda: judge_ids(context.target(source), source),
        work=source.nbytes,
    )


def copy_case() -> Case:
    """No decoder, but a yardstick: each token must read all of the weights."""
    return Case("copy", _copy, "a new array the size of SmolLM2 in 4 bits", rate_unit="B/s")


def kernel_cases() -> list[Case]:
    quantised = [name for name, scheme in SCHEMES.items() if scheme.quantised]
    return [
        Case("int4_matmul", _int4_matmul, "one row times 576 × 1536, groups of 32", quantised),
        Case("attention", _attention, "96 queries on 160 keys, 6 heads of 64"),
    ]
