"""Recipes as a kernel of the harness, which places, guards, repeats and shrinks their inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.verdict import Verdict, worst
from perfpar.harness.kernel import Example, Kernel, PassedOver
from perfpar.parity.outputs import Outputs, outputs
from perfpar.suites.softmax.inputs import Recipe, SoftmaxInputs
from perfpar.suites.softmax.judge import verdicts
from perfpar.suites.softmax.reference import SoftmaxOutputs, baseline, reference

_SMALL_SIZES = {"batch": (1, 2, 4), "beams": (1, 2), "vocab": (5, 67, 1031), "padding": (3,)}
# On a handful of values the baseline may be exact by luck, so only a clear failure counts there.
_CLEAR_RATIO = 20
_Answers = tuple[SoftmaxOutputs, SoftmaxOutputs]  # the reference's and the baseline's

# Back ends meet each input one after another. What is remembered here is never written to.
_inputs = lru_cache(maxsize=4)(Recipe.make)


def _answers_to(inputs: SoftmaxInputs, epsilon: float) -> _Answers:
    return reference(inputs, epsilon), baseline(inputs, epsilon)


@lru_cache(maxsize=2)
def _answers(recipe: Recipe, dtype: str, number: int, epsilon: float) -> _Answers:
    return _answers_to(_inputs(recipe, dtype, number), epsilon)


def _bind(context: Context, shape: Shape, given: dict[str, Any]) -> Callable[[], Any]:
    def call() -> Any:
        others = dict(given)  # anew, since a refill may replace an array on a device
        result = context.target(others.pop("logits"), **others)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            return {f"{type(result).__name__} in place of (out, entropy)": 0}
        # The harness would take a tuple of rows for several outputs.
        out, entropy = (list(each) if isinstance(each, tuple) else each for each in result)
        return {"out": out, "entropy": entropy}

    return call


def kernel_of(
    recipes: Sequence[Recipe], epsilon: float = 0.0, optional: Sequence[Recipe] = ()
) -> Kernel:
    """A shape is the number of a recipe, and the sizes at which it is made."""

    def shape_of(recipe: Recipe) -> Shape:
        return {"recipe": recipes.index(recipe)} | {a: getattr(recipe, a) for a in _SMALL_SIZES}

    def recipe_at(shape: Shape) -> Recipe:
        sizes: dict[str, Any] = {axis: shape[axis] for axis in _SMALL_SIZES}
        return replace(recipes[shape["recipe"]], **sizes)

    def make(context: Context, shape: Shape, number: int) -> Example:
        # Later draws have no pattern, so that they leave values behind where the first is masked.
        recipe = replace(recipe_at(shape), pattern=None) if number else recipe_at(shape)
        inputs = _inputs(recipe, context.dtype, number)
        answers = lru_cache(1)(
            partial(context.out_of_reach, _answers, recipe, context.dtype, number, epsilon)
        )
        return example(context, recipe, inputs, answers)

    def example(
        context: Context, recipe: Recipe, inputs: SoftmaxInputs, answers: Callable[[], _Answers]
    ) -> Example:
        arguments = dict(vars(inputs))
        if recipe.row_buffers and context.hook("accepts_row_buffers"):
            arguments["logits"] = list(inputs.logits)

        def answer() -> Outputs:
            out, entropy = answers()[0]
            return outputs({"out": out, "entropy": entropy if recipe.normalize else None})

        def judge(got: Outputs) -> Verdict:
            verdict = worst(verdicts(inputs, *answers(), *got.values()))
            if recipe not in recipes and 1 < (verdict.error_ratio or 0) <= _CLEAR_RATIO:
                raise PassedOver("at this small size, the error is too near the tolerance to tell")
            return verdict

        def given(others: Mapping[str, Any]) -> Example:
            changed = replace(inputs, logits=np.asarray(others["logits"]))
            anew = lru_cache(1)(partial(context.out_of_reach, _answers_to, changed, epsilon))
            return example(context, recipe, changed, anew)

        return Example(arguments, answer, judge, given)

    return Kernel(
        example=make,
        described=lambda shape: str(recipe_at(shape)),
        shapes=[*map(shape_of, recipes)],
        optional=[*map(shape_of, optional)],
        axes=_SMALL_SIZES,
        probes=frozenset(),
        bind=_bind,
        arrays="numpy",
    )
