"""Runs `transformers` for the reference and the baselines, in a process of its own.

Code under test may have patched torch or transformers, and must not reach its own judge.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.overrides import TorchFunctionMode

from perfpar.errors import Skip
from perfpar.suites.decoder.precisions import EXACT, INT8_BLOCK, SCHEMES, Scheme
from perfpar.suites.decoder.recorder import record_layers

# Plain rounding to 4 bits moves a matrix by about a tenth of its norm.
_MOST_QUANTISATION_ERROR = 0.5


class _WrongWeights(Exception):
    pass


class _Widen(TorchFunctionMode):
    """Turns each request for float32 into one for float64.

    Whatever a model's dtype, transformers computes norms, rotary angles and softmax in float32.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        function = Tensor.double if func is Tensor.float else func
        return function(*map(widened, args), **{k: widened(v) for k, v in (kwargs or {}).items()})


@contextmanager
def _all_in_float64() -> Iterator[None]:
    torch.set_default_dtype(torch.float64)
    try:
        with _Widen():
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def _rounded_to_int8(module: Any, args: tuple[Tensor]) -> Tensor:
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


def _round_between_modules(network: Any) -> None:
    for module in network.modules():
        module.register_forward_pre_hook(lambda _, args: tuple(map(_in_float16_digits, args)))
        if hasattr(module, "weight"):
            module.register_forward_hook(lambda _, args, output: _in_float16_digits(output))


def _replace_weight(network: Any, name: str, values: Tensor) -> Any:
    """Give the module a parameter of its own, which unties it from any other, and return it."""
    try:
        original = network.get_parameter(name)
    except AttributeError:
        raise _WrongWeights(f"the model has no weight named {name}") from None
    if values.shape != original.shape:
        raise _WrongWeights(
            f"{name} has the shape {list(values.shape)}, not {list(original.shape)}"
        )
    values = values.to(original.dtype)
    moved, size = float((values - original).norm()), float(original.norm())
    if not moved <= _MOST_QUANTISATION_ERROR * size:
        raise _WrongWeights(f"{name}, of norm {size:.3g}, lies {moved:.3g} from the model's own")
    owner, _, attribute = name.rpartition(".")
    module = network.get_submodule(owner)
    setattr(module, attribute, torch.nn.Parameter(values))
    return module


def _load(job: dict[str, Any], scheme: Scheme) -> Any:
    try:
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            job["folder"],
            dtype=getattr(torch, scheme.activations),
            attn_implementation="eager",
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Skip(f"transformers cannot load it as a causal model: {cause}") from error
    if loading["missing_keys"]:  # transformers would fill them with random numbers
        raise Skip(f"its files lack the weight {min(loading['missing_keys'])}")
    if hasattr(network, "set_experts_implementation"):  # from transformers 5 on
        network.set_experts_implementation("eager")  # the grouped kernel takes no float64
    for name, file in job["weights"].items():
        module = _replace_weight(network, name, torch.from_numpy(np.load(file)))
        if scheme.int8_inputs and not isinstance(module, torch.nn.Embedding):
            module.register_forward_pre_hook(_rounded_to_int8)
    if scheme.activations == EXACT:
        with _all_in_float64():
            for module in network.modules():
                if type(module).__name__.endswith("RotaryEmbedding"):
                    type(module).__init__(module, module.config)  # computes its frequencies
    return network.eval()


def _run(network: Any, job: dict[str, Any]) -> dict[str, Tensor]:
    """The rows of both texts, one after the other."""
    logits, states = [], []
    for ids in job["texts"]:
        run = partial(network, torch.tensor([ids]), use_cache=False)
        with _all_in_float64() if network.dtype == torch.float64 else nullcontext():
            output, layers = (
                record_layers(run, len(ids), job["layers"]) if job["layers"] else (run(), None)
            )
        logits.append(output.logits[0])
        states.append(torch.stack(layers, dim=1) if layers else torch.empty(len(ids), 0, 0))
    return {"logits": torch.cat(logits), "layers": torch.cat(states)}


@torch.no_grad()
def compute(job: dict[str, Any], precision: str) -> dict[str, Tensor]:
    """Logits as [rows, vocab], and hidden states as [rows, 1 + layers, hidden]."""
    outputs = _run(_load(job, SCHEMES.get(precision, Scheme(EXACT))), job)
    if precision == "float16" and not all(x.isfinite().all() for x in outputs.values()):
        # Plain float16 overflows on this model. Take its digits without its range.
        network = _load(job, SCHEMES["float32"])
        _round_between_modules(network)
        outputs = _run(network, job)
    return outputs


def main(folder: Path) -> None:
    """Do `job.json`, and leave the arrays or `refusal.json` beside it."""
    job = json.loads((folder / "job.json").read_bytes())
    transformers.logging.disable_progress_bar()
    try:
        for precision in job["precisions"]:
            for kind, values in compute(job, precision).items():
                np.save(folder / f"{precision}-{kind}.npy", values.float().numpy())
    except (Skip, _WrongWeights) as refusal:
        reply = {"wrong_weights": isinstance(refusal, _WrongWeights), "reason": str(refusal)}
        (folder / "refusal.json").write_text(json.dumps(reply))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
