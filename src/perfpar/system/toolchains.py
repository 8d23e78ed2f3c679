"""Which compilers and GPU drivers a machine has, in terms that machines which are alike share."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from perfpar.system.files import digest_of_files

COMPILER_VARIABLE = re.compile(
    r"CC|CXX|FC|AS|LD|CUDACXX|CUDAHOSTCXX|NVCC(_CCBIN)?|HIPCXX|RUSTC(_WRAPPER)?|CMAKE_\w+_COMPILER"
)
TOOLKIT_VARIABLE = re.compile(r"CUDA_(HOME|PATH)|ROCM_PATH|VULKAN_SDK|GOROOT")
_COMPILER = re.compile(
    r"((\w+-){2,3}(?=gcc|g\+\+|clang))?"  # a target, such as aarch64-linux-gnu-
    r"(cc|c\+\+|gcc|g\+\+|clang(\+\+)?|gfortran|icp?x|ispc|nvcc|nvc\+\+|ptxas|hipcc|glslc"
    r"|rustc|go|swiftc?|zig|mojo|as|ld(\.\w+)?|nasm)(-[\d.]+)?(\.exe)?|cl\.exe"
)
_ASSIGNED = re.compile(rf"(?:\b|-D)(?:{COMPILER_VARIABLE.pattern})=(?P<program>[\w./+-]+)")
_PROGRAM = re.compile(r"""(?m)(?:^|[;&|]|-c\s+["'])\s*(?:[\w-]+=\S*\s+)*([\w./+-]+)""")
_USUAL_TOOLKITS = ("/usr/local/cuda", "/opt/rocm")
# Asking for a version must not have rustup or go fetch a toolchain.
_WHILE_ASKING = {"LC_ALL": "C", "RUSTUP_AUTO_INSTALL": "0", "GOPROXY": "off"}
_SECONDS_TO_ANSWER = 20


def programs_in(commands: Iterable[str]) -> dict[str, bool]:
    """What these command lines start or name, each with whether it is a compiler."""
    text = "\n".join(commands)
    named = {
        word for word in re.findall(r"[\w./+-]+", text) if _COMPILER.fullmatch(Path(word).name)
    }
    named |= {match["program"] for match in _ASSIGNED.finditer(text)}
    found = named.union(_PROGRAM.findall(text))
    # A relative path is the commit's, and Python is the environment's.
    outside = (name for name in found if "/" not in name or Path(name).is_absolute())
    return {name: name in named for name in outside if not name.startswith(("python", "pip"))}


def _answer(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            input=b"",
            capture_output=True,
            env=os.environ | _WHILE_ASKING,
            timeout=_SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    return done.stdout.decode(errors="replace").strip()


@cache
def _identity(program: Path, is_compiler: bool, _stamp: object) -> tuple[str, str]:
    """A version misses a patched compiler, and content misses what a shim such as rustup starts."""
    content = ""
    with suppress(OSError):
        content = digest_of_files(program)
    flag = "version" if program.stem in ("go", "zig") else "--version"
    return content, _answer(str(program), flag) if is_compiler else ""


def forget_toolchains() -> None:
    """For a process that outlives a run."""
    _identity.cache_clear()


def compilers(programs: Mapping[str, bool]) -> dict[str, tuple[str, str]]:
    """The identity of `programs`, and of each compiler that a build or a JIT would find."""
    variables = os.environ.items()
    toolkits = [value for name, value in variables if TOOLKIT_VARIABLE.fullmatch(name)]
    folders = [*os.get_exec_path(), *(f"{each}/bin" for each in (*toolkits, *_USUAL_TOOLKITS))]
    chosen = {
        word
        for name, value in variables
        if COMPILER_VARIABLE.fullmatch(name)
        for word in (value, *value.split())  # such as "ccache gcc"
    }
    chosen |= {f"{each}/bin/nvcc" for each in toolkits}  # torch prefers it to the one on PATH
    for folder in folders:
        with suppress(OSError):
            chosen.update(filter(_COMPILER.fullmatch, os.listdir(folder)))  # noqa: PTH208, speed
    places = {
        name: shutil.which(name, path=os.pathsep.join(folders)) for name in (*chosen, *programs)
    }
    found = {name: Path(place) for name, place in sorted(places.items()) if place}

    def identity(name: str) -> tuple[str, str]:
        is_compiler = name in chosen or programs[name]
        status = found[name].stat()
        return _identity(found[name], is_compiler, (status.st_ctime_ns, status.st_ino, Path.cwd()))

    with ThreadPoolExecutor() as pool:
        return dict(zip(found, pool.map(identity, found), strict=True))


def nvidia_gpus(field: str) -> str | None:
    """A field of nvidia-smi for each GPU, without starting any. None where there is no driver."""
    program = shutil.which("nvidia-smi")
    return program and _answer(program, f"--query-gpu={field}", "--format=csv,noheader")


def gpu_drivers() -> list[str]:
    """The versions of NVIDIA's and AMD's, and of macOS, which Metal is part of."""
    amd = Path("/sys/module/amdgpu/version")
    nvidia = sorted(set((nvidia_gpus("driver_version") or "").splitlines()))
    return [*nvidia, amd.read_text() if amd.exists() else "", platform.mac_ver()[0]]
