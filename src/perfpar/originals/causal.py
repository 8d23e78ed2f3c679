"""Runs a causal model of `transformers` on texts: in float64, as baselines, and with suspects."""

import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from perfpar.core.arrays import Array
from perfpar.core.context import Countdown, Progress, no_progress
from perfpar.core.precision import Precision
from perfpar.devices.cpu import free_memory
from perfpar.errors import BrokenContract, Cause, Skip
from perfpar.originals import baselines
from perfpar.originals.float64 import all_in_float64
from perfpar.originals.formats.raw import RawTensor
from perfpar.originals.formats.stored import Encoding
from perfpar.originals.hooks import wrap_global
from perfpar.originals.loading import Pretrained, tiled_weights
from perfpar.originals.lockstep import Identity, run_together
from perfpar.originals.memory import QUERIES_AT_ONCE, held_bytes
from perfpar.originals.model import Model, Text
from perfpar.originals.quantise import saturated
from perfpar.originals.suspects import Mistake, Suspect, mistakes_in
from perfpar.originals.tiled import Source, TiledTensor, product

# Plain rounding to 4 bits moves a matrix by about a tenth of its norm.
_MOST_QUANTISATION_ERROR = 0.5
_BYTES_A_PASS = 1_500_000_000  # that its runs hold together
_RUNS_A_PASS = 96

_this_thread = threading.local()


@dataclass(frozen=True)
class Numerics:
    storage: str = "float64"
    int8_inputs: bool = False  # of the quantised matrices
    weights: Precision | None = None  # to which the stored ones are rounded
    cache: Precision | None = None  # of the keys and values, where that is narrower
    has_wide_range: bool = False  # it is float16 with float32's range

    @classmethod
    def of(cls, precision: Precision) -> "Numerics":
        """On the weights as they are stored."""
        return cls(precision.storage, precision.int8_inputs)


FLOAT32 = Numerics("float32")


@dataclass(frozen=True)
class ModelRun:
    text: Text
    arithmetic: Numerics = Numerics()
    suspect: Suspect | None = None
    columns: tuple[int, ...] | None = None  # the tokens whose logits are wanted, if not all
    with_layers: bool = False


@dataclass(frozen=True)
class Output:
    logits: Array  # [rows, columns], in float32
    states: Array  # [rows, 1 + layers, hidden], or empty


def _check_weight(network: Any, name: str, file: Path) -> None:
    try:
        original = network.get_parameter(name)
    except AttributeError:
        raise BrokenContract(f"the model has no weight named {name}") from None
    values = np.load(file)
    if values.shape != original.shape:
        shapes = f"{list(values.shape)}, not {list(original.shape)}"
        raise BrokenContract(f"{name} has the shape {shapes}")
    own = original.float().numpy()
    moved, size = float(np.linalg.norm(values - own)), float(np.linalg.norm(own))
    if not moved <= _MOST_QUANTISATION_ERROR * size:
        raise BrokenContract(f"{name}, of norm {size:.3g}, lies {moved:.3g} from the model's own")


def _replace_weight(network: Any, name: str, file: Path) -> None:
    """Give the module a parameter of its own, which unties it from any other."""
    original, values = network.get_parameter(name), np.load(file, "r")
    stored = RawTensor(file, values.offset, values.dtype, values.shape).plain()
    source = Source(replace(stored, encoding=Encoding("4-bit", 4)), Identity(file, name))
    weight = TiledTensor(source) if values.ndim > 1 else torch.tensor(values)
    owner, _, attribute = name.rpartition(".")
    setattr(network.get_submodule(owner), attribute, nn.Parameter(weight.to(original.dtype), False))


def _in_blocks(
    attend: Any, module: Any, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any
) -> Any:
    """The model's own attention, for some of the queries at a time."""
    if (length := query.shape[2]) <= QUERIES_AT_ONCE:
        return attend(module, query, key, value, *rest, **named)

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


