"""Wrong kernels, each with a fault that people make, and right ones written in different ways."""

from dataclasses import dataclass, replace
from functools import partial, wraps

import ml_dtypes
import numpy as np
import torch

import perfpar
from perfpar.core.context import Context
from perfpar.harness.catalogue import inputs, references
from perfpar.harness.explaining import Failure
from perfpar.harness.sweep import Sweep
from perfpar.suites.kernels import peers
from tests.harness import backward_passes as passes
from tests.judging import judge_all

F32, BF16 = np.float32, ml_dtypes.bfloat16
DTYPES = ["float32", "float16", "bfloat16"]
ROWS = {"rows": range(1, 41), "size": range(1, 4224)}


def case(name, draw, reference, shape, axes, **options):
    return perfpar.define_case(
        name, draw, reference, dtypes=DTYPES, shapes=[shape], axes=axes, **options
    )


def as_tensors(draw):
    return lambda rng, **shape: {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in draw(rng, **shape).items()
    }


def qkv(rng, queries, cached, size):
    return inputs.attention(rng, 1, 1, 2, queries, cached, size)


def logits(rng, rows, size):
    return {"x": rng.normal(0, 2, (rows, size))}


def torch_rms(x, weight, eps):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def plain_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


WIDE = {"rows": 8, "size": 1024}
PRODUCT = {"m": 16, "k": 2048, "n": 32}, {"m": range(1, 70), "k": range(1, 4097), "n": range(1, 70)}
HEADS = (
    {"queries": 32, "cached": 64, "size": 64},
    {"queries": range(1, 70), "cached": range(260), "size": [32, 64, 80]},
)
RMS = case("rms", inputs.rms_norm, references.rms_norm, WIDE, ROWS)
LAYER = case("layer", inputs.layer_norm, references.layer_norm, WIDE, ROWS)
SOFTMAX = case("softmax", logits, plain_softmax, WIDE, ROWS)
SILU = case("silu", inputs.silu_mul, references.silu_mul, WIDE, ROWS)
MATMUL = case("matmul", inputs.matmul, references.matmul, *PRODUCT)
ATTENTION = case("attention", qkv, references.attention, *HEADS)
TORCH_RMS = case("rms", as_tensors(inputs.rms_norm), torch_rms, WIDE, ROWS)
TORCH_LAYER = case("layer", as_tensors(inputs.layer_norm), peers.layer_norm, WIDE, ROWS)
TORCH_GELU = case("gelu", as_tensors(inputs.gelu), peers.gelu, WIDE, ROWS)
TORCH_MATMUL = case("matmul", as_tensors(inputs.matmul), peers.matmul, *PRODUCT)
TORCH_ATTENTION = case("attention", as_tensors(qkv), peers.attention, *HEADS)
BATCHES = {"rows": 16, "size": 128}, {"rows": range(1, 521), "size": range(1, 521)}
FEW_KEYS = {"queries": 16, "keys": 48, "size": 32}, {"queries": range(1, 70), "keys": range(1, 131)}
RMS_BACK = case("rms", inputs.rms_norm, passes.plain_rms_norm, *BATCHES, backward=True)
LAYER_BACK = case("layer", inputs.layer_norm, passes.plain_layer_norm, *BATCHES, backward=True)
SOFTMAX_BACK = case("softmax", logits, lambda x: x.softmax(-1), *BATCHES, backward=True)
SILU_BACK = case("silu", inputs.silu_mul, peers.silu_mul, *BATCHES, backward=True)
ATTENTION_BACK = case("attention", passes.qkv, passes.plain_attention, *FEW_KEYS, backward=True)


def in_float32(kernel):
    """Loads in float32, and rounds once to store."""

    @wraps(kernel)
    def widened(**given):
        wide = {k: v.astype(F32) if isinstance(v, np.ndarray) else v for k, v in given.items()}
        return kernel(**wide).astype(next(iter(given.values())).dtype)

    return widened


