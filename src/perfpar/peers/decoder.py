"""Any causal model that `transformers` loads, behind the decoder contract."""

from typing import Any

import numpy as np
import torch
import transformers

from perfpar.core.precision import PLAIN, Precision
from perfpar.originals.baselines import round_inputs_of
from perfpar.originals.checkpoints import left_out
from perfpar.originals.loading import Pretrained, tiled_weights
from perfpar.originals.memory import can_keep_weights
from perfpar.originals.model import Model, needs_own_reader


class TransformersDecoder:
    def __init__(self, network: Any) -> None:
        self.network = network
        self._ids: list[int] = []
        self._state: dict[str, Any] = {}

    @torch.no_grad()
    def forward(self, ids: Any, position: int) -> torch.Tensor:
        if position == 0:
            self._ids, self._state = [], {}
        if position != len(self._ids):
            raise ValueError(f"position {position} does not follow the {len(self._ids)} tokens fed")
        new = np.asarray(ids).tolist()
        self._ids += new
        # A model that hands back no cache is shown the whole text again.
        tokens = torch.tensor([new if self._state else self._ids], device=self.network.device)
        output = self.network(tokens, use_cache=True, **self._state)
        # The name differs between versions of transformers, and is the same going in and out.
        self._state = {k: v for k, v in output.items() if k in ("cache", "past_key_values")}
        logits: torch.Tensor = output.logits[0, -len(new) :]
        return logits

    def synchronize(self) -> None:
        if self.network.device.type != "cpu":
            torch.accelerator.synchronize(self.network.device)


def _from_any_format(name: str, precision: Precision, device: str) -> TransformersDecoder:
    """With the reference's own readers. Weights that do not fit are read again for each call."""
    if device != "cpu":
        raise NotImplementedError(f"the transformers adapter runs {name} only on the cpu")
    model = Model.described(name)
    network = Pretrained(model, keeps_weights=can_keep_weights(model)).network(precision.storage)
    if precision.int8_inputs:
        round_inputs_of(tiled_weights(network).values())
    return TransformersDecoder(network)


def load(model: str, *, dtype: str = "float32", device: str = "cpu") -> TransformersDecoder:
    if needs_own_reader(model):
        return _from_any_format(model, Precision.named(dtype), device)
    if dtype not in PLAIN:
        raise NotImplementedError(f"the transformers adapter does not run in {dtype}")
    transformers.logging.disable_progress_bar()
    try:
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            model, dtype=getattr(torch, dtype), trust_remote_code=False, output_loading_info=True
        )
    except ValueError as error:  # how transformers says that this is no causal model of its own
        raise NotImplementedError(str(error).partition("\n")[0]) from error
    if reason := left_out(network, loading):
        raise NotImplementedError(reason)
    return TransformersDecoder(network.to(device).eval())
