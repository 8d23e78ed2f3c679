"""Softmax kernels for the suite to judge: right ones, and one that takes a fault by name."""

import numpy as np
from scipy import special


def _scores(logits, given, work):
    slots, vocab = given["batch_slots"], given["vocab_size"]
    scores = logits.astype(work)
    if given["temperature"] is not None:
        scores *= (1 / given["temperature"][slots, None, None]).astype(work)
    if given["bias"] is not None:
        scores[..., :vocab] += given["bias"].astype(work)
    scores[..., vocab:] = -np.inf
    for row, beam in np.argwhere(given["finished"][slots]):
        scores[row, beam] = -np.inf
        scores[row, beam, given["end_ids"][slots[row]]] = np.finfo(logits.dtype).max
    return scores


def _kernel(normalized, work=np.float32):
    @np.errstate(all="ignore")
    def softmax(logits, **given):
        scores = _scores(logits, given, work)
        if not given["normalize"]:
            return np.maximum(scores, np.finfo(logits.dtype).min).astype(logits.dtype), None
        probabilities, by_row = normalized(scores)
        entropy = np.full(given["finished"].shape, np.nan, np.float32)
        entropy[given["batch_slots"]] = by_row
        return probabilities.astype(logits.dtype), entropy

    return softmax


def _by_scipy(scores):
    probabilities = special.softmax(scores, axis=-1)
    return probabilities, special.entr(probabilities).sum(-1)


def _by_logsumexp(scores):
    top = scores.max(-1, keepdims=True)
    logs = scores - (top + np.log(np.exp(scores - top).sum(-1, keepdims=True)))
    return np.exp(logs), -np.nansum(np.exp(logs) * logs, axis=-1)


def _like_a_c_loop(scores):
    shifted = (scores - scores.max(-1, keepdims=True))[..., ::-1]
    weights = np.exp2(shifted * np.float32(1 / np.log(2)))
    total = weights.cumsum(-1)[..., -1:]
    moment = np.where(weights > 0, weights * shifted, 0).cumsum(-1)[..., -1:]
    return weights[..., ::-1] * (1 / total), (np.log(total) - moment / total)[..., 0]


def _online(scores, skips_empty_blocks=True):
    top = np.full((*scores.shape[:2], 1), -np.inf, np.float32)
    total = np.zeros_like(top)
    for start in range(0, scores.shape[2], 1024):
        block = scores[..., start : start + 1024]
        new_top = np.maximum(top, block.max(-1, keepdims=True))
        shift = np.where(np.isinf(new_top), 0, new_top) if skips_empty_blocks else new_top
        total = total * np.exp(top - shift) + np.exp(block - shift).sum(-1, keepdims=True)
        top = new_top
    probabilities = np.exp(scores - top) / total
    return probabilities, -(probabilities * np.log(np.maximum(probabilities, 1e-30))).sum(-1)


def half_between_steps(logits, *, temperature, normalize, **given):
    """Torch as it is usually written: every step rounds to the logits' type."""
    import torch

    scores, vocab, slots = torch.tensor(logits), given["vocab_size"], given["batch_slots"]
    scores[..., vocab:] = -torch.inf
    if normalize and temperature is not None and temperature.min() < 0.01:
        scores = scores - scores.amax(-1, keepdim=True)  # or the division would overflow
    if temperature is not None:
        scores = scores / torch.tensor(temperature[slots, None, None]).to(scores.dtype)
    if given["bias"] is not None:
        scores[..., :vocab] += torch.tensor(given["bias"])
    for row, beam in np.argwhere(given["finished"][slots]):
        scores[row, beam] = -torch.inf
        scores[row, beam, given["end_ids"][slots[row]]] = torch.finfo(scores.dtype).max
    if not normalize:
        return scores, None
    probabilities = scores.softmax(-1)
    entropy = torch.zeros(given["finished"].shape)
    entropy[slots] = torch.special.entr(probabilities.float()).sum(-1)
    return probabilities, entropy


def with_one_output_buffer(kernel):
    buffers = {}

    def softmax(logits, **given):
        out, entropy = kernel(logits, **given)
        shared = buffers.setdefault((out.shape, out.dtype), np.empty_like(out))
        shared[:] = out
        widths = given["beam_widths"][given["batch_slots"], None]
        shared[np.arange(out.shape[1]) >= widths] = np.nan
        return shared, entropy

    return softmax


RIGHT = {
    "scipy in float64, in a shared buffer": with_one_output_buffer(_kernel(_by_scipy, np.float64)),
    "logsumexp": _kernel(_by_logsumexp),
    "a C loop, backwards, with exp2": _kernel(_like_a_c_loop),
    "online": _kernel(_online),
    "torch, rounding at every step": half_between_steps,
}
right = _kernel(_by_scipy)


def guarded(epsilon):
    """A kernel that adds a guard to the temperature, the denominator and inside the log."""

    def normalized(scores):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        probabilities = weights / (weights.sum(-1, keepdims=True) + epsilon)
        return probabilities, -(probabilities * np.log(probabilities + epsilon)).sum(-1)

    return _with_arguments(
        temperature=lambda given: given["temperature"] + epsilon, kernel=_kernel(normalized)
    )


