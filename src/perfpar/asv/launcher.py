"""asv's script that runs benchmarks, with their output sent to the pipe of `output_tail.py`.

It runs in the benchmarks' environment, which has asv_runner but may lack perfpar.
"""

from __future__ import annotations

import os
import runpy
import sys
from pathlib import Path


def main() -> None:
    # Python puts this script's folder first, where perfpar's modules would hide the user's.
    sys.path[:] = [path for path in sys.path if Path(path) != Path(__file__).resolve().parent]
    from asv_runner import run, server

    pipe, run_benchmark = os.environ["PERFPAR_OUTPUT"], run._run

    def redirected(arguments: list[str]) -> None:
        output = os.open(pipe, os.O_WRONLY)
        os.dup2(output, 1)
        os.dup2(output, 2)
        run_benchmark(arguments)

    run._run = server._run = redirected
    runpy.run_path(os.environ["PERFPAR_ASV_SCRIPT"], run_name="__main__")


if __name__ == "__main__":
    main()
