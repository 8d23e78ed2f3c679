"""The softmax suite: temperature, bias, masks, probabilities and entropy over slots and beams."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.profile import Profile
from perfpar.core.suite import Suite
from perfpar.errors import UsageError
from perfpar.harness.cases import copying_case, prepare_kernel
from perfpar.suites.softmax import inputs as hard
from perfpar.suites.softmax.implementations import KERNELS
from perfpar.suites.softmax.inputs import Recipe
from perfpar.suites.softmax.kernel import kernel_of
from perfpar.suites.softmax.protocol import ADAPTER

DTYPES = ("float32", "float16")
_USUAL_EPSILON = {"float32": 1e-6, "float16": 1e-3}

_BEAMS = Recipe(batch=3, beams=3, bias=False, temperature=False)
_LOGITS = replace(_BEAMS, normalize=False)
_ROWS = replace(_BEAMS, row_buffers=True)
_HARD = Recipe(batch=8, beams=2, vocab=5003, padding=117, finished=0.2, shuffled_slots=True)
_BARE = replace(_HARD, bias=False, temperature=False)

# A case times its first recipe and judges all of them.
RECIPES: Mapping[str, Sequence[Recipe]] = {
    "main": [Recipe()],
    "unfinished": [Recipe(finished=0)],
    "logits_bias": [replace(_LOGITS, bias=True)],
    "logits_temperature": [replace(_LOGITS, temperature=True), replace(_HARD, normalize=False)],
    "logits_plain": [_LOGITS],
    "probs_bias": [replace(_BEAMS, bias=True)],
    "probs_plain": [_BEAMS],
    "rows_plain": [replace(_ROWS, normalize=False)],
    "rows_entropy": [_ROWS],
    "rows_temperature_entropy": [replace(_ROWS, temperature=True)],
    "rows_16_beams": [replace(_ROWS, temperature=True, vocab=32_000, padding=128, beams=16)],
    "rows_2_beams": [replace(_ROWS, temperature=True, batch=4, beams=2)],
    "large_logits": [
        replace(_BARE, pattern=hard.in_the_hundreds),
        replace(_HARD, pattern=hard.at_temperature_1e_4),
        replace(_HARD, pattern=hard.from_cold_to_hot, vocab=1021, finished=0),
        replace(_BARE, pattern=hard.in_the_ten_thousands, vocab=1021),
        replace(_HARD, pattern=hard.widely_spread),
        replace(_HARD, pattern=hard.with_one_forced_token),
        replace(_HARD, pattern=hard.with_high_padding),
        replace(_BARE, pattern=hard.in_the_hundreds, normalize=False),
    ],
    "masked_blocks": [
        replace(_HARD, pattern=hard.with_infinite_blocks, vocab=51_000, beams=1),
        replace(_HARD, pattern=hard.after_top_k),
        replace(_HARD, pattern=hard.masked_with_the_lowest_value),
        replace(_HARD, pattern=hard.with_banned_tokens),
        replace(_HARD, pattern=hard.with_infinite_blocks, normalize=False),
    ],
    "odd_sizes": [
        replace(_HARD, vocab=50_257, padding=0, batch=5, beams=1),
        *(replace(_HARD, vocab=n, padding=0, batch=33) for n in (1, 2, 7, 33, 257)),
        *(replace(_HARD, vocab=n, padding=p) for n, p in ((127, 1), (1024, 0), (1025, 1023))),
        replace(_HARD, vocab=1021, padding=0, normalize=False),
        replace(_HARD, vocab=7, padding=2, batch=259, beams=1),
        replace(_HARD, batch=1, beams=1, finished=0),
        replace(_HARD, vocab=67, finished=1),
        # Plain code is nearly exact here, and sums just above 32 round most in a narrower type.
        replace(_BARE, pattern=hard.nearly_flat, vocab=48, padding=0, batch=33),
    ],
    "large_vocabulary": [
        replace(_BARE, pattern=pattern, vocab=151_936, padding=128, batch=4, beams=1)
        for pattern in (hard.nearly_flat, hard.with_a_long_faint_tail)
    ],
    "one_live_token": [
        replace(_HARD, pattern=hard.with_one_live_token),
        replace(_BARE, pattern=hard.with_one_live_token, padding=0),
    ],
}
# A kernel that answers any of these does not lack the whole precision.
_TINY = replace(_BEAMS, batch=1, beams=1, padding=0, finished=0)
_ANY = [replace(_TINY, vocab=v, normalize=n) for v, n in product((2, 1024), (True, False))]
_ANY += [_LOGITS, Recipe()]


def _case(name: str, recipes: Sequence[Recipe], epsilon: Mapping[str, float]) -> Case:
    timed = recipes[0]

    def prepare(context: Context) -> PreparedCase:
        optional = [each for each in recipes if not each.normalize or name == "odd_sizes"]
        kernel = kernel_of(recipes, epsilon.get(context.dtype, 0.0), optional)
        kernel = replace(kernel, siblings=[kernel_of([each]) for each in _ANY])
        logits = timed.batch * timed.beams * (timed.vocab + timed.padding)
        work = logits * np.dtype(context.dtype).itemsize
        return replace(prepare_kernel(kernel, context), work=work, bytes_moved=None)

    profile: Profile = "smoke" if name == "main" else "default"
    case = Case(name, prepare, str(timed), DTYPES, profile, rate_unit="B/s", contract="softmax")
    return replace(case, has_reference_code=True)


def cases(epsilon: Mapping[str, float] | None = None) -> list[Case]:
    """`epsilon` gives, by precision, the guard constant of a kernel that has one."""
    return [_case(name, recipes, epsilon or {}) for name, recipes in RECIPES.items()]


def copy_case() -> Case:
    """No softmax, but the least that one can cost: `copy(logits)` on the main case's bytes."""
    workload = "a new array with the main case's logits"
    return copying_case(lambda dtype: Recipe().make(dtype).logits, workload, DTYPES)


def _epsilon(text: str) -> Mapping[str, float]:
    if text == "auto":
        return _USUAL_EPSILON
    try:
        value = float(text)
    except ValueError:
        value = -1.0
    if not 0 <= value <= 0.1:
        raise UsageError(f"epsilon must be a number from 0 to 0.1, or auto; got {text!r}")
    return dict.fromkeys(DTYPES, value)


SUITE = Suite(
    "softmax",
    lambda request: cases(_epsilon(request.options.get("epsilon", "0"))),
    lambda request: KERNELS,
    {"epsilon": "the kernel's guard constant: a number, or auto"},
    jobs=2,
    adapter=ADAPTER,
)