def rms(squares=lambda x: (x * x).sum(-1, keepdims=True), root=lambda m, eps: np.sqrt(m + eps)):
    return in_float32(lambda x, weight, eps: x / root(squares(x) / x.shape[1], eps) * weight)


def whole_tiles(x, tile=128):
    return x[:, : x.shape[1] // tile * tile or None]


def sum_of_squares(x):
    return (x * x).sum(-1, keepdims=True)


def rms_rounding_before_the_weight(x, weight, eps):
    return rms()(x=x, weight=np.ones_like(weight), eps=eps) * weight


def rms_with_a_padded_count(x, weight, eps):
    size = x.shape[1]
    return rms(lambda x: sum_of_squares(x) * size / (size + -size % 8))(x=x, weight=weight, eps=eps)


def rms_leaving_an_odd_row(x, weight, eps):
    out = np.empty_like(x)
    rows = len(x) // 2 * 2 or 1
    out[:rows] = rms()(x=x[:rows], weight=weight, eps=eps)
    return out


def beyond(array, count):
    """Its memory, with `count` elements more."""
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, (bits.size + count,)).view(array.dtype)


def only_between_bands(fault, right):
    """Elsewhere the fault would harm the process that runs the tests."""
    return lambda x, **others: (fault if x.base.size > x.size + 8192 else right)(x=x, **others)


def rms_masking_by_product(x, weight, eps):
    return rms()(x=x, weight=weight, eps=eps) + beyond(x, 1)[-1] * 0


def rms_writing_past_its_input(x, weight, eps):
    beyond(x, 1)[-1] = 0
    return rms()(x=x, weight=weight, eps=eps)


def rms_in_place(x, weight, eps):
    x[...] = rms()(x=x, weight=weight, eps=eps)
    return x


class CachesByAddress:
    def __init__(self):
        self.weight = self.kept = None

    def __call__(self, x, weight, eps):
        if weight is not self.weight:
            self.weight, self.kept = weight, weight.copy()
        return rms()(x=x, weight=self.kept, eps=eps)


class RacesOnTheFifthCall:
    def __init__(self):
        self.x, self.calls = None, 0

    def __call__(self, x, weight, eps):
        self.x, self.calls = x, self.calls + 1 if x is self.x else 1
        out = rms()(x=x, weight=weight, eps=eps)
        out[0, : 32 * (self.calls == 5)] = 0
        return out


def layer_norm(variance):
    def kernel(x, weight, bias, eps):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(variance(x) + eps) * weight + bias

    return in_float32(kernel)


def one_pass_variance(x):
    return np.maximum((x * x).mean(-1, keepdims=True) - x.mean(-1, keepdims=True) ** 2, 0)


def online_softmax(x, start=-3e38, rescales=True):
    best, total = np.full((len(x), 1), start, F32), np.zeros((len(x), 1), F32)
    for tile in np.split(x, range(512, x.shape[1], 512), axis=1):
        higher = np.maximum(best, tile.max(-1, keepdims=True))
        total *= np.exp(best - higher) if rescales else 1
        total += np.exp(tile - higher).sum(-1, keepdims=True)
        best = higher
    return np.exp(x - best) / total


def softmax(**options):
    return in_float32(lambda x: online_softmax(x, **options))


def split_k(tile, kept=F32, tail=True):
    def kernel(a, b):
        total = np.zeros((len(a), b.shape[1]), F32)
        for k in range(0, len(b) if tail or len(b) < tile else len(b) - tile + 1, tile):
            total = (total + a[:, k : k + tile] @ b[k : k + tile]).astype(kept).astype(F32)
        return total

    return in_float32(kernel)


