"""How `stored_0d4047b/` and its table were made: companion 2, with a kernel's timed shape.

In a Python that has that release installed: python -m tests.release.record_0d4047b
"""

import shutil
import tempfile
from pathlib import Path

import perfpar.history
from tests.release.using import FROZEN, STORED_0D4047B, make_shaped_project
from tests.scratch import perfpar_json

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        commits = make_shaped_project(folder)
        perfpar_json(folder, "run", "--last", 2, "--machine", "release")
        perfpar_json(folder, "compare", *commits, "--run", "--machine", "release")
        shutil.copytree(folder / "results", STORED_0D4047B, ignore=shutil.ignore_patterns(".lock"))
    table = perfpar.history.load(STORED_0D4047B)
    table["file"] = [Path(file).relative_to(STORED_0D4047B).as_posix() for file in table.file]
    table.to_csv(FROZEN / "table_0d4047b.csv", index=False)