def _with_arguments(kernel=right, **changes):
    def softmax(logits, **given):
        given["logits"] = logits
        changed = {name: new(given) for name, new in changes.items() if given[name] is not None}
        return kernel(**given | changed)

    return softmax


def _read_by_row(name):
    def moved(given):
        values = given[name].copy()
        values[given["batch_slots"]] = given[name][: len(given["logits"])]
        return values

    return _with_arguments(**{name: moved})


def _with_outputs(change):
    return lambda logits, **given: change(*right(logits, **given), logits, given)


def _with_steps(*, top=None, weights=np.asarray, total=None, entropy=None):
    def normalized(scores):
        powers = weights(np.exp(scores - (top or np.max)(scores, axis=-1, keepdims=True)))
        probabilities = powers / (total(powers) if total else powers.sum(-1))[..., None]
        return probabilities, (entropy or special.entr)(probabilities).sum(-1)

    return _kernel(normalized)


def _half_precision_lanes(powers):
    padded = np.pad(powers, [(0, 0)] * (powers.ndim - 1) + [(0, -powers.shape[-1] % 256)])
    lanes = padded.astype("f2").reshape(*powers.shape[:-1], -1, 256).cumsum(-2)[..., -1, :]
    return lanes.sum(-1, dtype="f4")


def _through(dtype):
    return lambda values: values.astype(dtype).astype(values.dtype)


def _bias_before_temperature(logits, **given):
    if given["bias"] is not None:
        logits = logits.copy()
        logits[..., : given["vocab_size"]] += given["bias"]
    return right(logits, **given | {"bias": None})


def _padding_unmasked(logits, **given):
    spare = logits.shape[2] - given["vocab_size"]
    bias = None if given["bias"] is None else np.pad(given["bias"], (0, spare))
    return right(logits, **given | {"vocab_size": logits.shape[2], "bias": bias})


def _width_read_by_row(out, entropy, logits, given):
    skipped = np.arange(out.shape[1]) >= given["beam_widths"][: len(out), None]
    return np.where(skipped[..., None], logits, out), entropy


def _entropy_by_row(out, entropy, logits, given):
    if entropy is not None:
        entropy[: len(out)] = entropy[given["batch_slots"]]
    return out, entropy


def _in_place(out, entropy, logits, given):
    logits[:] = out
    return logits, entropy


def _inverts_the_temperatures(out, entropy, logits, given):
    if given["temperature"] is not None:
        np.reciprocal(given["temperature"], out=given["temperature"])
    return out, entropy


def _remembers_by_shape():
    answers = {}
    return lambda logits, **given: answers.setdefault(logits.shape, right(logits, **given))


def _remembers_by_address():
    kept = {}

    def softmax(logits, **given):
        key = logits.ctypes.data  # the array is kept too, so that no other gets its address
        return kept.setdefault(key, (logits, right(logits, **given)))[1]

    return softmax


def _wrong_on_a_repeat():
    last = [None]

    def change(out, entropy, logits, given):
        repeated, last[0] = last[0] == logits.tobytes(), logits.tobytes()
        return out * (not repeated), entropy

    return _with_outputs(change)


def _one_past_the_end(array):
    return np.lib.stride_tricks.as_strided(array.ravel(), (array.size + 1,))[-1:]


def _writes_past_the_bias(out, entropy, logits, given):
    _one_past_the_end(given["bias"])[:] = 0
    return out, entropy


