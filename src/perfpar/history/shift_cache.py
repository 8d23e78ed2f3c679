"""The shifts of long series, kept in the user's cache: fitting them is most of finding changes."""

import hashlib
import json
from functools import cache
from pathlib import Path

from perfpar.history.noise import Floats
from perfpar.history.shifts import Shift, find_shifts
from perfpar.system.cache import Cache
from perfpar.system.files import digest_of_files

_CACHE = Cache("shifts")
_RESULTS_WORTH_A_CACHE = 200


@cache
def _method() -> str:
    return digest_of_files(
        *map(Path(__file__).with_name, ("noise.py", "shifts.py", "short_steps.py", "steps.py"))
    )


def cached_shifts(series: tuple[str, ...], values: Floats, smallest: float) -> list[Shift]:
    """As `find_shifts`. A series has one file, which new values replace."""
    if len(values) < _RESULTS_WORTH_A_CACHE:
        return find_shifts(values, smallest)
    key, digest = (series, smallest), _method() + hashlib.sha256(values.tobytes()).hexdigest()
    shifts = _CACHE.read(key, lambda stored: [Shift(*each) for each in json.loads(stored)[digest]])
    if shifts is None:
        shifts = find_shifts(values, smallest)
        _CACHE.write(key, json.dumps({digest: shifts}).encode())
    return shifts
