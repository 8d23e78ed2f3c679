"""Which module's output, if it were scaled, would give an engine's error?

Each module gets a gain of 1. One backward pass yields the error's product with the effect of every
gain, and a few more, on random vectors, yield the sizes of those effects.
"""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from perfpar.core.arrays import Array
from perfpar.originals import suspects
from perfpar.originals.causal import FLOAT32, CausalNetworks, ModelRun, layers_of, logits_of
from perfpar.originals.model import Text
from perfpar.parity.fitting import ValueErrors, centred, error_size

_RANDOM_VECTORS, _LIKELIEST_GAINS = 16, 4
_LEAST_COSINE = 0.3  # which rounding stays under
_MOST_TOKENS, _FEWEST_TOKENS = 192, 16
_TOKENS_FOR_A_LOSS, _LIKELIEST_LOSSES, _LOSSES_A_PASS = 8, 3, 48
_MOST_BYTES = 700_000_000  # of activations that are kept for the backward passes


def _affordable(
    networks: CausalNetworks, texts: Sequence[Text], answered: int
) -> list[tuple[Text, range]]:
    """The starts of the texts with the shortest prompts, each with its rows among them all."""
    model = networks.model
    a_token = 4 * (4 * model.mlp_width + 12 * model.width) * ((model.layers or 1) + _RANDOM_VECTORS)
    room = max(_FEWEST_TOKENS, min(_MOST_TOKENS, _MOST_BYTES // a_token))
    starts = np.cumsum([0, *(len(text.rows) for text in texts)])
    kept = []
    for text, start in sorted(zip(texts, starts, strict=False), key=lambda x: x[0].rows[0]):
        if rows := tuple(row for row in text.rows[: answered - start] if row < room):
            kept.append((Text(text.ids[: rows[-1] + 1], rows), range(start, start + len(rows))))
            room -= rows[-1] + 1
    return kept


def likeliest_gains(
    networks: CausalNetworks, texts: Sequence[Text], columns: tuple[int, ...], errors: ValueErrors
) -> list[tuple[str, float]]:
    """The modules that fit best, each with its gain. The later come first, and so win a tie."""
    network = networks.build(FLOAT32)
    numbers: dict[str, int] = {}  # in running order
    anchor, this_pass = torch.zeros((), requires_grad=True), threading.local()

    # A gradient of its own for each gain would pin freed memory, gigabytes of it.
    def note(number: int, output: Tensor, gradient: Tensor) -> None:
        this_pass.sums[number] += float((gradient * output).sum())

    def scaled(name: str, module: Any, args: Any, output: Any) -> Any:
        if not (isinstance(output, Tensor) and output.is_floating_point()):
            return None
        number, passed = numbers.setdefault(name, len(numbers)), output + anchor
        passed.register_hook(partial(note, number, output.detach()))  # type: ignore[no-untyped-call]
        return passed

    for name, module in network.named_modules():
        if any(each.ndim for each in module.parameters(recurse=False)):
            module.register_forward_hook(partial(scaled, name))
    if not (kept := _affordable(networks, texts, len(errors.got))):
        return []
    runs = [partial(logits_of, network, ModelRun(text, FLOAT32, None, columns)) for text, _ in kept]
    outputs = networks.together([runs], "the search for a layer")
    if not all(isinstance(each, Tensor) for each in outputs):
        return []

    rows = [row for _, span in kept for row in span]
    seen, random = errors.seen[rows], np.random.default_rng(0)
    noises = (centred(random.standard_normal(seen.shape), seen) for _ in range(_RANDOM_VECTORS))
    logits = torch.cat(outputs)

    def backward(direction: Tensor) -> Array:
        this_pass.sums = sums = np.zeros(len(numbers))
        torch.autograd.grad(logits, anchor, direction, retain_graph=True)
        return sums

    jobs = [partial(backward, torch.tensor(x).float()) for x in (errors.error[rows], *noises)]
    found = networks.together([jobs], "the search for a layer")
    if any(isinstance(each, Exception) for each in found):  # some networks work in place
        return []
    size = np.linalg.norm(errors.error[rows])
    products, *samples = np.nan_to_num(np.array(found, np.float64))
    squares = np.square(samples).mean(axis=0)
    names, chosen = [*numbers], list[int]()
    for n in np.flatnonzero(squares > 1e-10 * np.median(squares))[::-1]:  # a norm may undo a gain
        twins = np.isclose(squares[chosen], squares[n], 1e-3, 0)
        if not np.isclose(products[chosen][twins], products[n], 1e-3, 0).any():
            chosen.append(int(n))
    cosines = {n: abs(products[n]) / np.sqrt(squares[n]) / size for n in chosen}
    chosen = sorted((n for n in chosen if cosines[n] > _LEAST_COSINE), key=lambda n: -cosines[n])
    return [
        (names[n], float(1 + products[n] / squares[n]))
        for n in sorted(chosen[:_LIKELIEST_GAINS], reverse=True)
    ]


def likeliest_losses(
    networks: CausalNetworks, texts: Sequence[Text], columns: tuple[int, ...], errors: ValueErrors
) -> list[suspects.Suspect]:
    """For an error too large for gains: each layer and each of its blocks is left out in turn."""
    network, this_run = networks.build(FLOAT32), threading.local()
    layers = layers_of(network, networks.model.layers)
    blocks = {
        f"{layer}.{name}": block
        for layer, module in layers.items()
        for name, block in module.named_children()
        if any(each.ndim > 1 for each in block.parameters())
    }

    def unless_lost(name: str, module: Any, args: Any, output: Any) -> Any:
        if name != this_run.lost:
            return None
        return suspects.handed_on(args, output) if name in layers else suspects.times(output, 0)

    for name, module in (candidates := layers | blocks).items():
        module.register_forward_hook(partial(unless_lost, name))
    if not (kept := _affordable(networks, texts, len(errors.got))):
        return []
    text, span = kept[0]
    rows, span = text.rows[:_TOKENS_FOR_A_LOSS], span[:_TOKENS_FOR_A_LOSS]
    run = ModelRun(Text(text.ids[: rows[-1] + 1], rows), FLOAT32, None, columns)

    def left_without(name: str) -> float:
        this_run.lost = name
        return error_size(errors.got[span], logits_of(network, run).numpy())

    jobs = [partial(left_without, name) for name in candidates]
    passes = [jobs[at : at + _LOSSES_A_PASS] for at in range(0, len(jobs), _LOSSES_A_PASS)]
    sizes = zip(networks.together(passes, "the search for a lost layer"), candidates, strict=True)
    best = sorted(each for each in sizes if isinstance(each[0], float))[:_LIKELIEST_LOSSES]
    return suspects.suspects_of(
        [suspects.skipped(x) if x in layers else suspects.gain(x, [0.0]) for _, x in best]
    )
