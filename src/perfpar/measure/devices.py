"""Which devices can run here, and how to name, measure and wait for each.

A `runtime` is the library that runs the device, or None if that is not known. Call these
functions only in the process that will compute: a fork after CUDA has started fails.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from perfpar.errors import missing_extra
from perfpar.measure import cuda, host, vulkan

# ONNX Runtime reads this when it is imported, which may be before any function here is called.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

SOFTWARE_RENDERER = "software renderer"


@dataclass(frozen=True)
class _Device:
    name: Callable[[], str]  # raises OSError, with the reason, if there is no such hardware
    free_memory: Callable[[], int | None] = lambda: None
    peak_memory: Callable[[], int] = host.peak_memory
    synchronize: Callable[[], None] = lambda: None
    torch_module: str | None = None  # torch.<this>.is_available()
    ort_provider: str | None = None


@cache
def _cuda_free_at_start() -> int:
    return cuda.free_memory()


def _cuda_peak_memory() -> int:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return int(torch.cuda.max_memory_allocated())
    # ONNX Runtime's arena never shrinks, so what it holds now is its peak.
    return max(0, _cuda_free_at_start() - cuda.free_memory())


def _vulkan_name() -> str:
    adapter = vulkan.adapter()
    return f"{adapter.name}, a {SOFTWARE_RENDERER}" if adapter.is_software else adapter.name


def _vulkan_free_memory() -> int:
    adapter = vulkan.adapter()
    return host.free_memory() if adapter.is_software else adapter.memory()[0]


def _vulkan_peak_memory() -> int:
    adapter = vulkan.adapter()
    return host.peak_memory() if adapter.is_software else adapter.memory()[1]


def _mps_name() -> str:
    if sys.platform != "darwin":
        raise OSError("Metal needs macOS")
    return f"Apple GPU ({host.name()})"


def _mps_synchronize() -> None:
    if torch := sys.modules.get("torch"):
        torch.mps.synchronize()


_DEVICES = {
    "cpu": _Device(host.name, host.free_memory),
    "cuda": _Device(
        cuda.name,
        cuda.free_memory,
        _cuda_peak_memory,
        cuda.synchronize,
        torch_module="cuda",
        ort_provider="CUDAExecutionProvider",
    ),
    # Only the owner of a Vulkan queue can wait for it: the call must, or its `synchronize` hook.
    "vulkan": _Device(
        _vulkan_name,
        _vulkan_free_memory,
        _vulkan_peak_memory,
        ort_provider="WebGpuExecutionProvider",
    ),
    "mps": _Device(_mps_name, host.free_memory, synchronize=_mps_synchronize, torch_module="mps"),
}
DEVICES = tuple(_DEVICES)


def _torch_lacks(device: str) -> str | None:
    import torch

    module = _DEVICES[device].torch_module
    if module and getattr(torch, module).is_available():
        return None
    return f"torch {torch.__version__} cannot use {device}"


@cache
def _register_webgpu() -> None:
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    ort.set_default_logger_severity(3)  # the plugin warns of a software adapter; we label it
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())


def _webgpu_lacks() -> str | None:
    import onnxruntime as ort

    def found() -> bool:
        return any(each.ep_name == _DEVICES["vulkan"].ort_provider for each in ort.get_ep_devices())

    if not found():  # registering the plugin twice crashes it
        if reason := missing_extra("onnxruntime_ep_webgpu"):
            return reason
        _register_webgpu()
    if found():
        return None
    if vulkan.adapter().is_software:
        return f"Vulkan has only a {SOFTWARE_RENDERER}: set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1"
    return f"ONNX Runtime's WebGPU provider does not accept {vulkan.adapter().name}"


def _onnxruntime_lacks(device: str) -> str | None:
    """Try a session: get_available_providers() lists what was compiled in, not what can run."""
    if device == "vulkan":
        return _webgpu_lacks()

    import onnxruntime as ort
    from onnxruntime.datasets import get_example

    refusal = f"onnxruntime {ort.__version__} cannot use {device}"
    if not (provider := _DEVICES[device].ort_provider):
        return refusal
    if device == "cuda":
        ort.preload_dlls()
    try:
        model = get_example("sigmoid.onnx")
        trial = ort.InferenceSession(model, providers=[provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        return f"{refusal}: {error}"
    return None if provider in trial.get_providers() else refusal


_RUNTIME_LACKS = {"onnxruntime": _onnxruntime_lacks, "torch": _torch_lacks, "triton": _torch_lacks}


def unavailable(device: str, runtime: str | None) -> str | None:
    """Why `runtime` cannot compute on `device` here; None if it can."""
    if device not in _DEVICES:
        return f"there is no device {device!r}: choose from {', '.join(DEVICES)}"
    if device == "cpu":
        return None
    try:
        _DEVICES[device].name()
    except OSError as absence:
        return f"no {device} device: {absence}"
    if runtime not in _RUNTIME_LACKS:
        return None
    if not find_spec(runtime):
        return missing_extra(runtime) or f"{runtime} is not installed"
    return _RUNTIME_LACKS[runtime](device)


def hardware(device: str, runtime: str | None = None) -> str:
    """The model of an available device. Every runtime is given the same one."""
    return _DEVICES[device].name()


def free_memory(device: str) -> int | None:
    """Bytes that this process can still take on an available device; None if that is unknown."""
    return _DEVICES[device].free_memory()


def peak_memory(device: str) -> int:
    """The most bytes that this process has held on the device since `prepare`, or its start."""
    return _DEVICES[device].peak_memory()


def prepare(device: str, runtime: str | None) -> Callable[[], None]:
    """Make float32 mean float32, and return the function that waits for the device."""
    if device == "cuda":
        # cuBLAS and cuDNN obey this whoever calls them, but Triton has a switch of its own.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        os.environ["TRITON_F32_DEFAULT"] = "ieee"
        if runtime in ("torch", "triton"):
            import torch

            torch.backends.cuda.matmul.allow_tf32 = False
            torch.backends.cudnn.allow_tf32 = False
        _cuda_free_at_start()
    return _DEVICES[device].synchronize
