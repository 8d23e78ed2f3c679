"""Calling a solution's function as FlashInfer-Bench and SOL-ExecBench do."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from perfpar.core.context import parameters_of
from perfpar.system.targets import resolve


def _accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it takes so many arguments in order."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # compiled code has no signature
        pass
    return True


def _seems_to_take(
    function: Callable[..., Any], inputs: Sequence[str], outputs: Sequence[str]
) -> bool:
    """Files from before `destination_passing_style` return their outputs, against its default."""
    parameters = parameters_of(function)
    after_inputs = list(parameters.values())[len(inputs) :]
    return any(name in parameters for name in outputs) or any(
        each.kind is each.VAR_POSITIONAL
        or (each.default is each.empty and each.kind is not each.VAR_KEYWORD)
        for each in after_inputs
    )


def entry_point(
    target: str, inputs: Sequence[str], outputs: Sequence[str], declared: bool | None
) -> Callable[..., Any]:
    """`declared` is the solution's `destination_passing_style`, if it has one."""
    function = resolve(target)
    takes_out = _seems_to_take(function, inputs, outputs) if declared is None else declared
    names = [*inputs, *outputs] if takes_out else inputs
    parameters = parameters_of(function).values()
    # By name where it can, since a tool may have sorted the definition's keys.
    by_name = set(names) <= {p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY}
    if not (by_name or _accepts(function, len(names))):
        why = (
            "" if declared is None else f", as destination_passing_style is {str(declared).lower()}"
        )
        raise TypeError(f"{target.rpartition(':')[2]} must take ({', '.join(names)}){why}")

    def call(**arguments: Any) -> Any:
        return function(**arguments) if by_name else function(*arguments.values())

    for hook in ("to_device", "synchronize", "ran_on", "clock", "arrays"):
        vars(call)[hook] = getattr(function, hook, None)
    vars(call)["takes_out"] = takes_out
    return call
