"""Model files for the bundled engine."""

from pathlib import Path


def model_file(model: str, filename: str) -> Path:
    """`filename` of a folder or a Hugging Face name, downloaded only if it is not cached."""
    if Path(model).is_dir():
        return Path(model) / filename

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, filename)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, filename))
