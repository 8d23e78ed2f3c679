"""Loading an original, from a Hugging Face name, a folder, a GGUF file, or FILE.py:NAME."""

import copy
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from perfpar.errors import Cause, Skip, UsageError
from perfpar.originals.checkpoints import left_out
from perfpar.originals.float64 import all_in_float64
from perfpar.originals.formats.stored import StoredTensor
from perfpar.originals.hooks import ModuleInputs
from perfpar.originals.lockstep import Identity
from perfpar.originals.model import Model
from perfpar.originals.tiled import Source, TiledTensor
from perfpar.originals.torch_original import TorchOriginal, is_code
from perfpar.system.targets import resolve

CAUSAL = "AutoModelForCausalLM"


def made_by(target: str, seed: int = 0) -> Any:
    """What FILE.py:NAME is, or what it returns if it is a class or a function."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        try:
            found = resolve(target)
        except Skip as absent:
            raise UsageError(f"cannot find {target}", Cause.MODEL_FILES) from absent
        return found() if inspect.isclass(found) or inspect.isroutine(found) else found


def inputs_made_by(target: str, seeds: Iterable[int]) -> list[ModuleInputs]:
    return [ModuleInputs.of(made_by(target, seed)) for seed in seeds]


class _LeaveMissingEmpty(TorchFunctionMode):
    """transformers would fill what a checkpoint lacks with random numbers, however large it is."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.empty_like and isinstance(args[0], nn.Parameter):
            return func(args[0])
        return func(*args, **kwargs or {})


def _still_missing(network: nn.Module, missing: Iterable[str]) -> set[str]:
    """Removes the parts that a checkpoint may lack: a pooler, and what masks speech in training."""
    found = {key: re.match(r"(?:(.*)\.)?(pooler(?=\.)|masked_spec_embed$)", key) for key in missing}
    for owner, part in {each.groups("") for each in found.values() if each}:
        setattr(network.get_submodule(owner), part, None)
    return {key for key, each in found.items() if not each}


def tiled_weights(network: nn.Module) -> dict[str, TiledTensor]:
    """A tied weight comes once."""
    return {name: x for name, x in network.named_parameters() if isinstance(x, TiledTensor)}


def bring_into_memory(network: nn.Module, wanted: Callable[[nn.Module], bool] = bool) -> None:
    read: dict[int, Any] = {}  # so that tied weights stay tied
    for module in filter(wanted, network.modules()):
        for name, weight in [*module.named_parameters(recurse=False), *module._buffers.items()]:
            if isinstance(weight, TiledTensor):
                if id(weight) not in read:
                    values = weight.in_memory()
                    is_buffer = name in module._buffers
                    read[id(weight)] = weight, values if is_buffer else nn.Parameter(values, False)
                setattr(module, name, read[id(weight)][1])


