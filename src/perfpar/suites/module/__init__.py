"""Any torch model, against itself before it was compiled, patched or quantised.

The contract: `change(model)` takes a copy of the original, and returns the model to judge,
or a foreign engine: an object whose `run` takes the model's arguments as NumPy arrays.
"""

from functools import partial
from typing import Any

from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.precision import GGUF, INT4, INT8, PLAIN, Precision, checked_precision
from perfpar.core.suite import Request, Suite
from perfpar.errors import UsageError
from perfpar.originals.torch_original import located, require_libraries

_SECONDS = 900.0  # compiling shows no progress


def declared(dtype: Any) -> Precision:
    known = ("float64", *PLAIN, *INT8, *INT4, *GGUF)
    return checked_precision(dtype, known, "a module's precision")


def _prepare(name: str, inputs: str | None, context: Context) -> PreparedCase:
    from perfpar.suites.module import judging  # listing the cases must not need torch

    return judging.prepare(name, inputs, context)


def check_cases(request: Request) -> list[Case]:
    if request.model is None:
        raise UsageError("give the original with --model: a Hugging Face name, or FILE.py:NAME")
    require_libraries(request.model)
    inputs = request.options.get("inputs")
    prepare = partial(_prepare, located(request.model), inputs and located(inputs))
    dtypes = (declared(request.dtype).name,)
    return [Case("forward", prepare, dtypes=dtypes, timeout=_SECONDS)]


_OPTIONS = {"inputs": "FILE.py:NAME of a function that returns the model's arguments"}
SUITE = Suite("module", check_cases, options=_OPTIONS, takes_model=True, declares_dtype=True)
