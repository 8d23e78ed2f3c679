"""Any causal model that `transformers` loads, behind the decoder contract."""

from typing import Any

import numpy as np
import torch
import transformers

from perfpar.core.precision import PLAIN
from perfpar.originals.checkpoints import left_out


class TransformersDecoder:
    def __init__(self, network: Any) -> None:
        self.network = network
        self._ids: list[int] = []
        self._state: dict[str, Any] = {}

    @torch.inference_mode()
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


def load(model: str, *, dtype: str = "float32", device: str = "cpu") -> TransformersDecoder:
    if dtype not in PLAIN:
        raise NotImplementedError(f"the transformers adapter does not run in {dtype}")
    if device.startswith("cuda"):
        torch.set_float32_matmul_precision("highest")  # no TF32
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