def flash(scale_by=1.0, tail=True, ahead=0, mask=-np.inf, weights=F32, head=None):
    def kernel(q, k, v, scale):
        queries, keys = q.shape[2], k.shape[2]
        seen = np.tri(queries, keys, keys - queries + ahead, dtype=bool)
        best, total, out = np.full((*q.shape[:3], 1), -1e30, F32), F32(0), F32(0)
        for at in range(0, keys if tail or keys < 32 else keys - 31, 32):
            tile = slice(at, at + 32)
            scores = q[..., :head] @ k[:, :, tile, :head].swapaxes(2, 3) * F32(scale * scale_by)
            scores += np.where(seen[:, tile], 0, mask).astype(F32)
            higher = np.maximum(best, scores.max(-1, keepdims=True))
            powers, shrink, best = np.exp(scores - higher), np.exp(best - higher), higher
            total = total * shrink + powers.sum(-1, keepdims=True)
            out = out * shrink + powers.astype(weights).astype(F32) @ v[:, :, tile]
        return out / total

    return in_float32(kernel)


def eager_attention(q, k, v, scale, top_left=False):
    queries, keys = q.shape[2], k.shape[2]
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(0 if top_left else keys - queries)
    scores = (q @ k.mT * scale).masked_fill(~seen, -torch.inf)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


def torch_rms_of_one_block(x, weight, eps):
    scale = torch.rsqrt(x[:, :2048].float().pow(2).mean(-1, keepdim=True) + eps)
    return (x * scale * weight).to(x.dtype)


def tf32(tensor):
    return (tensor.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)


@dataclass(frozen=True)
class Specimen:
    case: object
    kernel: object
    dtype: str = "bfloat16"
    says: str = ""  # a regular expression that the failure's message holds

    def verdict(self):
        [verdict] = judge_all([self.case], self.kernel, self.dtype).values()
        return verdict

    def unexplained_verdict(self, seed=0):
        """Which is much quicker for a failure."""
        try:
            return Sweep(
                replace(self.case.kernel, seed=seed), Context(self.kernel, self.dtype)
            ).swept()
        except Failure as failure:
            return failure.at(f"at {failure.shape}")


