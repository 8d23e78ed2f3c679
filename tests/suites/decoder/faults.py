"""Wrong decoders, each a right one with one method changed."""

import ml_dtypes
import numpy as np

from tests.suites.decoder.decoders import NumpyDecoder, NumpyWithLayers


def rounded(x, dtype):
    return x.astype(dtype).astype(np.float32)


class WrongEpsilon(NumpyDecoder):
    def __init__(self, model):
        super().__init__(model)
        self.epsilon = 1e-6


class WrongTheta(NumpyDecoder):
    def __init__(self, model):
        super().__init__(model)
        self.theta *= 1.01


class GeluForSilu(NumpyDecoder):
    def activation(self, x):
        return super().activation(1.702 * x) / 1.702


class Tf32Products(NumpyDecoder):
    """What a GPU does to float32 products unless told not to: ten bits of fraction."""

    def linear(self, x, name):
        a, b = (
            ((v.view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32)
            for v in (x, self.weights[name])
        )
        return a @ b.T


class HeadsSharedInTurn(NumpyDecoder):
    def share(self, x):
        return np.tile(x, (self.heads // len(x), 1, 1))


class Bfloat16Positions(NumpyDecoder):
    """Exact up to 256."""

    def angles(self, positions):
        return super().angles(rounded(positions, ml_dtypes.bfloat16))


class Float16Angles(NumpyDecoder):
    def angles(self, positions):
        return rounded(super().angles(positions), np.float16)


class MaskAlignedTopLeft(NumpyDecoder):
    def visible(self, queries, keys):
        return np.tri(queries, keys, dtype=bool) | (queries == 1)


class SeesOneAhead(NumpyDecoder):
    def visible(self, queries, keys):
        return np.tri(queries, keys, keys - queries + 1, dtype=bool)


class WindowOf500(NumpyDecoder):
    def visible(self, queries, keys):
        return super().visible(queries, keys) & ~np.tri(queries, keys, keys - queries - 500, bool)


class MaskedRowGivesNan(NumpyDecoder):
    """The first token may not see itself, so its row is masked whole."""

    def visible(self, queries, keys):
        return np.tri(queries, keys, keys - queries - 1, dtype=bool)


class StepsRotatedOneLate(NumpyDecoder):
    def rotate(self, x, position):
        return super().rotate(x, position + (x.shape[1] == 1 and position > 0))


class StepsCachedInFloat16(NumpyDecoder):
    def remember(self, name, new, position):
        stored = rounded(new, np.float16) if new.shape[1] == 1 else new
        return super().remember(name, stored, position)


class StepLostAtAPageBoundary(NumpyDecoder):
    def remember(self, name, new, position):
        return super().remember(name, new * (position != 384 or new.shape[1] > 1), position)


class CacheSurvivesRestart(NumpyDecoder):
    def restart(self):
        pass


class OneTokenDoesNotRestart(NumpyDecoder):
    def forward(self, ids, position):
        self.prefilling = len(ids) > 1
        return super().forward(ids, position)

    def restart(self):
        if self.prefilling:
            super().restart()


class PrefixReusedUnseen(NumpyDecoder):
    """After a restart it keeps the first keys, as if every text began alike."""

    def restart(self):
        self.old, self.cache = self.cache, {}

    def remember(self, name, new, position):
        if position == 0 and name in self.old:
            new = np.concatenate([self.old[name][:, :1], new[:, 1:]], axis=1)
        return super().remember(name, new, position)


class OnlyTheLastLogits(NumpyDecoder):
    def forward(self, ids, position):
        return super().forward(ids, position)[-1:]


class ModifiesItsIds(NumpyDecoder):
    def forward(self, ids, position):
        logits = super().forward(ids, position)
        ids[:] = 0
        return logits


class Float16Stream(NumpyWithLayers):
    """Right as long as the activations fit."""

    def layer(self, x, number, position):
        return rounded(super().layer(x, number, position), np.float16)


class Float16Squares(NumpyDecoder):
    def norm(self, x, name):
        squares = rounded(x * x, np.float16).mean(1, keepdims=True)
        return x / np.sqrt(squares + self.epsilon) * self.weights[name]
