"""mlx-lm as a decoder: perfpar check decoder --impl decoder.py:MlxDecoder --model FOLDER"""

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm.models.cache import make_prompt_cache


class MlxDecoder:
    def __init__(self, model: str, dtype: str) -> None:
        self.network, _ = mlx_lm.load(model)
        self.network.set_dtype(getattr(mx, dtype))

    def forward(self, ids: np.ndarray, position: int) -> np.ndarray:
        if position == 0:
            self.cache = make_prompt_cache(self.network)
        logits = self.network(mx.array(ids)[None], cache=self.cache)
        return np.array(logits[0].astype(mx.float32))
