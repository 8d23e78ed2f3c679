"""What a suite and an implementation hand to perfpar."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from perfpar.errors import Skip
from perfpar.naming import TARGET, WORD
from perfpar.parity import Verdict, as_array

Profile = Literal["smoke", "default", "full"]
PROFILES: tuple[Profile, ...] = get_args(Profile)

_DLPACK_DEVICES = {1: "cpu", 2: "cuda", 3: "cpu", 7: "vulkan", 8: "mps", 10: "rocm", 15: "vulkan"}


def _check_name(name: str) -> None:
    if not WORD.fullmatch(name):
        raise ValueError(f"the name {name!r} may hold only letters, digits and underscores")


def _check_profile(profile: str) -> None:
    if profile not in PROFILES:
        raise ValueError(f"profile is {profile!r}; use one of {', '.join(PROFILES)}")


@dataclass(frozen=True)
class Implementation:
    """Code that meets a suite's contract.

    `target` is the function, or `"module:name"` or `"file.py:name"` to import it only when it
    runs. The function, or the object that a `load` returns, may have these attributes:

    - `to_device(array, device)`: puts an input on the device, outside the timer;
    - `synchronize()`: waits for the device, inside the timer;
    - `ran_on`: the device that really computed, where the outputs do not show it;
    - `clock()`: seconds of compute so far, to be used in place of the wall clock.
    """

    name: str
    target: str | Callable[..., Any]
    dtypes: Sequence[str] | None = None  # None: every precision that a case has
    devices: Sequence[str] = ("cpu",)
    requires: Sequence[str] = ()  # libraries; SKIP without them. The first one runs the device
    cases: str = ""  # a regular expression: only cases whose name it finds
    profile: Profile = "smoke"  # the smallest profile that runs it
    known_failures: Mapping[str, str] = field(default_factory=dict)  # "case/dtype" regex: reason

    def __post_init__(self) -> None:
        _check_name(self.name)
        _check_profile(self.profile)
        if isinstance(self.target, str) and not TARGET.fullmatch(self.target):
            raise ValueError(f"the target {self.target!r} is not FILE.py:NAME or MODULE:NAME")
        for listed in ("dtypes", "devices", "requires"):
            if isinstance(alone := getattr(self, listed), str):  # or each letter would be one
                object.__setattr__(self, listed, (alone,))


@dataclass
class Context:
    """The code under test as a case sees it."""

    target: Any
    dtype: str = "float32"
    device: str = "cpu"
    progress: Callable[[int, int], None] = lambda done, total: None
    loaded: Any = None
    output_devices: set[str] = field(default_factory=set)

    def accepts(self, keyword: str) -> bool:
        """Whether the target names this keyword, which its contract does not demand."""
        return keyword in inspect.signature(self.target).parameters

    def load(self, model: str) -> Any:
        """Call a `load(model)` target, with `dtype` and `device` if it takes them."""
        offered = {"dtype": self.dtype, "device": self.device}
        try:
            self.loaded = self.target(
                model, **{k: v for k, v in offered.items() if self.accepts(k)}
            )
        except NotImplementedError as refusal:
            raise Skip(f"refused to load {model}: {refusal}") from refusal
        return self.loaded

    def hook(self, name: str) -> Any:
        """One of the optional attributes that `Implementation` lists, or None."""
        return getattr(self.loaded, name, None) or getattr(self.target, name, None)

    def place(self, array: NDArray[Any]) -> Any:
        """An input as the implementation wants it. Call this outside the timed call."""
        to_device = self.hook("to_device")
        return to_device(array, self.device) if to_device else array

    def fetch(self, output: Any) -> NDArray[Any]:
        """A NumPy copy of an output, which may share its buffer with the next call."""
        if hasattr(output, "__dlpack_device__"):
            kind = int(output.__dlpack_device__()[0])
            self.output_devices.add(_DLPACK_DEVICES.get(kind, f"DLPack device {kind}"))
        return np.array(as_array(output))


@dataclass(frozen=True)
class Trial:
    """A case made ready for one implementation. `call` and `judge` run the same callable.

    Under asv `call` is timed first, and `judge` runs afterwards; `check` runs only `judge`.
    So leave the reference to `judge`, which also keeps it out of the peak memory.
    """

    call: Callable[[], object]
    judge: Callable[[], Verdict]
    before: Callable[[], object] | None = None  # untimed, ahead of each call: fresh text, say
    work: float = 1.0  # tokens or bytes in one call, for the rate


@dataclass(frozen=True)
class Case:
    """One workload with its way of being judged."""

    name: str
    prepare: Callable[[Context], Trial]
    workload: str = ""  # what is timed; history starts afresh when this text changes
    dtypes: Sequence[str] = ("float32",)
    profile: Profile = "default"  # the smallest profile that runs it
    memory: int = 0  # bytes needed; SKIP with less
    timeout: float = 120.0
    rate_unit: str | None = None  # for `Trial.work` a second, such as "tokens/s"
    # Lower-is-better figures to track over commits, with their units: "peak_memory", or a key
    # of the verdict's metrics.
    figures: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_name(self.name)
        _check_profile(self.profile)


@dataclass(frozen=True)
class Request:
    """What the user asked `perfpar check` for."""

    suite: str
    model: str | None = None
    dtype: str | None = None
    device: str = "cpu"
    options: Mapping[str, str] = field(default_factory=dict)