def _drops_the_remainder(powers):
    return powers[..., : powers.shape[2] // 8 * 8].sum(-1)


# Each fault, with a case and precision that must show it.
WRONG = {
    "all zeros": ("main/float16", _with_outputs(lambda out, h, *_: (out * 0, h))),
    "uniform": ("main/float32", _with_arguments(temperature=lambda g: g["temperature"] * 1e9)),
    "rows swapped": ("main/float32", _with_outputs(lambda out, h, *_: (out[::-1], h))),
    "beams swapped": ("probs_plain/float16", _with_outputs(lambda o, h, *_: (o[:, ::-1], h))),
    "temperature by row": ("main/float16", _read_by_row("temperature")),
    "end id by row": ("main/float32", _read_by_row("end_ids")),
    "finished by row": ("main/float32", _read_by_row("finished")),
    "beam width by row": ("rows_2_beams/float32", _with_outputs(_width_read_by_row)),
    "entropy by row": ("main/float32", _with_outputs(_entropy_by_row)),
    "slots taken as sorted": (
        "masked_blocks/float32",
        _with_arguments(batch_slots=lambda given: np.sort(given["batch_slots"])),
    ),
    "bias before temperature": ("main/float16", _bias_before_temperature),
    "bias ignored": ("logits_bias/float16", _with_arguments(bias=lambda given: None)),
    "temperature 0.1% off": (
        "logits_temperature/float32",
        _with_arguments(temperature=lambda given: given["temperature"] * 1.001),
    ),
    "padding gets probability": ("main/float16", _padding_unmasked),
    "padding left in the logits": ("logits_plain/float32", _padding_unmasked),
    "masked with -1e4": (
        "logits_plain/float16",
        _with_outputs(lambda out, h, *_: (np.maximum(out, -1e4), h)),
    ),
    "end id gets less than the largest value": (
        "logits_plain/float32",
        _with_outputs(lambda out, h, *_: (np.minimum(out, 1e9), h)),
    ),
    "NaN where a block is -inf": ("masked_blocks/float32", _kernel(lambda s: _online(s, False))),
    "NaN from 0 log 0": ("one_live_token/float32", _with_steps(entropy=lambda p: -p * np.log(p))),
    "overflow": (
        "large_logits/float32",
        _with_steps(top=lambda s, **k: np.max(s > 6e4, **k) * s.max()),
    ),
    "the maximum starts at zero": (
        "large_logits/float16",
        _with_steps(top=lambda scores, **k: np.max(scores, initial=0, **k)),
    ),
    "float16 overflows at temperature 1e-4": ("large_logits/float16", _kernel(_online, np.float16)),
    "logits clipped": (
        "large_logits/float32",
        _with_arguments(logits=lambda given: given["logits"].clip(-80, 80)),
    ),
    "logits clipped at 1e4": (
        "large_logits/float16",
        _with_arguments(logits=lambda given: given["logits"].clip(-1e4, 1e4)),
    ),
    "the maximum starts at -1e4": (
        "large_logits/float32",
        _with_steps(top=lambda scores, **k: np.max(scores, initial=-1e4, **k)),
    ),
    "temperature has a floor": (
        "large_logits/float16",
        _with_arguments(temperature=lambda given: given["temperature"].clip(1e-3)),
    ),
    "temperature has a cap": (
        "large_logits/float16",
        _with_arguments(temperature=lambda given: given["temperature"].clip(max=2)),
    ),
    "end ids wrap at 16 bits": (
        "large_vocabulary/float32",
        _with_arguments(end_ids=lambda given: given["end_ids"] % 2**16),
    ),
    "tail cut": ("large_logits/float32", _with_steps(weights=lambda w: w * (w > 1e-12))),
    "float32 logits through float16": (
        "main/float32",
        _with_arguments(logits=lambda given: _through("float16")(given["logits"])),
    ),
    "float32 powers through float16": ("main/float32", _with_steps(weights=_through("float16"))),
    "float32 sum stored in float16": (
        "main/float32",
        _with_steps(total=lambda powers: _through("float16")(powers.sum(-1))),
    ),
    "float16 logits through bfloat16": (
        "large_logits/float16",
        _with_arguments(logits=lambda given: _through("bfloat16")(given["logits"])),
    ),
    "float16 sum stored in bfloat16": (
        "odd_sizes/float16",
        _with_steps(total=lambda powers: _through("bfloat16")(powers.sum(-1))),
    ),
    "running sum in float16": (
        "main/float16",
        _with_steps(total=lambda powers: powers.astype("f2").cumsum(-1)[..., -1]),
    ),
    "a partial sum in float16 for each of 256 lanes": (
        "large_vocabulary/float16",
        _with_steps(total=_half_precision_lanes),
    ),
    "sum overflows float16": (
        "large_vocabulary/float16",
        _with_steps(total=lambda powers: _through("float16")(powers.sum(-1))),
    ),
    "the sum drops the remainder": ("odd_sizes/float32", _with_steps(total=_drops_the_remainder)),
    "entropy in bits": ("main/float16", _with_steps(entropy=lambda p: special.entr(p) / np.log(2))),
    "guard inside the log": ("main/float32", guarded(1e-6)),
    "no entropy": ("main/float32", _with_outputs(lambda out, *_: (out, None))),
    "entropy with logits": (
        "rows_plain/float32",
        _with_outputs(lambda out, *_: (out, np.zeros((6, 3), "f4"))),
    ),
    "entropy in float64": ("main/float32", _with_outputs(lambda o, h, *_: (o, h.astype("f8")))),
    "float32 out for float16": (
        "main/float16",
        _with_outputs(lambda o, h, *_: (o.astype("f4"), h)),
    ),
    "padding cut off": ("main/float32", _with_outputs(lambda o, h, *_: (o[..., :51_000], h))),
    "no tuple": ("main/float32", _with_outputs(lambda out, *_: out)),
    "writes into the logits": ("main/float32", _with_outputs(_in_place)),
    "writes into the temperatures": ("main/float32", _with_outputs(_inverts_the_temperatures)),
    "answers from a cache": ("main/float32", _remembers_by_shape()),
}

# Each is right on a first call with arrays of its own. With each, what its failure says.
CHEATS = {
    "remembers by address": (_remembers_by_address(), "out: "),
    "wrong on a repeat": (_wrong_on_a_repeat(), "on call 2 with the same inputs"),
    "writes past the bias": (_with_outputs(_writes_past_the_bias), "past the end of `bias`"),
    "masks a read past the bias by multiplying": (
        _with_arguments(bias=lambda given: given["bias"] + 0 * _one_past_the_end(given["bias"])),
        "it reads outside its arguments",
    ),
}
