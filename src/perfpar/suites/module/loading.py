"""An original, from a Hugging Face name, a folder, or FILE.py:NAME."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from perfpar.errors import Cause, Skip, UsageError
from perfpar.originals.checkpoints import dropped_from_layers
from perfpar.suites.module.hooks import Inputs
from perfpar.suites.module.original import Original, is_code
from perfpar.system.hub import model_file
from perfpar.system.targets import resolve

_TOKENS, _LARGEST_ID = 32, 1000


def made_by(target: str) -> Any:
    """What FILE.py:NAME is, or what it returns if it is a class or a function."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        try:
            found = resolve(target)
        except Skip as absent:
            raise UsageError(f"cannot find {target}", Cause.MODEL_FILES) from absent
        return found() if inspect.isclass(found) or inspect.isroutine(found) else found


def _pretrained(name: str, dtype: torch.dtype, headless: bool) -> nn.Module:
    import transformers

    model_file(name, "config.json")  # says why, if the model cannot be had
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        architecture = "AutoModel" if headless else (config.architectures or ["AutoModel"])[0]
        model, loading = getattr(transformers, architecture).from_pretrained(
            name, dtype=dtype, attn_implementation="eager", output_loading_info=True
        )
    except (AttributeError, OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Skip(f"transformers cannot load {name}: {cause}", Cause.REFERENCE) from error
    if any("pooler." in key for key in loading["missing_keys"]):
        model.base_model.pooler = None
    if missing := [key for key in loading["missing_keys"] if "pooler." not in key]:
        # transformers would fill them with random numbers.
        raise Skip(f"{name} lacks the weight {min(missing)}", Cause.REFERENCE)
    if key := dropped_from_layers(model, loading["unexpected_keys"]):
        raise Skip(f"transformers would leave the weight {key} out of {name}", Cause.REFERENCE)
    if hasattr(model, "set_experts_implementation"):
        model.set_experts_implementation("eager")  # the grouped kernel takes no float64
    model.config.use_cache = False
    return model  # type: ignore[no-any-return]


def load(original: Original, dtype: torch.dtype) -> nn.Module:
    """A copy of its own for the caller, on the CPU and ready for inference."""
    source = original.source
    if isinstance(source, str) and not is_code(source):
        return _pretrained(source, dtype, original.headless).eval()
    found = made_by(source) if isinstance(source, str) else source
    if not isinstance(found, nn.Module):
        raise UsageError(
            f"the original is a {type(found).__name__}, not a torch module", Cause.MODEL_FILES
        )
    model = copy.deepcopy(getattr(found, "_orig_mod", found)).to("cpu", dtype)
    if original.weights is not None:
        model.load_state_dict(original.weights)
    return model.eval()


def seeded_inputs(model: Any) -> Inputs | None:
    """For a `transformers` model of text or images: two texts, one of them padded, or an image."""
    random = torch.Generator().manual_seed(0)
    config, main = getattr(model, "config", None), getattr(model, "main_input_name", None)
    if config and main == "input_ids":
        largest = min(_LARGEST_ID, config.get_text_config().vocab_size)
        ids = torch.randint(largest // 10, largest, (2, _TOKENS), generator=random)
        mask = torch.arange(_TOKENS) < torch.tensor([[_TOKENS], [_TOKENS * 2 // 3]])
        answers = {"decoder_input_ids": ids.flip(1)} if config.is_encoder_decoder else {}
        return Inputs((), {"input_ids": ids, "attention_mask": mask.long(), **answers})
    if config and main == "pixel_values":
        side = getattr(config, "image_size", 224)
        sides = (side, side) if isinstance(side, int) else side
        image = torch.randn(1, getattr(config, "num_channels", 3), *sides, generator=random)
        return Inputs((), {"pixel_values": image})
    return None


def inputs_of_graph(model: nn.Module, given: Mapping[str, Any]) -> Inputs:
    """By name if `forward` has them all, and else in order. An empty cache is left out."""
    values = {
        name: torch.tensor(x.astype("float32") if x.dtype.name == "bfloat16" else x)
        for name, x in given.items()
        if x.size
    }
    parameters = inspect.signature(model.forward).parameters
    if not (unknown := [name for name in values if name not in parameters]):
        return Inputs((), values)
    if len(values) > 1 and hasattr(model, "main_input_name"):  # whose order is anyone's guess
        advice = "give a torch module that takes the graph's inputs"
        raise UsageError(f"the original has no input {unknown[0]!r}: {advice}", Cause.REFERENCE)
    return Inputs(tuple(values.values()))