class Pretrained:
    """Makes `transformers` networks with plain kernels, whose matrices stay in their files.

    An `architecture` of None takes the class that the model's files name.
    """

    def __init__(
        self, model: Model, architecture: str | None = CAUSAL, keeps_weights: bool = False
    ) -> None:
        self.model, self._architecture, self._keeps_weights = model, architecture, keeps_weights

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        import transformers

        transformers.logging.disable_progress_bar()
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # what it leaves out is judged below
        try:
            yield
        except Skip:
            raise
        except Exception as error:  # a configuration's own checks raise all kinds
            what = "a causal model" if self._architecture == CAUSAL else self.model.name
            cause = " ".join(str(error).split())[:300]
            reason = f"there is no reference: transformers cannot load {what}: {cause}"
            raise Skip(reason, Cause.REFERENCE) from error
        finally:
            transformers.logging.set_verbosity(verbosity)

    @cached_property
    def _outline(self) -> Any:
        """The network with no weights. Of a wrapper, text passes through only the text model."""
        import transformers

        config = transformers.AutoConfig.from_pretrained(self.model.folder, trust_remote_code=False)
        for part in (config, config.get_text_config()):
            vars(part).pop("quantization_config", None)
        name = self._architecture or (config.architectures or ["AutoModel"])[0]
        text = config.get_text_config()

        def made(name: str, config: Any) -> Any:
            kind = getattr(transformers, name)
            with torch.device("meta"):
                make = kind.from_config if name.startswith("Auto") else kind._from_config
                return make(config, attn_implementation="eager")

        if name != CAUSAL or text is config:
            return made(name, config)
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        try:
            return made(CAUSAL if is_causal else "AutoModelForImageTextToText", config)
        except ImportError:  # for a tower, as Gemma 3n's needs timm
            return made(CAUSAL, text)

    @cached_property
    def _tensors(self) -> Mapping[str, StoredTensor]:
        checkpoint, outline = self.model.checkpoint, self._outline
        tensors = checkpoint.tensors
        if checkpoint.renaming:
            wanted = {name: tuple(x.shape) for name, x in outline.state_dict().items()}
            settings = outline.config.get_text_config().to_dict()
            tensors = checkpoint.renaming(tensors, settings, wanted)
        if self._architecture == CAUSAL and not any(
            "language_model." in x for x in outline.state_dict()
        ):
            tensors = {
                re.sub(r"^(model\.|)language_model\.", r"\1", name): x
                for name, x in tensors.items()
            }
        return {name: x.kept() for name, x in tensors.items()} if self._keeps_weights else tensors

    def _as_tensor(self, name: str, stored: StoredTensor) -> torch.Tensor:
        is_real = stored.encoding.bits or "float" in stored.encoding.name
        if len(stored.shape) < 2 or not (is_real and stored.size):
            return torch.tensor(stored.whole())
        dtype = torch.float64 if stored.encoding.name == "float64" else torch.float32
        return TiledTensor(Source(stored, Identity(self, name)), dtype)

    def network(self, storage: str, alter: Callable[[Any], object] = bool) -> Any:
        """`alter` may change the text model's configuration first."""
        is_causal = self._architecture == CAUSAL
        with self._explaining():
            config = copy.deepcopy(self._outline.config)
            alter(config.get_text_config())
            weights = {name: self._as_tensor(name, x) for name, x in self._tensors.items()}
            with _LeaveMissingEmpty():
                network, loading = type(self._outline).from_pretrained(
                    None,
                    config=config,
                    state_dict=weights,
                    dtype=getattr(torch, storage),
                    attn_implementation="eager",
                    use_kernels=False,  # which would come from the hub
                    ignore_mismatched_sizes=True,
                    output_loading_info=True,
                )
        loading["missing_keys"] = _still_missing(network, loading["missing_keys"])
        if why := left_out(network, loading, is_causal):
            raise Skip(f"there is no reference: {why}", Cause.REFERENCE)
        network.set_experts_implementation("eager")  # the grouped kernel takes no float64
        bring_into_memory(network, lambda module: isinstance(module, nn.modules.conv._ConvNd))
        for name, weight in tiled_weights(network).items():  # some are joined from several
            weight.source = replace(weight.source, identity=Identity(self, name))
        # Other kinds of model may keep their rotary frequencies in the checkpoint.
        if storage == "float64" and is_causal:
            with all_in_float64():
                for module in network.modules():
                    if type(module).__name__.endswith("RotaryEmbedding") and hasattr(
                        module, "config"
                    ):
                        type(module).__init__(module, module.config)  # computes its frequencies
        return network.requires_grad_(False).eval()


def load(original: TorchOriginal, storage: str) -> nn.Module:
    """A copy of its own for the caller, on the CPU and ready for inference."""
    source = original.source
    if isinstance(source, str) and not is_code(source):
        architecture = "AutoModel" if original.headless else None
        network: Any = Pretrained(Model.described(source), architecture).network(storage)
        network.config.use_cache = False
        return network  # type: ignore[no-any-return]
    found = made_by(source) if isinstance(source, str) else source
    if not isinstance(found, nn.Module):
        raise UsageError(
            f"the original is a {type(found).__name__}, not a torch module", Cause.MODEL_FILES
        )
    model = copy.deepcopy(getattr(found, "_orig_mod", found)).to("cpu", getattr(torch, storage))
    if original.weights is not None:
        model.load_state_dict(original.weights, strict=False)
    return model.eval()
