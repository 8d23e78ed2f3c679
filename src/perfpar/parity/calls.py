"""What passes through a torch model's modules, as NumPy arrays."""

from dataclasses import dataclass

from perfpar.core.arrays import Array

Arrays = dict[str, Array]  # by their place in a nest of tuples and dicts, such as "0" or "logits"
CallId = tuple[str, int]  # a module's name, and how often it was called before
Observed = dict[CallId, Arrays]  # each call's outputs

WHOLE: CallId = ("", 0)


@dataclass(frozen=True)
class ModuleCall:
    """One call of a module."""

    id: CallId
    kind: str  # its class
    inputs: Arrays
    outputs: Arrays
    upstream: int  # bit n is set if its outputs are computed from those of the n-th call to end

    @property
    def label(self) -> str:
        name, earlier = self.id
        again = f", call {earlier + 1}" if earlier else ""
        return f"{name or 'the model itself'} ({self.kind}{again})"


@dataclass(frozen=True)
class Answer:
    """The original's outputs, in float64 and as the baseline."""

    exact: Arrays
    plain: Arrays


@dataclass(frozen=True)
class Trace:
    calls: list[ModuleCall]  # in the order in which they end, so the model itself is the last
    plain: Observed
    alone: list[ModuleCall]  # those that other code makes too, and so can be given their own inputs
    plain_alone: Observed  # the baseline once more, with these calls given theirs
