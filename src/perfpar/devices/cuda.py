"""NVIDIA's GPUs: `cuda` is the first visible one, and `cuda:N` any other."""

import io
import re
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from perfpar.core.case import PreparedCase
from perfpar.core.context import Context
from perfpar.devices.cuda_driver import Gpu, torch_in_use
from perfpar.devices.cuda_timing import EventTimer
from perfpar.devices.device import Device
from perfpar.devices.timing import Timer
from perfpar.errors import Cause, Skip


@dataclass(frozen=True)
class CudaDevice(Device):
    gpu: Gpu = field(kw_only=True)

    def lack_in_torch(self, torch: Any) -> str:
        lack = super().lack_in_torch(torch)
        if built_for := torch.version.cuda:
            why = f"it is built for CUDA {built_for}, and the NVIDIA driver refuses it"
            raise Skip(f"{lack}: {why}", Cause.DRIVER)
        return lack

    def timer_name(self, warm_cache: bool) -> str:
        return f"cuda events, {'warm' if warm_cache else 'cold'} cache"

    def timer(self, prepared: PreparedCase, context: Context, warm_cache: bool = False) -> Timer:
        if context.hook("clock") or not self.gpu.can_time():
            return super().timer(prepared, context)
        wait, name = context.hook("synchronize") or (lambda: None), self.timer_name(warm_cache)
        return EventTimer(prepared, wait, name=name, gpu=self.gpu, cold=not warm_cache)


def _onnxruntime_lacks() -> str | None:
    """Try a session: get_available_providers() lists what was compiled in, not what can run."""
    import onnxruntime as ort
    from onnxruntime.datasets import get_example

    provider, model = "CUDAExecutionProvider", get_example("sigmoid.onnx")
    refusal = f"onnxruntime {ort.__version__} cannot use cuda"
    if provider not in ort.get_available_providers():
        return f"{refusal}: that needs the package onnxruntime-gpu"
    with redirect_stdout(io.StringIO()) as printed:  # it prints the libraries that it lacks
        ort.preload_dlls()
        try:
            session = ort.InferenceSession(model, providers=[provider], enable_fallback=False)
            if provider in session.get_providers():
                return None
            why = "its provider did not start"
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            why = str(error)
    if lacking := re.search("^Failed to load .*", printed.getvalue(), re.MULTILINE):
        return f"{refusal}: {lacking[0]}"
    raise Skip(f"{refusal}: {why}", Cause.DRIVER)


def device_for(gpu: Gpu) -> Device:
    name = f"cuda:{gpu.index}" if gpu.index else "cuda"
    free_at_start = cache(gpu.free_memory)

    def prepare(runtime: str | None) -> None:
        """Make it the current GPU. TF32 and other settings are the implementation's own."""
        if runtime in ("torch", "triton"):
            import torch

            torch.cuda.set_device(gpu.index)
        gpu.synchronize()
        free_at_start()

    def peak_memory() -> int:
        if torch := torch_in_use():
            return int(torch.cuda.max_memory_allocated(gpu.index))
        # ONNX Runtime's arena never shrinks, so what it holds now is its peak.
        return max(0, free_at_start() - gpu.free_memory() - gpu.own_bytes)

    return CudaDevice(
        name,
        gpu.model,
        gpu.free_memory,
        peak_memory,
        prepare,
        gpu.synchronize,
        torch_device=f"cuda:{gpu.index}",
        onnxruntime_lacks=_onnxruntime_lacks,
        numbered=_numbered,
        gpu=gpu,
    )


@cache
def _numbered(index: int) -> Device:
    return device_for(Gpu(index))


DEVICE = _numbered(0)