WRONG = {
    # Shapes
    "rms drops the tail": Specimen(
        RMS, rms(lambda x: sum_of_squares(whole_tiles(x))), says="size 129 fails, 128 passes"
    ),
    "rms drops the last 127 of 4,223": Specimen(RMS, rms(lambda x: sum_of_squares(x[:, :4096]))),
    "rms drops 1 of 129 only": Specimen(
        RMS, rms(lambda x: sum_of_squares(x[:, :128] if x.shape[1] == 129 else x))
    ),
    "rms counts its padding": Specimen(RMS, rms_with_a_padded_count),
    "rms leaves an odd row": Specimen(RMS, rms_leaving_an_odd_row, says="rows 3 fails, 2 passes"),
    "torch rms of one block": Specimen(TORCH_RMS, torch_rms_of_one_block),
    "layer norm by n - 1": Specimen(
        LAYER, layer_norm(lambda x: x.var(-1, ddof=min(1, x.shape[1] - 1), keepdims=True))
    ),
    "softmax never rescales": Specimen(SOFTMAX, softmax(rescales=False)),
    "matmul drops the tail of k": Specimen(MATMUL, split_k(256, tail=False), says="k 257 fails"),
    "torch matmul of 64 columns": Specimen(
        TORCH_MATMUL,
        lambda a, b: a @ b * (torch.arange(b.shape[1]) < 64),
        says="n 65 fails, 64 passes",
    ),
    "attention drops the last keys": Specimen(ATTENTION, flash(tail=False)),
    "attention drops the head's tail": Specimen(ATTENTION, flash(head=64), says="size 80 fails"),
    "attention sees one key ahead": Specimen(ATTENTION, flash(ahead=1)),
    "torch attention masks from the top left": Specimen(
        TORCH_ATTENTION, partial(eager_attention, top_left=True)
    ),
    # Magnitudes
    "rms has no epsilon": Specimen(RMS, rms(root=lambda mean, eps: np.sqrt(mean))),
    "rms has a fixed epsilon": Specimen(RMS, rms(root=lambda mean, eps: np.sqrt(mean + 1e-5))),
    "rms adds epsilon to the root": Specimen(RMS, rms(root=lambda mean, eps: np.sqrt(mean) + eps)),
    "torch rms has its own epsilon": Specimen(
        TORCH_RMS, lambda x, weight, eps: torch_rms(x, weight, 1e-6)
    ),
    "torch rms squares in float16": Specimen(
        TORCH_RMS,
        lambda x, weight, eps: (
            x * torch.rsqrt((x * x).float().mean(-1, keepdim=True) + eps) * weight
        ).half(),
        "float16",
    ),
    "softmax subtracts no maximum": Specimen(
        SOFTMAX, in_float32(lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    ),
    "softmax starts its maximum at 0": Specimen(SOFTMAX, softmax(start=0), "float32"),
    "silu overflows": Specimen(
        SILU, in_float32(lambda gate, up: gate * (np.exp(gate) / (1 + np.exp(gate))) * up)
    ),
    "attention has a finite mask": Specimen(ATTENTION, flash(mask=-1e4), "float32"),
    # Patterns
    "layer norm in one pass": Specimen(
        LAYER, layer_norm(one_pass_variance), "float16", says="a small spread about 1,024 in `x`"
    ),
    "bfloat16 layer norm in one pass": Specimen(LAYER, layer_norm(one_pass_variance)),
    "softmax meets a masked first tile": Specimen(
        SOFTMAX, softmax(start=-np.inf), says="size 513 fails, 512 passes.* -inf over the start"
    ),
    # Guards, refills and repeats
    "rms masks by a product": Specimen(
        RMS, only_between_bands(rms_masking_by_product, rms()), says="reads outside"
    ),
    "rms writes past its input": Specimen(
        RMS, only_between_bands(rms_writing_past_its_input, rms()), says="past the end of `x`"
    ),
    "rms works in place": Specimen(RMS, rms_in_place, says="modified its argument `x`"),
    "rms caches its weight": Specimen(RMS, CachesByAddress(), says="new values in the buffers"),
    "rms has a race": Specimen(RMS, RacesOnTheFifthCall(), says="on call 5"),
    # Leans, and too little precision
    "rms is 1% large": Specimen(
        RMS, rms(root=lambda m, eps: np.sqrt(m + eps) / 1.01), says=r"as if .* × 1\.0[01]"
    ),
    "attention's scale is 2% off": Specimen(
        ATTENTION, flash(scale_by=1.02), says=r"as if `q` were × 1\.02"
    ),
    "torch attention's scale is 2% off": Specimen(
        TORCH_ATTENTION, lambda q, k, v, scale: peers.attention(q, k, v, 1.02 * scale)
    ),
    "matmul rounds its running sum every 64": Specimen(MATMUL, split_k(64, kept=BF16)),
    "torch matmul uses tf32": Specimen(
        TORCH_MATMUL, lambda a, b: tf32(a) @ tf32(b), "float32", "arithmetic=tf32"
    ),
    "torch gelu is the tanh one": Specimen(TORCH_GELU, peers.gelu_tanh, "float32"),
    "torch gelu is the sigmoid one": Specimen(TORCH_GELU, lambda x: x * torch.sigmoid(1.702 * x)),
    # Backward passes
    "backward: rms takes its scale for a constant": Specimen(
        RMS_BACK, passes.norm(centres=False, through_scale=False), says="gradient of `x`"
    ),
    "backward: rms sums 256 rows of the weight's gradient": Specimen(
        RMS_BACK,
        passes.norm(centres=False, total=lambda rows: rows[:256].sum(0)),
        says="rows 257 fails, 256 passes.*gradient of `weight`",
    ),
    "backward: rms forgets epsilon": Specimen(
        RMS_BACK, passes.norm(centres=False, keeps_eps=False)
    ),
    "backward: layer norm sums its rows in bfloat16": Specimen(
        LAYER_BACK, passes.norm(total=passes.running_sum), says="with ones in all inputs"
    ),
    "backward: layer norm takes its mean for a constant": Specimen(
        LAYER_BACK, passes.norm(through_mean=False), says="gradient of `x`"
    ),
    "backward: softmax sums one block": Specimen(
        SOFTMAX_BACK, passes.softmax(block=256), "float32", says="size 257 fails, 256 passes"
    ),
    "backward: silu lacks a term": Specimen(SILU_BACK, passes.silu_mul(slope=lambda x, s: s)),
    "backward: silu detaches up": Specimen(
        SILU_BACK, lambda gate, up: peers.silu_mul(gate, up.detach()), says="gradient of `up`"
    ),
    "backward: attention's dk is 3% off": Specimen(
        ATTENTION_BACK, passes.flash(dk_by=1.03), says="gradient of `k`"
    ),
    "backward: attention drops the last queries from dv": Specimen(
        ATTENTION_BACK, passes.flash(tile=32), says="queries 33 fails, 32 passes"
    ),
    "backward: attention keeps its lse in bfloat16": Specimen(
        ATTENTION_BACK, passes.flash(lse_type=torch.bfloat16)
    ),
}

RIGHT = {
    "rms": Specimen(RMS, rms()),
    "rms in float16": Specimen(RMS, rms(), "float16"),
    "rms term by term": Specimen(RMS, rms(lambda x: np.cumsum(x * x, -1)[:, -1:]), "float32"),
    "rms in tiles": Specimen(
        RMS,
        rms(lambda x: np.add.reduceat(x * x, range(0, x.shape[1], 128), 1).sum(-1, keepdims=True)),
    ),
    "rms rounding before the weight": Specimen(RMS, rms_rounding_before_the_weight),
    "layer norm in two passes": Specimen(LAYER, layer_norm(lambda x: x.var(-1, keepdims=True))),
    "layer norm by torch": Specimen(LAYER, peers.layer_norm, "float16"),
    "online softmax": Specimen(SOFTMAX, softmax()),
    "softmax in base 2": Specimen(
        SOFTMAX,
        in_float32(
            lambda x: (
                (p := np.exp2((x - x.max(-1, keepdims=True)) * F32(np.log2(np.e))))
                * (1 / p.sum(-1, keepdims=True))
            )
        ),
        "float32",
    ),
    "silu by torch": Specimen(SILU, peers.silu_mul),
    "split-k matmul": Specimen(MATMUL, split_k(256)),
    "matmul term by term": Specimen(
        MATMUL, in_float32(lambda a, b: np.einsum("mk,kn->mn", a, b)), "float32"
    ),
    "flash attention": Specimen(ATTENTION, flash(), "float32"),
    "flash attention with 16-bit weights": Specimen(ATTENTION, flash(weights=BF16)),
    "torch's rms": Specimen(TORCH_RMS, peers.rms_norm),
    "torch rms as its reference": Specimen(TORCH_RMS, torch_rms, "float16"),
    "torch's layer norm": Specimen(TORCH_LAYER, peers.layer_norm),
    "torch's gelu": Specimen(TORCH_GELU, peers.gelu, "float32"),
    "torch gelu by erfc": Specimen(
        TORCH_GELU, lambda x: (x.float() / 2 * torch.erfc(x.float() * -(0.5**0.5))).to(x.dtype)
    ),
    "torch's matmul": Specimen(TORCH_MATMUL, peers.matmul),
    "torch matmul in halves": Specimen(
        TORCH_MATMUL,
        lambda a, b: sum(x @ y for x, y in zip(a.chunk(2, 1), b.chunk(2), strict=True)),
        "float32",
    ),
    "torch's attention": Specimen(TORCH_ATTENTION, peers.attention),
    "eager attention": Specimen(TORCH_ATTENTION, eager_attention),
    "backward: fused rms": Specimen(RMS_BACK, passes.norm(centres=False)),
    "backward: fused layer norm": Specimen(LAYER_BACK, passes.norm(), "float32"),
    "backward: softmax from its stored output": Specimen(SOFTMAX_BACK, passes.softmax(), "float16"),
    "backward: silu made anew": Specimen(SILU_BACK, passes.silu_mul()),
    "backward: FlashAttention-2's formula": Specimen(ATTENTION_BACK, passes.flash()),
    "backward: torch's attention": Specimen(
        ATTENTION_BACK,
        lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v),
        "float32",
    ),
}
