"""What a build and a measurement rest on, apart from the commit and the judge."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from perfpar import devices
from perfpar.asv.config_file import as_list
from perfpar.core.variant import Variant
from perfpar.devices import vulkan
from perfpar.runner.command import Command
from perfpar.system import hub, toolchains
from perfpar.system.targets import split_target

STEPS = ("build_command", "install_command", "uninstall_command")

_RECIPE = (*STEPS, "project", "repo_subdir")
_ON_HUB = "hf://"
_MOST_STAMPED_FILES = 10_000  # of one folder
_BUILD_VARIABLES = re.compile(
    rf"{toolchains.COMPILER_VARIABLE.pattern}|{toolchains.TOOLKIT_VARIABLE.pattern}"
    r"|(C|CPP|CXX|CUDA|F|GO|LD|NVCC|NVCC_APPEND_|NVCC_PREPEND_|RUST|CARGO_\w+_RUST)FLAGS"
    r"|CUDAARCHS|TORCH_CUDA_ARCH_LIST|CMAKE_(ARGS|BUILD_TYPE|TOOLCHAIN_FILE)|CARGO_PROFILE_\w+"
    r"|RUSTUP_TOOLCHAIN|GOTOOLCHAIN|GOAMD64|GOARM64|CGO_\w+|DEVELOPER_DIR|SDKROOT|TOOLCHAINS"
)
_RUN_VARIABLES = re.compile(r"\w+_NUM_THREADS|\w*TF32\w*|TRITON_INTERPRET|NUMBA_DISABLE_JIT")
# Those that compute. With all that is installed, a new linter would have a history measured anew.
_LIBRARIES = re.compile(
    r"numpy|scipy|ml.dtypes|torch|triton|numba|llvmlite|onnx(runtime.*)?|jax(lib)?|mlx|cupy.*"
    r"|transformers|tokenizers|tiktoken|sentencepiece|safetensors|gguf|(nvidia|cuda|mlx|torch)_.*"
    r"|flash.*|xformers|liger_kernel|torchao|bitsandbytes|tilelang|helion|tensorrt.*|openvino"
    r"|vllm|sglang|llama_cpp_python|ctranslate2|cython|pybind11|nanobind",
    re.IGNORECASE,
)
_BESIDE_CONFIG = re.compile(r"""\{conf_dir\}/([^\s'"]+)""")


def _libraries() -> list[str]:
    """Such as "numpy-2.4.6". Reading each package's metadata would take far longer."""
    installed = (path.stem for folder in sys.path for path in Path(folder).glob("*.dist-info"))
    return sorted({name for name in installed if _LIBRARIES.fullmatch(name.partition("-")[0])})


def _variables(names: re.Pattern[str]) -> list[tuple[str, str]]:
    return sorted(pair for pair in os.environ.items() if names.fullmatch(pair[0]))


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def named_files(conf: Any) -> list[str]:
    """Those that the commands take from beside the configuration, and so from no commit."""
    return _BESIDE_CONFIG.findall(repr([getattr(conf, step, None) for step in STEPS]))


def named_programs(conf: Any) -> dict[str, bool]:
    """Those that the commands start, and the compilers that they or the matrix choose."""
    lines = [line for step in STEPS for line in as_list(getattr(conf, step, None))]
    matrix = getattr(conf, "matrix", {}).get("env", {})
    for name in filter(toolchains.COMPILER_VARIABLE.fullmatch, matrix):
        lines += [f"{name}={value}" for value in as_list(matrix[name])]
    # A path under {build_dir} or its kin must not read as an absolute one.
    return toolchains.programs_in(str(line).replace("}/", "}./") for line in lines)


def build_digest(conf: Any, environment_type: str | None) -> str:
    """Call it in the configuration's folder."""
    recipe = [getattr(conf, key, None) for key in _RECIPE]
    scripts = [path.read_bytes() for path in map(Path, named_files(conf)) if path.is_file()]
    compilers = toolchains.compilers(named_programs(conf))
    # In other environments the matrix, which is part of their name, chooses the libraries.
    shared = (sys.version_info[:3], _libraries()) if environment_type == "shared" else None
    return digest_of(recipe, scripts, _variables(_BUILD_VARIABLES), compilers, shared)


def run_digest(conf: Any) -> str:
    build = build_digest(conf, conf.environment_type)
    return digest_of(
        build, _variables(_RUN_VARIABLES), hardware_of("cpu"), toolchains.gpu_drivers()
    )


def host_digest(left_out: re.Pattern[str], programs: dict[str, bool]) -> str:
    """What this machine adds to a result, less the variables that will be replaced."""
    variables = [*_variables(_BUILD_VARIABLES), *_variables(_RUN_VARIABLES)]
    kept = [pair for pair in variables if not left_out.fullmatch(pair[0])]
    toolchains.forget_toolchains()
    software = sys.version_info[:3], _libraries(), toolchains.compilers(programs)
    drivers = toolchains.gpu_drivers(), driver_of("vulkan")
    return digest_of(software, kept, hardware_of("cpu"), drivers, hub.cached_revisions())


@cache
def hardware_of(device: str) -> str | None:
    """None where the device is absent."""
    return None if devices.unavailable(device, None) else devices.find(device).hardware()


def driver_of(device: str) -> int | None:
    """Vulkan's, which only the device can tell. The others are in `run_digest`."""
    return vulkan.adapter().driver_version if device == "vulkan" and hardware_of(device) else None


def _outside_commit(names: Iterable[str]) -> list[str]:
    paths = (Path(os.path.expanduser(name)) for name in names)  # noqa: PTH111, it never raises
    built = os.environ.get("ASV_ENV_DIR", os.devnull)
    return [str(path) for path in paths if path.is_absolute() and not path.is_relative_to(built)]


def outside_files(variant: Variant, model: str | None) -> list[str]:
    """The program, source file and model of a variant, where no commit holds them."""
    target, named = variant.implementation.target, [split_target(model or "")[0]]
    if isinstance(target, Command):
        named += [shutil.which(target.arguments[0]) or "", *target.arguments[1:]]
    elif isinstance(target, str):
        named.append(target.rpartition(":")[0])
    return _outside_commit(named)


def watch_options(options: Iterable[object]) -> None:
    """A suite's option may name an original, or weights."""
    hub.models_used.update(split_target(str(value))[0] for value in options)


def models_used() -> list[str]:
    """Ask after measuring, which may have downloaded them."""
    on_hub = hub.models_used & hub.cached_revisions().keys()
    return sorted([*_outside_commit(hub.models_used), *(_ON_HUB + name for name in on_hub)])


def stamps(paths: Iterable[str]) -> dict[str, str]:
    """A digest of each file's size and time, of a folder's files, or of a hub model's revision."""

    def stamp(path: str) -> str:
        if path.startswith(_ON_HUB):
            return digest_of(hub.cached_revisions().get(path.removeprefix(_ON_HUB)))
        place = Path(path)
        try:
            inside = islice(place.rglob("[!.]*"), _MOST_STAMPED_FILES)
            files = sorted(f for f in (place, *inside) if f.is_file() and f.suffix != ".pyc")
            return digest_of([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files])
        except OSError:
            return ""

    return {path: stamp(path) for path in paths}
