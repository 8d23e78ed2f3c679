"""The CPU's model, and the memory that this process may take and has taken."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from perfpar.devices.device import Device

# The files with a control group's limit and use, and the statistic for cache that it can drop.
_CGROUP_V2 = ("memory.max", "memory.current", "inactive_file")
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def _field(path: Path, key: str) -> str | None:
    """The value on the line of a kernel file that starts with `key`."""
    match = path.exists() and re.search(rf"^{key}[\s:]+(.+)", path.read_text(), re.MULTILINE)
    return match[1] if match else None


def hardware() -> str:
    return _field(Path("/proc/cpuinfo"), "model name") or platform.processor() or platform.machine()


def own_cores() -> tuple[int, ...]:
    cores = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0)
    return tuple(sorted(cores))


def threads() -> int:
    """How many a library starts unless it is told otherwise."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    return len(own_cores())


def cgroup_headrooms(membership: Path, mount: Path) -> Iterator[int]:
    """Bytes left under the limit of each control group that holds this process."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_file, usage_file, cache_key = _CGROUP_V1 if controllers else _CGROUP_V2
        own = Path(group.lstrip("/"))
        for folder in (mount / controllers / level for level in (own, *own.parents)):
            limit = folder / limit_file
            if limit.exists() and limit.read_text().strip() != "max":
                cached = int(_field(folder / "memory.stat", cache_key) or 0)
                used = int((folder / usage_file).read_text()) - cached
                yield max(0, int(limit.read_text()) - used)


def free_memory() -> int:
    """In a container the machine's free memory says little: the group's limit ends the process."""
    headrooms = cgroup_headrooms(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min([psutil.virtual_memory().available, *headrooms])


def peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    # Linux's getrusage would count the peak of the process that started this one.
    if high_water_mark := _field(Path("/proc/self/status"), "VmHWM"):
        return int(high_water_mark.split()[0]) * 1024

    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


DEVICE = Device("cpu", hardware, free_memory, peak_memory)
