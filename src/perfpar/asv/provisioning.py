"""Putting the running perfpar into an asv environment that has packages of its own.

A package named perfpar on an index would be a stranger's, so ours is copied in.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from asv import util

_NEEDED = ["filelock", "ml_dtypes", "numpy", "platformdirs", "psutil", "scipy"]
_PROBE = f"""
import importlib.util, json, sys, sysconfig
missing = [name for name in {_NEEDED} if not importlib.util.find_spec(name)]
lacks_cuda = not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings"))
print(json.dumps([sys.version_info[:2], sysconfig.get_path("purelib"), missing, lacks_cuda]))
"""


def provide_perfpar(environment: Any, conf: Any) -> None:
    """If the benchmarks import it. A shared environment has it already."""
    sources = (path.read_bytes() for path in Path(conf.benchmark_dir).rglob("*.py"))
    imports = (b"import perfpar" in source or b"from perfpar" in source for source in sources)
    if environment.tool_name == "shared" or not any(imports):
        return
    found = json.loads(environment.run(["-c", _PROBE]).splitlines()[-1])
    version, packages, missing, lacks_cuda = found
    if version < [3, 11]:
        raise util.UserError(f"perfpar needs Python 3.11 or later, which {environment.name} lacks")
    missing += ["cuda-bindings"] if lacks_cuda and shutil.which("nvidia-smi") else []
    if missing:
        environment.run(["-m", "pip", "install", *missing])
    copy = Path(packages, "perfpar")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(Path(__file__).parents[1], copy, ignore=shutil.ignore_patterns("__pycache__"))
