"""A graph's outputs by the torch model that it was exported from."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import Precision
from perfpar.errors import Cause, UsageError
from perfpar.originals.torch_original import TorchOriginal, is_code, require_libraries
from perfpar.parity.calls import Answer, Arrays
from perfpar.system.tensor_files import Tensors

_OF_A_BASE_MODEL = ("last_hidden_state", "pooler_output")


def named(name: str, outputs: Sequence[str]) -> TorchOriginal:
    require_libraries(name)
    needs_head = any("logits" in output for output in outputs)
    return TorchOriginal(
        name, headless=not (needs_head or set(outputs).isdisjoint(_OF_A_BASE_MODEL))
    )


def _gap(one: Array, other: Array) -> float:
    return float(np.nan_to_num(np.abs(one.astype(np.float64) - other)).mean()) if one.size else 0.0


def _places(graph: Tensors, torch: Arrays, in_order: bool) -> Iterator[tuple[str, str]]:
    """Each of the graph's outputs with the original's: by name, in order, or else by shape."""
    shared = [name for name in graph if name in torch]
    yield from zip(shared, shared, strict=True)
    names, places = ([name for name in side if name not in shared] for side in (graph, torch))
    if in_order and len(names) == len(places):
        yield from zip(names, places, strict=True)
        return
    alike = ((n, p) for n in names for p in places if graph[n].shape == torch[p].shape)
    for name, place in sorted(alike, key=lambda pair: _gap(graph[pair[0]], torch[pair[1]])):
        if name in names and place in places:
            names.remove(name)
            places.remove(place)
            yield name, place


def _shapes(arrays: Mapping[str, Array]) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items()) or "nothing"


def answers(
    original: TorchOriginal, inputs: Sequence[Tensors], graph: Tensors, precision: Precision
) -> list[Answer]:
    """One for each set of inputs, by the graph's names. `graph` holds its outputs for the first."""
    found = original.answers(inputs, precision)
    places = dict(_places(graph, found[0].exact, is_code(original.source)))
    if not places:
        sides = f"it gives {_shapes(found[0].exact)}, and the graph {_shapes(graph)}"
        raise UsageError(
            f"no output of the original is one of the graph's: {sides}", Cause.REFERENCE
        )

    def renamed(outputs: Arrays) -> Arrays:
        return {name: outputs[place] for name, place in places.items()}

    return [Answer(renamed(each.exact), renamed(each.plain)) for each in found]