def _narrow_head(head: nn.Linear, states: Tensor) -> Tensor:
    """Only the wanted logits, and those in float32: all of them would outweigh the rest."""
    run, _this_thread.is_narrowed = _this_thread.run, True
    weight: Any = head.weight
    columns = slice(None) if run.columns is None else list(run.columns)
    weight = weight if run.columns is None else weight.picked(run.columns)
    kept_as = torch.float32 if states.dtype == torch.float64 else None
    logits = product(states[:, list(run.text.rows)], weight.mT, kept_as)
    return logits if head.bias is None else logits + head.bias[columns].to(logits.dtype)


def _keep_state(number: int, module: nn.Module, args: Any, named: Any, output: Any) -> None:
    run = _this_thread.run
    if run.with_layers:
        given = [args[0] if args else named.get("hidden_states")] * (number == 0)
        for state in [*given, output[0] if isinstance(output, tuple | list) else output]:
            if isinstance(state, Tensor) and state.shape[:-1] == (1, len(run.text.ids)):
                _this_thread.states.append(state[0, list(run.text.rows)].float().numpy())


def layers_of(network: Any, count: int | None) -> dict[str, nn.Module]:
    """By name, in running order."""
    lists = [
        (name, each)
        for name, each in network.named_modules()
        if isinstance(each, nn.ModuleList) and len(each) == count
    ]
    for name, layers in sorted(lists, key=lambda pair: "language_model" not in pair[0])[:1]:
        return {f"{name}.{number}": layer for number, layer in enumerate(layers)}
    return {}


def _narrow_cache(network: Any, precision: Precision) -> dict[str, Any]:
    cache = transformers.DynamicCache(config=network.config)
    update, narrow = cache.update, partial(baselines.rounded, how=saturated, to=precision)
    cache.update = lambda keys, values, *rest, **named: update(
        narrow(keys), narrow(values), *rest, **named
    )
    is_renamed = "cache" in inspect.signature(network.forward).parameters
    return {"cache" if is_renamed else "past_key_values": cache, "use_cache": True}


def logits_of(network: Any, run: ModelRun) -> Tensor:
    _this_thread.run, _this_thread.states, _this_thread.is_narrowed = run, [], False
    cache = run.arithmetic.cache
    settings = _narrow_cache(network, cache) if cache else {"use_cache": False}
    with all_in_float64() if run.arithmetic.storage == "float64" else nullcontext():
        logits: Tensor = network(input_ids=torch.tensor([run.text.ids]), **settings).logits[0]
    if _this_thread.is_narrowed:
        return logits
    return logits[list(run.text.rows)][:, slice(None) if run.columns is None else list(run.columns)]


