"""Checkpoints in Hugging Face's layout: config.json beside safetensors files, or pickles."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from perfpar.core.precision import PLAIN
from perfpar.errors import Cause, Skip
from perfpar.originals.formats.awq import read_awq
from perfpar.originals.formats.compressed_tensors import read_compressed_tensors
from perfpar.originals.formats.fp8 import read_fp8
from perfpar.originals.formats.gptq import read_gptq, without_idle_biases
from perfpar.originals.formats.mlx import read_mlx
from perfpar.originals.formats.mlx_layouts import from_mlx
from perfpar.originals.formats.mxfp4 import read_mxfp4
from perfpar.originals.formats.packing import Raws, Settings
from perfpar.originals.formats.pickled import pickled_tensors
from perfpar.originals.formats.raw import raw_tensors, saved_by
from perfpar.originals.formats.stored import Checkpoint, Renaming, StoredTensor, Tensors
from perfpar.system.files import read_json, reading
from perfpar.system.hub import model_file


@dataclass(frozen=True)
class _Format:
    read: Callable[[Raws, Settings], dict[str, StoredTensor]]
    renaming: Renaming | None = None
    is_rescaled: bool = False


_FORMATS = {  # by `quant_method`
    "awq": _Format(read_awq, is_rescaled=True),
    "compressed-tensors": _Format(read_compressed_tensors, is_rescaled=True),
    "fp8": _Format(read_fp8),
    "gptq": _Format(read_gptq, without_idle_biases),
    "mlx": _Format(read_mlx, from_mlx),
    "mxfp4": _Format(read_mxfp4),
}
_UNQUANTISED = _Format(lambda raws, settings: {})

# How an engine rounds activations and its cache, which is no part of the weights.
_FOR_ACTIVATIONS = re.compile(
    r"((\.|_proj_)(input|output|activation)(_global)?|\.(q|k|v|kv|prob))_(scale|zero_point)$"
)
_QUANTISERS_OWN = re.compile(
    r"\.(qweight|qzeros|g_idx|scales|biases|global_scale|weight_(packed|scale\w*|zero_point))$"
    r"|_proj_(blocks|scales|scale|scale_inv)$"
)


def weight_files(name: str) -> tuple[Path, ...]:
    """The first layout that is there, in the order in which transformers prefers them."""
    refusals = []
    for single in _file_names(name):
        for filename in (single, f"{single}.index.json"):
            try:
                path = model_file(name, filename)
            except Skip as refusal:
                refusals.append(refusal)
                continue
            if path.suffix != ".json":
                return (path,)
            with reading(path, Cause.MODEL_FILES):
                shards = sorted(set(read_json(path)["weight_map"].values()))
            return tuple(model_file(name, shard) for shard in shards)
    raise refusals[0]


def _declared(config: Settings) -> Settings:
    for part in (config, config.get("text_config") or {}):
        if settings := part.get("quantization"):
            return {**settings, "quant_method": "mlx"}
        if settings := part.get("quantization_config") or part.get("compression_config"):
            return {**settings}
    return {}


def declares_quantising(config: Settings) -> bool:
    parts = (config, config.get("text_config") or {})
    keys = ("quantization", "quantization_config", "compression_config")
    return any(part.get(key) for part in parts for key in keys)


def _settings(name: str) -> Settings:
    """How the weights are quantised. AutoGPTQ says so in a file of its own."""
    config = model_file(name, "config.json")
    with reading(config, Cause.MODEL_FILES):
        settings = _declared(read_json(config))
    # To ask the hub for it would cost every plain model a request.
    is_gptq = settings.get("quant_method") == "gptq"
    if is_gptq or (not settings and Path(name, "quantize_config.json").is_file()):
        try:
            path = model_file(name, "quantize_config.json")
        except Skip:
            return settings
        return {"quant_method": "gptq", **read_json(path), **settings}
    return settings


def _file_names(name: str) -> Iterator[str]:
    """The usual ones, and then what older quantisers call their file."""
    yield from ("model.safetensors", "pytorch_model.bin")
    with suppress(Skip):
        if settings := _settings(name):
            usual = f"gptq_model-{settings.get('bits')}bit-{settings.get('group_size')}g"
            yield f"{settings.get('model_file_base_name') or usual}.safetensors"
            found = [path.name for path in Path(name).glob("*.safetensors")]
            if len(found) == 1 and "-of-" not in found[0]:
                yield found[0]


def _format(name: str, settings: Settings) -> _Format:
    if not settings:
        return _UNQUANTISED
    is_bitsandbytes = "load_in_8bit" in settings  # which once gave no method
    method = str(settings.get("quant_method", "bitsandbytes" if is_bitsandbytes else "no method"))
    if method.lower() not in _FORMATS:
        message = f"{name} is quantised with {method}, which is not read"
        raise Skip(f"{message}: only GGUF, {', '.join(_FORMATS)} are", Cause.MODEL_FILES)
    return _FORMATS[method.lower()]


def _refuse_packed(tensors: Tensors, settings: Settings) -> None:
    """Levels that were taken for weights would give a wrong reference, and no error."""
    for name, tensor in tensors.items():
        is_integer = name.endswith(".weight") and "int" in tensor.encoding.name
        if is_integer or _QUANTISERS_OWN.search(name):
            if not settings:
                raise ValueError(f"{name} looks quantised, but config.json does not say how")
            usual = f"as {settings['quant_method']} stores it in safetensors"
            raise ValueError(f"{name} is not part of a whole quantised matrix, {usual}")


def _arithmetic(stored: Raws, unquantised: Raws) -> str:
    """The commonest floating type. Scales may be kept in float32 whatever a model computes in."""
    sizes: Counter[str] = Counter()
    for name, raw in stored.items():
        if raw.dtype.name in PLAIN and (name in unquantised or raw.dtype.itemsize == 2):
            sizes[raw.dtype.name] += math.prod(raw.shape)
    return max(PLAIN, key=sizes.__getitem__)


def _whole_if_it_is(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


def open_folder(name: str) -> Checkpoint:
    """`name` is a folder, or a Hugging Face name."""
    settings = json.loads(json.dumps(_settings(name)), parse_float=_whole_if_it_is)
    kind = _format(name, settings)
    files = weight_files(name)
    stored: Raws = {}
    plain: dict[str, StoredTensor] = {}
    for path in files:
        with reading(path, Cause.MODEL_FILES):
            if path.suffix != ".safetensors":
                plain |= pickled_tensors(path)
                continue
            stored |= raw_tensors(path)
            if not settings and saved_by(path) == "mlx":
                kind = replace(kind, renaming=from_mlx)
    with reading(name, Cause.MODEL_FILES):
        raws = {k: x for k, x in stored.items() if not (settings and _FOR_ACTIVATIONS.search(k))}
        quantised = kind.read(raws, settings)
        plain |= {key: raw.plain() for key, raw in raws.items()}
        _refuse_packed(plain, settings)
    arithmetic = _arithmetic(stored, raws) if quantised else "float32"
    return Checkpoint(files, plain | quantised, arithmetic, kind.renaming, kind.is_rescaled)
