"""asv results in; tables, steps, drifts and alerts out."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load"]


def load(*paths: str | PathLike[str]) -> "pd.DataFrame":
    """One row a measurement, from asv projects or results folders (by default, this folder).

    A file that cannot be read is named in a `UserWarning`, and the rest load.

    >>> import perfpar.history
    >>> table = perfpar.history.load("results")
    >>> failures = table[table.status == "FAIL"]
    >>> list(failures.variant.unique())
    ['...']
    """
    import warnings

    from perfpar.history.loading import open_history

    history = open_history(*paths)
    for warning in history.warnings:
        warnings.warn(warning, stacklevel=2)
    return history.table