class CausalNetworks:
    """A model's networks. `weights` are .npy files that take the place of its own."""

    def __init__(
        self,
        model: Model,
        weights: Mapping[str, Path] | None = None,
        keeps_weights: bool = False,
        progress: Progress = no_progress,
    ) -> None:
        self.model, self.progress, self._weights = model, progress, weights or {}
        self._pretrained = Pretrained(model, keeps_weights=keeps_weights)
        self._built: dict[tuple[Numerics, Suspect | None], Any] = {}

    def build(self, arithmetic: Numerics, suspect: Suspect | None = None) -> Any:
        """One of the caller's own."""
        storage = "float32" if arithmetic.has_wide_range else arithmetic.storage
        network = self._pretrained.network(
            storage, lambda config: suspect and suspect.mistake.in_config(config, suspect.value)
        )
        for name, file in self._weights.items():
            if not self._built:
                _check_weight(network, name, file)
            _replace_weight(network, name, file)
        if arithmetic.weights:
            baselines.quantise(tiled_weights(network).values(), (), arithmetic.weights)
        if arithmetic.int8_inputs:
            baselines.round_inputs_of(tiled_weights(network).values())
        if arithmetic.has_wide_range:
            baselines.round_like_float16(network)
        if suspect:
            suspect.mistake.in_network(network, suspect.value)
        head = network.get_output_embeddings()
        if type(head) is nn.Linear and isinstance(head.weight, TiledTensor):
            vars(head)["forward"] = partial(_narrow_head, head)
        for number, layer in enumerate(layers_of(network, self.model.layers).values()):
            layer.register_forward_hook(partial(_keep_state, number), with_kwargs=True)
        for module in network.modules():
            wrap_global(module, "eager_attention_forward", _in_blocks)
        return network

    def network(self, arithmetic: Numerics, suspect: Suspect | None = None) -> Any:
        if (arithmetic, suspect) not in self._built:
            self._built[arithmetic, suspect] = self.build(arithmetic, suspect)
        return self._built[arithmetic, suspect]

    @cached_property
    def mistakes(self) -> list[Mistake]:
        return mistakes_in(self.network(FLOAT32))

    @cached_property
    def _matrix_modules(self) -> int:
        names = tiled_weights(next(iter(self._built.values())))
        return len({name.rpartition(".")[0] for name in names}) if names else 1

    def together(self, passes: Sequence[Sequence[Any]], what: str) -> list[Any]:
        """What each job returns or raises. The jobs of a pass share one reading of the weights."""
        countdown, results = Countdown(what, self.progress), []
        for done, jobs in enumerate(passes):

            def report(read: int, done: int = done) -> None:
                countdown.tell((done + min(read / self._matrix_modules, 1)) / len(passes))

            results += run_together(jobs, report)
        return results

    def _passes(self, runs: Sequence[ModelRun]) -> Iterator[list[ModelRun]]:
        room = min(_BYTES_A_PASS, free_memory() // 2)
        batch: list[ModelRun] = []
        held = 0
        for run in runs:
            needed = held_bytes(self.model, run.text, run.arithmetic.storage, run.columns)
            if batch and (held + needed > room or len(batch) == _RUNS_A_PASS):
                yield batch
                batch, held = [], 0
            batch.append(run)
            held += needed
        yield batch

    def _output(self, network: Any, run: ModelRun) -> Output:
        with torch.no_grad():
            logits, states = logits_of(network, run).float().numpy(), _this_thread.states
        logits = logits[:, : None if run.columns else self.model.kept_vocab]
        is_whole = len(states) == 1 + (self.model.layers or 0) > 1
        return Output(logits, np.stack(states, 1) if is_whole else np.empty((len(logits), 0, 0)))

    def try_all(self, runs: Sequence[ModelRun], what: str) -> list[Output | Exception]:
        def job(run: ModelRun) -> Any:
            try:
                return partial(self._output, self.network(run.arithmetic, run.suspect), run)
            except Skip as refusal:  # not every architecture takes every wrong setting
                if not run.suspect:
                    raise
                return partial(lambda error: error, refusal)

        return self.together([[*map(job, batch)] for batch in self._passes(runs)], what)

    def checked(
        self, runs: Sequence[ModelRun], tried: Sequence[Output | Exception]
    ) -> list[Output]:
        """Where plain float16 has overflowed, it runs again with float32's range."""
        outputs = []
        for run, output in zip(runs, tried, strict=True):
            if isinstance(output, Exception):
                why = f"{type(output).__name__}: {output}"
                raise Skip(f"the reference failed: {why}", Cause.REFERENCE) from output
            plain = run.arithmetic
            may_overflow = plain.storage == "float16" and not plain.has_wide_range
            if may_overflow and not all(np.isfinite(x).all() for x in vars(output).values()):
                wider = replace(run, arithmetic=replace(plain, has_wide_range=True))
                (output,) = self.outputs([wider], "the baseline")
            outputs.append(output)
        return outputs

    def outputs(self, runs: Sequence[ModelRun], what: str = "the reference") -> list[Output]:
        return self.checked(runs, self.try_all(runs, what))
