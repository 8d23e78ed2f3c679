"""A foreign engine in a model's place: any object but a module whose `run` takes NumPy arrays."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from perfpar.core.arrays import Array, as_array
from perfpar.core.formatting import some_of
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.originals import hooks
from perfpar.originals.hooks import ModuleInputs
from perfpar.parity.calls import Answer, Arrays
from perfpar.parity.layers import MOST_NAMED

# What a model returns beside its result, and an engine has no reason to.
_BY_PRODUCT = re.compile(
    r"(\w*(hidden_states?|attentions|past_key_values|cache|cache_params)"
    r"|extract_features|pooler_output)(\.|$)"
)
_ONE_FOR_EACH_TOKEN = ("start_logits", "end_logits")  # by its shape, such an output may be pooled


def is_engine(changed: Any) -> bool:
    return not isinstance(changed, nn.Module) and callable(getattr(changed, "run", None))


def as_arrays(inputs: ModuleInputs) -> ModuleInputs:
    nest = inputs.args, inputs.kwargs
    return ModuleInputs(*hooks.mapped(nest, lambda _, tensor: np.array(as_array(tensor))))


def _by_place(value: Any, fetch: Callable[[Any], Array], place: str = "") -> Arrays:
    """A list is one array, of its rows. A lone array has no place."""
    if not isinstance(value, Mapping | tuple):
        return {} if value is None else {place: fetch(value)}
    found: Arrays = {}
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        found |= _by_place(item, fetch, f"{place}.{key}" if place else f"{key}")
    return found


def _results(outputs: Arrays) -> list[str]:
    """The outputs that an engine must give. A base model's first is its last hidden state."""
    places = [place for place in outputs if "<" not in place]  # not inside an object
    return [x for x in places if x == places[0] or not _BY_PRODUCT.match(x)] or list(outputs)


def _padding(inputs: ModuleInputs, place: str, output: Array) -> Array | None:
    """Where an output has a row for each token or frame of a padded input: those of the padding."""
    mask = inputs.kwargs.get("attention_mask")
    of_decoder = any(key.startswith("decoder_") for key in inputs.kwargs)
    has_rows = output.ndim == 3 or place in _ONE_FOR_EACH_TOKEN
    if mask is None or not has_rows or (of_decoder and not place.startswith("encoder_")):
        return None
    mask = as_array(mask)
    if mask.dtype.kind not in "biu" or mask.shape[:-1] != output.shape[:1] or not mask.any():
        return None
    if mask.shape == output.shape[:2]:
        return np.asarray(mask == 0)
    if inputs.kwargs.keys().isdisjoint(("input_values", "input_features")):
        return None
    frames, share = output.shape[1], mask.mean(axis=1, keepdims=True)
    # Speech is subsampled, and the frame at its very end may belong to either side.
    return np.asarray((share < 1) & (np.arange(frames) >= frames * share - 2))


@dataclass(frozen=True)
class EngineJudge:
    engine: Any
    compare: Callable[[Arrays, Answer], Verdict]
    fetch: Callable[[Any], Array] = as_array

    def verdict(self, inputs: ModuleInputs, answer: Answer) -> Verdict:
        got = _by_place(as_arrays(inputs).run(self.engine.run), self.fetch)
        results = _results(answer.exact)
        if "" in got and results:
            got = {results[0]: got[""]}
        if missing := [place for place in results if place not in got]:
            gave = some_of(list(got), MOST_NAMED) or "nothing"
            wanted = some_of(missing, MOST_NAMED)
            return Verdict(Status.FAIL, f"the engine must return {wanted}, and gave {gave}")
        if unknown := [place for place in got if place not in answer.exact]:
            offered = some_of(list(answer.exact), MOST_NAMED)
            return Verdict(Status.FAIL, f"the original has no {unknown[0]!r}, only {offered}")
        # In the order in which they are computed, so that a wrong encoder is named as such.
        places = sorted(got, key=lambda place: not place.startswith("encoder_"))
        verdict = worst(self._judge(x, got[x], inputs, answer) for x in places)
        if not verdict.passed:
            return verdict
        compared = some_of([f"{x} {list(got[x].shape)}" for x in places], MOST_NAMED)
        left_out = dict.fromkeys(x.partition(".<")[0] for x in answer.exact if x not in got)
        note = f"; not returned: {some_of(list(left_out), MOST_NAMED)}" if left_out else ""
        return replace(verdict, message=f"compared {compared}{note}")

    def _judge(self, place: str, got: Array, inputs: ModuleInputs, answer: Answer) -> Verdict:
        exact, plain = answer.exact[place], answer.plain[place]
        if got.shape == exact.shape and (padding := _padding(inputs, place, exact)) is not None:
            padding = padding[..., None] if exact.ndim == 3 else padding
            got, plain = (np.where(padding, exact, x) for x in (got, plain))
        return self.compare({place: got}, Answer({place: exact}, {place: plain}))
