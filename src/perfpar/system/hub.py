"""Finding a model's files for a reference, and skipping the case if they cannot be had."""

import os
import re
from contextlib import suppress
from pathlib import Path

from perfpar.errors import Cause, Skip

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)

# The hub models that this process has asked for, and the files that it has taken from folders.
models_used: set[str] = set()


def cached_revisions() -> dict[str, list[str]]:
    """The commits that each name in the Hugging Face cache stands for. The hub is not asked."""
    variable = os.environ.get
    home = variable("HF_HOME") or f"{variable('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    cache = variable("HF_HUB_CACHE") or variable("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    revisions: dict[str, list[str]] = {}
    for ref in sorted(Path(os.path.expandvars(cache)).expanduser().glob("*--*/refs/**/*")):
        with suppress(OSError):
            folder = next(parent for parent in ref.parents if parent.name == "refs").parent
            commit = ref.read_text(errors="replace").strip()
            revisions.setdefault("/".join(folder.name.split("--")[1:]), []).append(commit)
    return revisions


def model_file(model: str, filename: str) -> Path:
    """`filename` of a folder or a Hugging Face name. A cached copy is used without asking."""
    models_used.add(str(Path(model, filename)) if Path(model).is_dir() else model)
    if Path(model).is_dir():
        if not (Path(model) / filename).is_file():
            raise Skip(f"{model} has no {filename}", Cause.MODEL_FILES)
        return Path(model) / filename

    if Path(model).exists():
        raise Skip(f"{model} is not a folder", Cause.MODEL_FILES)
    if not _HUB_NAME.fullmatch(model):
        raise Skip(f"{model} does not exist", Cause.MODEL_FILES)

    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(model, filename)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(model, filename))
    except Exception as error:  # the hub's client passes on whatever its transport raises
        reason = str(error).strip().partition("\n")[0]
        if "/" in model and Path(model).parent.is_dir():  # models/mine, say
            message = f"{model} does not exist, and is no model that could be downloaded"
            raise Skip(message, Cause.MODEL_FILES) from error
        message = f"{model} is no folder here, and its {filename} could not be downloaded: {reason}"
        raise Skip(message, Cause.NO_DOWNLOAD) from error


def optional_model_file(model: str, filename: str) -> Path | None:
    with suppress(Skip):
        return model_file(model, filename)
    return None
