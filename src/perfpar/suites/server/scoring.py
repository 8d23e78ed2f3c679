"""The original in float64 on any ids, and how far the declared precision's baseline lies from it.

Both run in this process: the code under test is in another, and cannot patch them.
"""

import inspect
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from perfpar.errors import Cause, Stopped
from perfpar.originals import baselines, texts
from perfpar.originals.float64 import all_in_float64
from perfpar.originals.loading import pretrained
from perfpar.originals.quantise import saturated
from perfpar.originals.reference import EXACT, NAN_IN_FLOAT64, require_memory
from perfpar.parity.tolerance import Errors
from perfpar.suites.server.client import TOP
from perfpar.suites.server.declared import Allowance, Declared
from perfpar.suites.server.replies import shared_length
from perfpar.suites.server.spelling import Row
from perfpar.suites.server.tokens import ChatTokenizer, Ids

_KEPT = 48  # of each row, beside the tokens that are asked for
_BYTES_A_PARAMETER = 14
_CALIBRATION_TOKENS = 384


def _cache_name(network: Any) -> str:
    """transformers has renamed it."""
    return (
        "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"
    )


def _baseline_logits(declared: Declared, ids: Ids, network: Any) -> tuple[Tensor]:
    if declared.is_quantised:
        weights = (weight for weight in network.parameters() if weight.ndim > 1)
        baselines.quantise(weights, baselines.matrices(network), declared.precision)
    settings: dict[str, Any] = {"use_cache": False}
    if declared.cache:
        cache = transformers.DynamicCache(config=network.config)
        update, narrow = cache.update, partial(baselines.rounded, how=saturated, to=declared.cache)
        cache.update = lambda keys, values, *rest, **named: update(
            narrow(keys), narrow(values), *rest, **named
        )
        settings = {_cache_name(network): cache, "use_cache": True}
    return (network(torch.tensor([ids]), **settings).logits[0],)


class Scorer:
    def __init__(self, original: ChatTokenizer) -> None:
        require_memory(_BYTES_A_PARAMETER * original.model.parameters)
        self._original = original
        self._network = pretrained(original.model.folder, EXACT)
        self._cache_name = _cache_name(self._network)
        self._seen: Ids = ()
        self._cache: Any = None

    @torch.no_grad()
    def _logprobs(self, ids: Ids, count: int) -> Tensor:
        """After each of the last `count` ids. What the last call shares is not run again."""
        shared = min(shared_length(ids, self._seen), len(ids) - count)
        layers = getattr(self._cache, "layers", None)
        if shared and layers and all(type(each) is transformers.DynamicLayer for each in layers):
            if shared < len(self._seen):
                self._cache.crop(shared - len(self._seen))
        else:
            shared, self._cache = 0, None
        cache, self._cache = self._cache, None
        with all_in_float64():
            output = self._network(
                torch.tensor([ids[shared:]]),
                use_cache=True,
                logits_to_keep=count,
                **({self._cache_name: cache} if shared else {}),
            )
        self._seen, self._cache = ids, output.get(self._cache_name)
        rows: Tensor = output.logits[0, -count:].log_softmax(-1)
        if rows[:, 0].isnan().any():
            raise Stopped(NAN_IN_FLOAT64, Cause.REFERENCE)
        return rows

    def rows(self, context: Ids, following: Ids, wanted: Collection[int] = ()) -> list[Row]:
        """The row from which each of `following` is chosen, and the row after the last."""
        values = self._logprobs(context + following, len(following) + 1)
        best = values.topk(min(_KEPT, values.shape[1]))
        others = sorted(id for id in {*following, *wanted} if id < values.shape[1])
        parts = best.indices.tolist(), best.values.tolist(), values[:, others].tolist()
        return [
            dict(zip([*ids, *others], [*top, *rest], strict=True))
            for ids, top, rest in zip(*parts, strict=True)
        ]

    @torch.no_grad()
    def allowance(self, declared: Declared) -> Allowance:
        """From a fixed text, so that nothing that a server says can widen its own tolerance."""
        original = self._original
        ids = original.prompt_ids(texts.MAIN)[: min(_CALIBRATION_TOKENS, original.model.context)]
        load, run = (
            partial(pretrained, original.model.folder),
            partial(_baseline_logits, declared, ids),
        )
        (logits,) = baselines.run_without_overflow(load, declared.activations.storage, run)
        whole = self._logprobs(ids, len(ids))
        want, likeliest = whole.topk(min(_KEPT, logits.shape[1]))
        # Running sums in float32, as llama-server makes them, lose the many small terms.
        shifted = logits.float() - logits.float().amax(-1, keepdim=True)
        running = np.cumsum(shifted.exp().numpy(), axis=1, dtype=np.float32)[:, -1]
        exact = torch.stack([row.double().logsumexp(0) for row in shifted])
        got = shifted.gather(1, likeliest).double() - exact[:, None]
        rounding = declared.activations.rounding * float(want[:, :TOP].abs().mean())
        errors = declared.multiple * (got - want)
        gaps = want[:, :1] - want
        top = errors[:, :TOP]
        # A server lists its own likeliest tokens, which favours those that rounding has raised.
        values, listed = shifted.topk(TOP)
        raised = declared.multiple * (values.double() - exact[:, None] - whole.gather(1, listed))
        worst = float(torch.cat([top, raised]).abs().max())
        return Allowance(
            margin=float((top - top[:, :1]).abs().max()) + rounding,
            mean_gap=float(gaps.gather(1, (want + errors).argmax(1, keepdim=True)).mean()),
            logprobs=Errors(worst + rounding, float(top.square().mean().sqrt()) + rounding),
            total=declared.multiple * float(np.abs(np.log(running) - exact.numpy()).max()),
        )
