"""The Python for `make gpu`: the machine's own packages, then the wheels that were gathered.

    python scripts/gpu/environment.py gather        on a machine with a network
    python scripts/gpu/environment.py ARGUMENTS     runs that Python with them

It needs only the standard library, and changes nothing outside .tools/.
"""

import os
import platform
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELS, ENVIRONMENT = ROOT / ".tools" / "gpu-wheels", ROOT / ".tools" / "gpu"
# What perfpar needs, and an image made for torch and transformers is likely to lack.
_GATHERED = (
    ["asv", "json5", "orjson", "platformdirs", "psutil"],
    ["--no-deps", "gguf", "ml_dtypes"],  # which would bring NumPy
)
_PYTHONS = ("3.11", "3.12", "3.13", "3.14")
_SYSTEMS = ("manylinux2014", "manylinux_2_17", "manylinux_2_28")


def gather() -> None:
    """For each Python that the other machine may have."""
    shutil.rmtree(WHEELS, ignore_errors=True)
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", WHEELS]
    download += ["--only-binary=:all:", "--constraint", ROOT / "constraints.txt"]
    download += [f"--platform={system}_x86_64" for system in _SYSTEMS]
    for python in _PYTHONS:
        print(f"gathering wheels for Python {python}", file=sys.stderr)
        for wanted in _GATHERED:
            if subprocess.run([*download, f"--python-version={python}", *wanted]).returncode:
                sys.exit("error: pip could not download them")
    size = sum(wheel.stat().st_size for wheel in WHEELS.iterdir())
    print(f"Take {WHEELS.relative_to(ROOT)} ({size / 1e6:.0f} MB) along with the clone.")


def _fits(wheel: Path) -> bool:
    abi, system = wheel.stem.split("-")[-2:]
    own = f"cp{sys.version_info.major}{sys.version_info.minor}"
    return abi in ("none", "abi3", own) and (system == "any" or platform.machine() in system)


def _name(distribution: Path) -> str:
    return re.sub(r"[-_.]+", "_", distribution.name.partition("-")[0]).lower()


def make() -> Path:
    """A venv, since asv and the reference's processes take no packages from PYTHONPATH."""
    venv.create(ENVIRONMENT, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(ENVIRONMENT)}))
    folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    present = {_name(each) for folder in folders for each in Path(folder).glob("*.*-info")}
    for wheel in filter(_fits, WHEELS.glob("*.whl")):
        if _name(wheel) not in present:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(packages)
    lines = [f"import site; site.addsitedir({each!a})\n" for each in (str(ROOT / "src"), *folders)]
    (packages / "machine.pth").write_text("".join(lines), encoding="ascii")
    return ENVIRONMENT / "bin" / "python"


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036, this runs on whatever the machine has
        sys.exit("perfpar needs Python 3.11 or later: make gpu PYTHON=python3.12")
    if sys.argv[1:] == ["gather"]:
        gather()
    else:
        os.execv(python := make(), [python, *sys.argv[1:]])
