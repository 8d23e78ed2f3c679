"""Files that list only the likeliest tokens' log-probabilities."""

import numpy as np

from perfpar.compare.saved.files import DiffRequest, SavedOutput, check_comparable, coarsest
from perfpar.core.precision import Precision
from perfpar.core.verdict import Verdict
from perfpar.errors import UsageError
from perfpar.parity.logprobs import Logprobs, judge_top


def ids_name(output: SavedOutput) -> str | None:
    """In a file of two tensors of one shape, of which one holds integers."""
    tensors = output.tensors
    names = [name for name, tensor in tensors.items() if tensor.dtype.kind in "iu"]
    is_pair = len(tensors) == 2 and len({tensor.shape for tensor in tensors.values()}) == 1
    return names[0] if is_pair and len(names) == 1 else None


def _listed(output: SavedOutput) -> Logprobs:
    check_comparable(output, "logprobs")
    ids = ids_name(output)
    values, *others = (tensor for name, tensor in output.tensors.items() if name != ids)
    if others or not values.ndim:
        raise UsageError(f"{output.path} must hold one tensor of rows, and at most their ids")
    return Logprobs(values, output.tensors[ids].astype(np.int64) if ids else None)


def judge_listed(request: DiffRequest) -> Verdict:
    want, got, baseline, top_k = request.want, request.got, request.baseline, request.top_k

    def as_reference(output: SavedOutput) -> Logprobs:
        listed = _listed(output)
        return Logprobs.of_reference(listed.values, listed.ids)

    found, wanted = _listed(got), _listed(want).values
    rounding = coarsest((want, wanted), (got, found.values))
    if found.ids is None and found.values.shape[-1] > wanted.shape[-1] and ids_name(want):
        found = found.top(wanted.shape[-1])  # whole rows, against a reference that lists a few
    if top_k:
        has_ids = found.ids is not None or found.values.shape == wanted.shape
        found = found.top(top_k) if has_ids else Logprobs(found.top(top_k).values)
    plain = as_reference(baseline) if baseline else None
    if plain and plain.values.shape[:-1] != wanted.shape[:-1]:
        raise UsageError(f"the baseline has the shape {list(plain.values.shape)}")
    precision = Precision.named(request.precision) if request.precision else rounding
    return judge_top(found, as_reference(want), plain, precision, request.depth)
