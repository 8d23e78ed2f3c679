"""The code under test, as its author names it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from perfpar.core.naming import TARGET, check_name
from perfpar.core.profile import Profile, check_profile

# Numba imports the second at its first call; as a requirement, it is imported once for all cases.
NUMBA_NEEDS = ("numba", "numba.np.arraymath")


@dataclass(frozen=True)
class Implementation:
    """Code that meets a suite's contract.

    `target` is the function, or `"module:name"` or `"file.py:name"` to import it only when it
    runs. The function, or the object that a `load` returns, may have these attributes:

    - `to_device(array, device)`: puts an input on the device, outside the timer;
    - `synchronize()`: waits for the device, inside the timer;
    - `ran_on`: the device that really computed, where the outputs do not show it;
    - `clock()`: seconds of compute so far, used in place of the wall clock while that confirms it.

    >>> import perfpar
    >>> fused = perfpar.Implementation("fused", "kernel.py:softmax", devices=["cpu", "cuda"])
    >>> fused.name, fused.devices
    ('fused', ['cpu', 'cuda'])
    """

    name: str
    target: str | Callable[..., Any]
    dtypes: Sequence[str] | None = None  # None: every precision that a case has
    devices: Sequence[str] = ("cpu",)
    requires: Sequence[str] = ()  # libraries; SKIP without them. The first one runs the device
    cases: str = ""  # a regular expression: only cases whose name it finds
    profile: Profile = "smoke"  # the smallest profile that runs it
    known_failures: Mapping[str, str] = field(default_factory=dict)  # "case/dtype" regex: reason
    is_peer: bool = False  # a yardstick, for which perfpar holds torch to the declared precision

    def __post_init__(self) -> None:
        check_name(self.name)
        check_profile(self.profile)
        if isinstance(self.target, str) and not TARGET.fullmatch(self.target):
            raise ValueError(f"the target {self.target!r} is not FILE.py:NAME or MODULE:NAME")
        for listed in ("dtypes", "devices", "requires"):
            if isinstance(alone := getattr(self, listed), str):  # or each letter would be one
                object.__setattr__(self, listed, (alone,))

    def on(self, device: str) -> "Implementation":
        """What lists `cuda` also runs on a `cuda:1` that is asked for."""
        kind = device.partition(":")[0]
        devices = dict.fromkeys(device if each == kind else each for each in self.devices)
        return replace(self, devices=tuple(devices))


def in_full_profile_except(cases: str, implementation: Implementation) -> list[Implementation]:
    """Leave the cases whose whole name `cases` matches as they are; move the rest to "full"."""
    return [
        replace(implementation, cases=f"^({cases})$"),
        replace(implementation, cases=f"^(?!({cases})$)", profile="full"),
    ]
