"""Keeping compiled Numba kernels on disk, across checkouts."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching

_SOURCES = ("*_numba.py", "*_kernels.py", "philox.py")


@cache
def _cache_folder() -> str:
    """Named after all the kernels' source, wherever it lies.

    Numba's own cache is lost with each checkout, and misses a change to a function that a kernel
    calls in another file: it would run, and pass, the code of the previous commit.
    """
    here = Path(__file__).parent
    sources = [path.read_bytes() for pattern in _SOURCES for path in sorted(here.rglob(pattern))]
    digest = hashlib.sha256(repr([__name__, numba.__version__, sources]).encode()).hexdigest()
    ours = os.environ.get("PERFPAR_CACHE") or platformdirs.user_cache_dir("perfpar")
    root = numba.config.CACHE_DIR or Path(ours, "numba").absolute()
    return str(Path(root, digest[:16]))


class _Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
    def get_cache_path(self) -> str:
        return _cache_folder()


class _Store(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Store


def kept_on_disk(compiled: Any) -> Any:
    with suppress(RuntimeError):  # the folder cannot be written, so each process compiles
        compiled._cache = _Cache(compiled.py_func)
    return compiled
