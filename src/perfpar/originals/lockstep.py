"""Products with matrices that stay on disk, shared by runs that advance together.

Each run has a thread, and only one thread goes at a time. A run that needs a product waits. When
all are waiting, the earliest matrix is read once, a tile at a time, for every run that wants it.
So texts of any length share a pass over the weights with no padding, in any architecture.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from perfpar.devices.torch_precision import declared_precision
from perfpar.originals.formats.stored import StoredTensor


class Identity(NamedTuple):
    """The same for tensors with the same values, in whichever network they lie."""

    source: Hashable
    name: str
    experts: tuple[int, ...] = ()  # indices into its first axes
    changes: tuple[Hashable, ...] = ()


@dataclass(eq=False)
class Product:
    """`inputs @ matrix`, or its transpose. Sums are in float32 at least, as in plain kernels."""

    inputs: Tensor
    matrix: StoredTensor
    identity: Identity
    is_transposed: bool
    rounded_to: torch.dtype  # the matrix's values
    kept_as: torch.dtype  # the result
    outcome: Tensor | Exception | None = None


@cache
def tile_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _multiply(products: Sequence[Product], device: torch.device, alive: Callable[[], None]) -> None:
    """All have the same matrix."""
    alike, matrix = defaultdict(list), products[0].matrix
    for each in products:
        alike[each.inputs.dtype, each.rounded_to, each.kept_as, each.is_transposed].append(each)
    batches = []
    for (dtype, _, kept_as, is_transposed), group in alike.items():
        wide = torch.promote_types(dtype, torch.float32)
        inputs = (torch.cat([x.inputs for x in group]) if group[1:] else group[0].inputs).to(
            device, wide
        )
        if is_transposed:
            result = torch.empty(len(inputs), matrix.rows, dtype=kept_as)
        else:
            result = inputs.new_zeros(len(inputs), matrix.shape[-1])
        batches.append((group, inputs, result))
    for rows, values in matrix.tiles():
        stored = torch.from_numpy(values).to(device)
        for group, inputs, result in batches:
            tile = stored.to(group[0].rounded_to).to(inputs.dtype)
            if group[0].is_transposed:
                result[:, rows] = inputs @ tile.T
            else:
                result.addmm_(inputs[:, rows], tile)
        alive()
    for group, _, result in batches:
        parts = torch.split(result.to("cpu", group[0].kept_as), [len(x.inputs) for x in group])
        for each, part in zip(group, parts, strict=True):
            each.outcome = part.clone() if group[1:] and part.nbytes < 1 << 27 else part


def _serve(products: Sequence[Product], alive: Callable[[], None]) -> None:
    try:
        with torch.no_grad(), declared_precision():
            try:
                _multiply(products, tile_device(), alive)
            except RuntimeError:  # the code under test may have filled the GPU, or have it alone
                _multiply(products, torch.device("cpu"), alive)
    except Exception as error:
        for each in products:
            each.outcome = error


class _Runner(threading.Thread):
    def __init__(self, job: Callable[[], Any]) -> None:
        super().__init__(daemon=True)
        self.job, self.may_go, self.has_stopped = job, threading.Lock(), threading.Lock()
        self.may_go.acquire()
        self.has_stopped.acquire()
        self.waits_for: Product | None = None
        self.result: Any = None
        self.default_dtype = torch.get_default_dtype()  # which torch shares among threads
        self.start()

    def run(self) -> None:
        self.may_go.acquire()
        try:
            self.result = self.job()
        except Exception as error:
            self.result = error
        finally:
            self.has_stopped.release()

    def advance(self) -> None:
        """Let it go on to its next product, or to its end."""
        usual, self.waits_for = torch.get_default_dtype(), None
        torch.set_default_dtype(self.default_dtype)
        self.may_go.release()
        self.has_stopped.acquire()
        self.default_dtype = torch.get_default_dtype()
        torch.set_default_dtype(usual)


def computed(product: Product) -> Tensor:
    if isinstance(runner := threading.current_thread(), _Runner):
        runner.waits_for = product
        runner.has_stopped.release()
        runner.may_go.acquire()
    else:
        _serve([product], lambda: None)
    if isinstance(product.outcome, Exception):
        raise product.outcome
    assert product.outcome is not None
    return product.outcome


def run_together(jobs: Sequence[Callable[[], Any]], report: Callable[[int], None]) -> list[Any]:
    """What each job returns or raises. `report` gets the number of modules that have been read."""
    runners = due = [*map(_Runner, jobs)]
    first_use: dict[str, int] = {}

    def place(product: Product) -> tuple[int, tuple[int, ...]]:
        """Runs that take other experts meet again at the next that they share."""
        module = product.identity.name.rpartition(".")[0]
        return first_use.setdefault(module, len(first_use)), product.identity.experts

    while True:
        for runner in due:
            runner.advance()
        if not (waiting := {each: each.waits_for for each in runners if each.waits_for}):
            return [runner.result for runner in runners]
        earliest = min(waiting.values(), key=place).identity
        due = [runner for runner, product in waiting.items() if product.identity == earliest]
        _serve([waiting[runner] for runner in due], lambda: report(len(first_use) - 1))
