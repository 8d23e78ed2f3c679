"""Runs `transformers` for the reference and the baselines, in a process of its own.

Code under test may have patched torch or transformers, and must not reach its own judge.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers
from torch import Tensor

from perfpar.core.precision import INT8_BLOCK, PRECISIONS, Precision
from perfpar.errors import Cause, Skip
from perfpar.originals.checkpoints import left_out_of_decoder
from perfpar.originals.float64 import all_in_float64 as all_in_float64
from perfpar.suites.decoder.recorder import record_layers
from perfpar.suites.decoder.reference import QUERIES_AT_ONCE, Job, WrongWeights

# Plain rounding to 4 bits moves a matrix by about a tenth of its norm.
_MOST_QUANTISATION_ERROR = 0.5


def rounded_to_int8(module: Any, args: tuple[Tensor]) -> Tensor:
    width = args[0].shape[-1]
    blocks = torch.nn.functional.pad(args[0], (0, -width % INT8_BLOCK))
    blocks = torch.unflatten(blocks, -1, (-1, INT8_BLOCK))
    steps = blocks.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return ((blocks / steps).round() * steps).flatten(-2)[..., :width]


def _in_float16_digits(value: Any) -> Any:
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return value
    fraction, exponent = value.frexp()
    return fraction.half().float().ldexp(exponent)


def round_between_modules(network: Any) -> None:
    for module in network.modules():
        module.register_forward_pre_hook(lambda _, args: tuple(map(_in_float16_digits, args)))
        if hasattr(module, "weight"):
            module.register_forward_hook(lambda _, args, output: _in_float16_digits(output))


def _replace_weight(network: Any, name: str, values: Tensor) -> Any:
    """Give the module a parameter of its own, which unties it from any other, and return it."""
    try:
        original = network.get_parameter(name)
    except AttributeError:
        raise WrongWeights(f"the model has no weight named {name}") from None
    if values.shape != original.shape:
        raise WrongWeights(f"{name} has the shape {list(values.shape)}, not {list(original.shape)}")
    values = values.to(original.dtype)
    moved, size = float((values - original).norm()), float(original.norm())
    if not moved <= _MOST_QUANTISATION_ERROR * size:
        raise WrongWeights(f"{name}, of norm {size:.3g}, lies {moved:.3g} from the model's own")
    owner, _, attribute = name.rpartition(".")
    module = network.get_submodule(owner)
    setattr(module, attribute, torch.nn.Parameter(values))
    return module


def load_network(job: Job, precision: Precision) -> Any:
    try:
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            job.folder,
            dtype=getattr(torch, precision.storage),
            attn_implementation="eager",
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        reason = f"there is no reference: transformers cannot load a causal model: {cause}"
        raise Skip(reason, Cause.REFERENCE) from error
    if left_out := left_out_of_decoder(network, loading):
        raise Skip(f"there is no reference: {left_out}", Cause.REFERENCE)
    if hasattr(network, "set_experts_implementation"):  # from transformers 5 on
        network.set_experts_implementation("eager")  # the grouped kernel takes no float64
    for name, file in job.weights.items():
        module = _replace_weight(network, name, torch.from_numpy(np.load(file)))
        if precision.int8_inputs and not isinstance(module, torch.nn.Embedding):
            module.register_forward_pre_hook(rounded_to_int8)
    if network.dtype == torch.float64:
        with all_in_float64():
            for module in network.modules():
                if type(module).__name__.endswith("RotaryEmbedding"):
                    type(module).__init__(module, module.config)  # computes its frequencies
    return network.eval()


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


def _run(network: Any, job: Job) -> dict[str, Tensor]:
    """The rows of both texts, one after the other."""
    logits, states = [], []
    for ids, chosen in zip(job.texts, (job.chosen, None), strict=False):
        rows = list(chosen or range(len(ids)))
        run = partial(network, torch.tensor(ids)[None], use_cache=False)
        with (
            all_in_float64() if network.dtype == torch.float64 else nullcontext(),
            _sparing_memory(network, rows) if chosen else nullcontext(),
        ):
            output, layers = (
                record_layers(run, len(ids), job.layers, rows) if job.layers else (run(), None)
            )
        logits.append(output.logits[0])
        states.append(torch.stack(layers, dim=1) if layers else torch.empty(len(rows), 0, 0))
    return {"logits": torch.cat(logits), "layers": torch.cat(states)}


@torch.no_grad()
def compute(job: Job, precision: str) -> dict[str, Tensor]:
    """Logits as [rows, vocab], and hidden states as [rows, 1 + layers, hidden]."""
    outputs = _run(load_network(job, PRECISIONS[precision]), job)
    if precision == "float16" and not all(x.isfinite().all() for x in outputs.values()):
        # Plain float16 overflows on this model. Round like float16, but keep float32's range.
        network = load_network(job, PRECISIONS["float32"])
        round_between_modules(network)
        outputs = _run(network, job)
    return outputs


def main(folder: Path) -> None:
    """Do the `job` in the folder, and leave the arrays or a `refusal` beside it."""
    job, precisions = pickle.loads((folder / "job").read_bytes())
    transformers.logging.disable_progress_bar()
    try:
        for precision in precisions:
            for kind, values in compute(job, precision).items():
                np.save(folder / f"{precision}-{kind}.npy", values.float().numpy())
    except (Skip, WrongWeights) as refusal:
        (folder / "refusal").write_bytes(pickle.dumps(refusal))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
