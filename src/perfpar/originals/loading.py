"""Loading an original, from a Hugging Face name, a folder, or FILE.py:NAME."""

import copy
import inspect
from pathlib import Path
from typing import Any

import torch
from torch import nn

from perfpar.errors import Cause, Skip, UsageError
from perfpar.originals.checkpoints import left_out
from perfpar.originals.float64 import all_in_float64
from perfpar.originals.torch_original import TorchOriginal, is_code
from perfpar.system.hub import model_file
from perfpar.system.targets import resolve

CAUSAL = "AutoModelForCausalLM"


def made_by(target: str) -> Any:
    """What FILE.py:NAME is, or what it returns if it is a class or a function."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        try:
            found = resolve(target)
        except Skip as absent:
            raise UsageError(f"cannot find {target}", Cause.MODEL_FILES) from absent
        return found() if inspect.isclass(found) or inspect.isroutine(found) else found


def pretrained(source: str | Path, storage: str, architecture: str | None = CAUSAL) -> Any:
    """A `transformers` model with plain kernels. None takes the class that its files name."""
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        kind = getattr(transformers, architecture or (config.architectures or ["AutoModel"])[0])
        network, loading = kind.from_pretrained(
            source,
            dtype=getattr(torch, storage),
            attn_implementation="eager",
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (AttributeError, OSError, RuntimeError, ValueError) as error:
        what = "a causal model" if architecture == CAUSAL else source
        cause = str(error).strip().partition("\n")[0]
        reason = f"there is no reference: transformers cannot load {what}: {cause}"
        raise Skip(reason, Cause.REFERENCE) from error
    if pooler := {key for key in loading["missing_keys"] if "pooler." in key}:
        network.base_model.pooler = None
        loading["missing_keys"] = set(loading["missing_keys"]) - pooler
    if why := left_out(network, loading, is_causal=architecture == CAUSAL):
        raise Skip(f"there is no reference: {why}", Cause.REFERENCE)
    network.set_experts_implementation("eager")  # the grouped kernel takes no float64
    # Other kinds of model may keep their rotary frequencies in the checkpoint.
    if storage == "float64" and architecture == CAUSAL:
        with all_in_float64():
            for module in network.modules():
                if type(module).__name__.endswith("RotaryEmbedding"):
                    type(module).__init__(module, module.config)  # computes its frequencies
    return network.eval()


def load(original: TorchOriginal, storage: str) -> nn.Module:
    """A copy of its own for the caller, on the CPU and ready for inference."""
    source = original.source
    if isinstance(source, str) and not is_code(source):
        model_file(source, "config.json")  # says why, if the model cannot be had
        network = pretrained(source, storage, "AutoModel" if original.headless else None)
        network.config.use_cache = False
        return network  # type: ignore[no-any-return]
    found = made_by(source) if isinstance(source, str) else source
    if not isinstance(found, nn.Module):
        raise UsageError(
            f"the original is a {type(found).__name__}, not a torch module", Cause.MODEL_FILES
        )
    model = copy.deepcopy(getattr(found, "_orig_mod", found)).to("cpu", getattr(torch, storage))
    if original.weights is not None:
        model.load_state_dict(original.weights)
    return model.eval()
