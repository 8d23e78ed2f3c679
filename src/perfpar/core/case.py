"""One workload with its way of being judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from perfpar.core.context import Context
from perfpar.core.metric import Metric
from perfpar.core.naming import check_name
from perfpar.core.profile import Profile, check_profile
from perfpar.core.verdict import Verdict

Shape = Mapping[str, int]  # a size for each axis


def not_timed() -> None:
    """The `call` of a case that is only judged."""


@dataclass(frozen=True)
class PreparedCase:
    """A case made ready for one implementation. `call` and `judge` run the same callable.

    Under asv `call` is timed first, and `judge` runs afterwards; `check` runs only `judge`.
    So leave the reference to `judge`, which also keeps it out of the peak memory.
    """

    call: Callable[[], object]
    judge: Callable[[], Verdict]
    before: Callable[[], object] | None = None  # untimed, ahead of each call: fresh text, say
    work: float = 1.0  # tokens or bytes in one call, for the rate
    flops: float | None = None  # in one call
    bytes_moved: Callable[[], float] | None = None  # by one call; asked after the timing
    # Metrics of the calls so far, which a paired run can then have without judging again.
    figures: Callable[[], Mapping[str, float]] = dict
    after: Callable[[], object] | None = None  # untimed, behind each call that has a `before`
    # How many calls the latest `before` serves. It leaves the caches cold, which quick calls feel.
    group: Callable[[], int] = lambda: 1


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[Context], PreparedCase]
    workload: str = ""  # what is timed; history starts afresh when this text changes
    dtypes: Sequence[str] = ("float32",)
    profile: Profile = "default"  # the smallest profile that runs it
    memory: int = 0  # bytes needed; SKIP with less
    timeout: float = 120.0
    extra_seconds: float = 0.0  # for the judge's own work, where the limit is on the whole
    rate_unit: str | None = None  # for `PreparedCase.work` a second, such as "tokens/s"
    tracked: Sequence[Metric] = ()  # over commits, beside the time and the parity
    shape: Shape = field(default_factory=dict)  # at which its call is timed
    by_shape: Sequence["Case"] = ()  # timed in its place, where it has several shapes
    warm_cache: bool = False  # whether a GPU times it with its inputs left in the cache
    contract: str = ""  # the cases of one contract judge the same code; by default it stands alone
    has_reference_code: bool = False  # which runs beside the code under test, unless in a fork
    kernel: Any = None  # the harness's declaration, from which `--shape` makes it anew

    def __post_init__(self) -> None:
        check_name(self.name)
        check_profile(self.profile)
