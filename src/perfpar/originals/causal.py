"""Runs a causal model of `transformers` on texts, in float64 or as a baseline."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from perfpar.core.precision import Precision
from perfpar.errors import BrokenContract
from perfpar.originals import baselines
from perfpar.originals.float64 import all_in_float64
from perfpar.originals.hidden_states import record_layers
from perfpar.originals.loading import pretrained
from perfpar.originals.model import Model
from perfpar.originals.reference import CACHE, QUERIES_AT_ONCE, Part

# Plain rounding to 4 bits moves a matrix by about a tenth of its norm.
_MOST_QUANTISATION_ERROR = 0.5


def _replace_weight(network: Any, name: str, values: Tensor) -> Any:
    """Give the module a parameter of its own, which unties it from any other, and return it."""
    try:
        original = network.get_parameter(name)
    except AttributeError:
        raise BrokenContract(f"the model has no weight named {name}") from None
    if values.shape != original.shape:
        raise BrokenContract(
            f"{name} has the shape {list(values.shape)}, not {list(original.shape)}"
        )
    values = values.to(original.dtype)
    moved, size = float((values - original).norm()), float(original.norm())
    if not moved <= _MOST_QUANTISATION_ERROR * size:
        raise BrokenContract(f"{name}, of norm {size:.3g}, lies {moved:.3g} from the model's own")
    owner, _, attribute = name.rpartition(".")
    module = network.get_submodule(owner)
    setattr(module, attribute, torch.nn.Parameter(values))
    return module


def _in_blocks(
    attend: Any, module: Any, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any
) -> tuple[Tensor, None]:
    """The model's own attention, for some of the queries at a time."""
    length = query.shape[2]

    def part(argument: Any, block: slice) -> Any:
        by_pair = isinstance(argument, Tensor) and argument.shape[-2:] == (length, key.shape[2])
        return argument[..., block, :] if by_pair else argument

    outputs = []
    for start in range(0, length, QUERIES_AT_ONCE):
        block = slice(start, start + QUERIES_AT_ONCE)
        settings = {name: part(each, block) for name, each in named.items()}
        others = (part(each, block) for each in rest)
        outputs.append(attend(module, query[:, :, block], key, value, *others, **settings)[0])
    return torch.cat(outputs, dim=1), None


@contextmanager
def _sparing_memory(network: Any, rows: list[int]) -> Iterator[None]:
    """For a long text: only these rows reach the head, and attention works in blocks."""
    source, name = sys.modules[type(network).__module__], "eager_attention_forward"
    with ExitStack() as changes:
        head = network.get_output_embeddings()
        changes.enter_context(head.register_forward_pre_hook(lambda _, args: args[0][:, rows]))
        if hasattr(source, name):
            blocked = partial(_in_blocks, getattr(source, name))
            changes.enter_context(patch.object(source, name, blocked))
        yield


@torch.no_grad()
def _run_texts(
    model: Model, weights: Mapping[str, Path], precision: Precision, with_layers: bool
) -> tuple[Tensor, ...]:
    """Logits as [rows, vocab] and states as [rows, 1 + layers, hidden], one text after the other.

    `weights` take the place of the model's own.
    """

    def run(network: Any) -> tuple[Tensor, Tensor]:
        given = ((name, torch.from_numpy(np.load(file))) for name, file in weights.items())
        baselines.quantise((), [_replace_weight(network, *each) for each in given], precision)
        logits, states = [], []
        for ids, chosen in zip(model.texts, (model.chosen, None), strict=True):
            rows = list(chosen or range(len(ids)))
            call = partial(network, torch.tensor(ids)[None], use_cache=False)
            with (
                all_in_float64() if network.dtype == torch.float64 else nullcontext(),
                _sparing_memory(network, rows) if chosen else nullcontext(),
            ):
                output, layers = (
                    record_layers(call, len(ids), model.layers, rows)
                    if with_layers
                    else (call(), None)
                )
            logits.append(output.logits[0])
            states.append(np.stack(layers, axis=1) if layers else np.empty((len(rows), 0, 0)))
        return torch.cat(logits).float(), torch.from_numpy(np.concatenate(states).astype("float32"))

    return baselines.run_without_overflow(partial(pretrained, model.folder), precision.storage, run)


def store(
    model: Model, weights: Mapping[str, Path], key: str, precisions: Sequence[str], part: Part
) -> None:
    """Put into the cache what it lacks of these outputs."""
    run = lru_cache(maxsize=1)(partial(_run_texts, model, weights, with_layers=part == "layers"))

    def save(precision: str, name: str, path: Path) -> None:
        np.save(path, run(Precision.named(precision))[name == "layers"].numpy())

    for entry in product(precisions, {"logits", part}):
        CACHE.entry((key, *entry), partial(save, *entry), ".npy")
