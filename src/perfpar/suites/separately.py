"""Running a part of the judge where the code under test cannot patch it, or be slowed by it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from perfpar.errors import Cause
from perfpar.system.process import Process, ProcessError


def run_main(module: str, folder: Path, *arguments: str, search: Sequence[str] = ()) -> None:
    """Call `main(folder, *arguments)` of one of perfpar's modules in a new process.

    It imports from this copy of perfpar, then from `search`. Under asv, the perfpar that is
    installed may be the commit under test.
    """
    path = os.pathsep.join([str(Path(__file__).parents[2]), *search])
    command = [sys.executable, "-P", "-m", module, str(folder), *arguments]
    try:
        with Process(command, variables={**os.environ, "PYTHONPATH": path}, log="all") as process:
            process.finish()
    except ProcessError as error:
        raise ProcessError(f"{module} {error}", Cause.REFERENCE) from error
