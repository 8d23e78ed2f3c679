"""Kernels with backward passes of their own. Each is right unless an option plants a fault."""

import torch


def fused(forward, backward):
    """Both compute in float32, and round once to store. `backward` also gets the stored output."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, *given):
            context.given = [each.float() if torch.is_tensor(each) else each for each in given]
            out = forward(*context.given).to(given[0].dtype)
            context.save_for_backward(out)
            return out

        @staticmethod
        def backward(context, upstream):
            out = context.saved_tensors[0].float()
            found = [
                each.to(upstream.dtype) for each in backward(upstream.float(), out, *context.given)
            ]
            return *found, *[None] * (len(context.given) - len(found))

    return lambda **given: Fused.apply(*given.values())


def mean(x):
    return x.mean(-1, keepdim=True)


def plain_rms_norm(x, weight, eps):
    return x * torch.rsqrt(mean(x * x) + eps) * weight


def plain_layer_norm(x, weight, bias, eps):
    return plain_rms_norm(x - mean(x), weight, eps) + bias


def running_sum(rows):
    total = torch.zeros_like(rows[0], dtype=torch.bfloat16)
    for row in rows:
        total += row
    return total


def norm(
    centres=True,
    through_mean=True,
    through_scale=True,
    keeps_eps=True,
    total=lambda rows: rows.sum(0),
):
    def backward(upstream, out, x, weight, *others):
        x = x - mean(x) if centres else x
        scale = torch.rsqrt(mean(x * x) + others[-1] * keeps_eps)
        unit, of_unit = x * scale, upstream * weight
        of_x = of_unit - unit * mean(of_unit * unit) * through_scale
        of_x = (of_x - mean(of_unit) * (centres and through_mean)) * scale
        return [of_x, total(upstream * unit), total(upstream)][: 2 + centres]

    return fused(plain_layer_norm if centres else plain_rms_norm, backward)


def softmax(block=None):
    def backward(upstream, out, x):
        return [out * (upstream - (upstream * out)[:, :block].sum(-1, keepdim=True))]

    return fused(lambda x: x.softmax(-1), backward)


def silu_mul(slope=lambda x, s: s * (1 + x * (1 - s))):
    def backward(upstream, out, gate, up):
        s = gate.sigmoid()
        return upstream * up * slope(gate, s), upstream * gate * s

    return fused(lambda gate, up: gate * gate.sigmoid() * up, backward)


def qkv(rng, queries, keys, size):
    k, v = rng.normal(size=(2, 1, 2, keys, size))
    return {"q": rng.normal(size=(1, 2, queries, size)), "k": k, "v": v}


def scores(q, k):
    return q @ k.mT * q.shape[-1] ** -0.5


def plain_attention(q, k, v):
    return scores(q, k).softmax(-1) @ v


def flash(dk_by=1.0, tile=1, lse_type=torch.float32):
    """As FlashAttention-2: the weights are made anew, and rowsum(dO × O) uses the stored O."""

    def backward(upstream, out, q, k, v):
        lse = scores(q, k).logsumexp(-1, keepdim=True).to(lse_type)
        weights = (scores(q, k) - lse).exp()
        of_scores = weights * (upstream @ v.mT - (upstream * out).sum(-1, keepdim=True))
        of_scores = of_scores * q.shape[-1] ** -0.5
        whole = q.shape[-2] // tile * tile or None
        of_v = weights[..., :whole, :].mT @ upstream[..., :whole, :]
        return of_scores @ k, of_scores.mT @ q * dk_by, of_v

    return fused(plain_attention, backward)
