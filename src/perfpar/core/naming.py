"""How a suite, case, implementation, precision and device spell an asv benchmark name.

Each combination has a name of its own, `softmax.main/numpy/float32/cpu.track_time`, and no
asv parameters: a new one then orphans no history, and a partial run drops none.
"""

import re
from typing import NamedTuple

# asv reads "." as a module boundary and "-" as the start of a parameter index.
WORD = re.compile(r"[^\W_]\w*")
TARGET = re.compile(r".+:[\w.]+")  # FILE.py:NAME or MODULE:NAME
_NAME = re.compile(r"([\w.]+)\.(\w+)/(\w+)/(\w+)/(\w+(?::\d+)?)(?:\.track_(\w+))?")

TIME = "time"
PARITY = "parity"
PARITY_UNIT = "broken"


class VariantName(NamedTuple):
    """One implementation on one case, at one precision, on one device."""

    suite: str
    case: str
    backend: str
    dtype: str
    device: str

    @property
    def class_name(self) -> str:
        return "/".join(self[1:])

    def __str__(self) -> str:
        return f"{self.suite}.{self.class_name}"

    def benchmark(self, metric: str) -> str:
        return f"{self}.track_{metric}"


def parse(benchmark: str) -> tuple[VariantName, str | None] | None:
    """Split a name into its variant and metric; None for a benchmark that is not perfpar's."""
    match = _NAME.fullmatch(benchmark)
    return (VariantName(*match.groups()[:5]), match[6]) if match else None


def as_word(text: str) -> str:
    """Turn a file or model name into something that may stand in a benchmark name."""
    return re.sub(r"[\W_]+", "_", text).strip("_") or "unnamed"


def check_name(name: str) -> None:
    if not WORD.fullmatch(name):
        raise ValueError(f"the name {name!r} may hold only letters, digits and underscores")
