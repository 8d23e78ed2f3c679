"""The one cache on disk, for what can be computed again. `PERFPAR_CACHE` moves it."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock

from perfpar.errors import Cause, Skip
from perfpar.system.files import write_atomically

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Cache:
    """A folder of entries. A key is all that its entry depends on, and is known by its `repr`."""

    name: str
    most_bytes: int = 2 << 30  # beyond it, the entries that were used longest ago go

    @property
    def folder(self) -> Path:
        root = os.environ.get("PERFPAR_CACHE") or platformdirs.user_cache_dir("perfpar")
        return Path(root, self.name).absolute()

    def path(self, key: object, suffix: str = "") -> Path:
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
        return self.folder / f"{self.name}_{digest}{suffix}"

    def read(self, key: object, parse: Callable[[bytes], Parsed]) -> Parsed | None:
        """None for an entry that is absent or damaged."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            return parse(self.path(key).read_bytes())
        return None

    def write(self, key: object, content: bytes) -> None:
        with suppress(OSError):  # without a cache the job is slower, and otherwise the same
            write_atomically(self.path(key), content)

    def entry(self, key: object, make: Callable[[Path], object], suffix: str = "") -> Path:
        """A file or a folder. If it is absent, one process has `make` write it at another path."""
        path = self.path(key, suffix)
        if not self.holds(path):
            with self.scratch() as scratch, FileLock(self.folder / f".{path.name}.lock"):
                if not path.exists():
                    make(scratch / path.name)
                    self._make_room()
                    (scratch / path.name).replace(path)
        return path

    def holds(self, path: Path) -> bool:
        """An entry that is asked for is the last to make room for others."""
        with suppress(OSError):  # a cache that was filled beforehand may be read-only
            os.utime(path)
        return os.access(path, os.R_OK)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder from which a file can be moved into the cache."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            temporary = tempfile.TemporaryDirectory(prefix=".", dir=self.folder)
        except OSError as error:
            why = f"perfpar cannot write to its cache, {self.folder.parent}: {error.strerror}"
            raise Skip(f"{why}. Set PERFPAR_CACHE to another folder", Cause.REFERENCE) from error
        with temporary as folder:
            yield Path(folder)

    def _make_room(self) -> None:
        with suppress(OSError):  # another process may be doing the same
            kept = 0
            for path in sorted(self.folder.glob("[!.]*"), key=lambda path: -path.stat().st_mtime):
                kept += sum(each.stat().st_size for each in [path, *path.rglob("*")])
                if kept > self.most_bytes:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
