"""A device's peaks: from the cache, or else measured in a worker."""

import json
import os
import platform
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions

from perfpar import devices
from perfpar.devices import cpu
from perfpar.devices.peaks import Peaks
from perfpar.system.cache import Cache
from perfpar.system.worker import Worker

_METHOD = 1  # raise it when the peaks are measured in another way
_CACHE = Cache("peaks")
_MOST_SECONDS = 300.0
_SECONDS_OF_TRUST = 60.0
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def thread_counts(device: str) -> list[int | None]:
    """A CPU has peaks for one thread, and for all."""
    return [*dict.fromkeys([1, cpu.threads()])] if device == "cpu" else [None]


def _key(device: str, threads: int | None) -> object:
    libraries = [each.version for name in ("numpy", "torch") for each in distributions(name=name)]
    return _METHOD, platform.node(), device, devices.find(device).hardware(), threads, libraries


def _stored(device: str, threads: int | None) -> Peaks:
    def parse(content: bytes) -> Peaks:
        data = json.loads(content)
        return Peaks(device, threads, dict(data["copy"]), data["matmul"])

    return _CACHE.read(_key(device, threads), parse) or Peaks(device, threads)


def known_peaks(device: str) -> Peaks:
    """Of the whole device, from the cache alone: measuring them would disturb a run."""
    return _stored(device, thread_counts(device)[-1])


def _measure(blank: Peaks, copy: bool, dtypes: list[str], *_: object) -> Peaks:
    """In the worker."""
    from perfpar.devices.peak_trials import copy_rates, matmul_rate

    if devices.unavailable(blank.device, "torch"):
        return blank
    device = devices.find(blank.device)
    device.prepare("torch")
    return replace(
        blank,
        copy=copy_rates(device, blank.threads) if copy else {},
        matmul={dtype: matmul_rate(device, dtype) for dtype in dtypes},
    )


def _measured(known: Peaks, copy: bool, dtypes: list[str]) -> Peaks:
    blank = Peaks(known.device, known.threads)
    variables = dict.fromkeys(_THREAD_VARIABLES, str(known.threads)) if known.threads else {}
    with Worker(variables=os.environ | variables) as worker:
        peaks = known.or_better(worker.run(partial(_measure, blank, copy, dtypes), _MOST_SECONDS))
    data = {"copy": list(peaks.copy.items()), "matmul": peaks.matmul}
    _CACHE.write(_key(known.device, known.threads), json.dumps(data).encode())
    return peaks


def find_peaks(
    device: str, threads: int | None, dtypes: Iterable[str], afresh: bool = False
) -> Peaks:
    """With a matmul for at least these precisions. Empty for a device that torch cannot use."""
    if device != "cpu" and devices.find(device).torch_device is None:
        return Peaks(device, threads)
    peaks = Peaks(device, threads) if afresh else _stored(device, threads)
    missing = [dtype for dtype in dict.fromkeys(dtypes) if dtype not in peaks.matmul]
    return _measured(peaks, not peaks.copy, missing) if missing or not peaks.copy else peaks


def try_to_raise(peaks: Peaks, dtypes: Iterable[str]) -> Peaks:
    """For peaks that were beaten: the machine may have been busy when they were measured."""
    file = _CACHE.path(_key(peaks.device, peaks.threads))
    with suppress(OSError):
        if time.time() - file.stat().st_mtime < _SECONDS_OF_TRUST:
            return peaks
    return _measured(peaks, True, list(dict.fromkeys(dtypes)))
