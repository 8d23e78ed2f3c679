"""ONNX Runtime sessions that provably compute on the device that was asked for."""

import ctypes
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# ONNX Runtime reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

_CPU_PROVIDER = "CPUExecutionProvider"
_WEBGPU_PROVIDER = "WebGpuExecutionProvider"
_ERRORS_ONLY, _FATAL_ONLY = 3, 4
_MOST_NODES_NAMED = 5
_BFLOAT16, _BFLOAT16_CODE = "tensor(bfloat16)", 16


class PlacementError(RuntimeError):
    """The session would compute on another device than the one asked for."""


def _webgpu_devices() -> list[Any]:
    return [device for device in ort.get_ep_devices() if device.ep_name == _WEBGPU_PROVIDER]


@cache
def _register_webgpu() -> None:
    if not _webgpu_devices():  # registering the plugin twice crashes it
        import onnxruntime_ep_webgpu as plugin

        ort.set_default_logger_severity(_ERRORS_ONLY)
        ort.register_execution_provider_library("webgpu", plugin.get_library_path())


def _select_cuda(options: Any, index: int) -> list[Any]:
    if _DEVICES["cuda"].provider in ort.get_available_providers():
        ort.preload_dlls()  # finds CUDA and cuDNN where pip installed them
    return [(_DEVICES["cuda"].provider, {"use_tf32": "0", "device_id": str(index)})]


def _select_vulkan(options: Any, index: int) -> None:
    _register_webgpu()
    if not _webgpu_devices():
        raise PlacementError("vulkan was asked for, but the WebGPU provider found no device")
    options.add_provider_for_devices(_webgpu_devices()[:1], {"dawnBackendType": "Vulkan"})


@dataclass(frozen=True)
class _Device:
    provider: str
    memory: str  # what ONNX Runtime calls the memory that the provider computes in
    select: Callable[[Any, int], list[Any] | None]  # returns `providers`, or sets the options


_DEVICES = {
    "cpu": _Device(_CPU_PROVIDER, "cpu", lambda options, index: [_CPU_PROVIDER]),
    "cuda": _Device("CUDAExecutionProvider", "cuda", _select_cuda),
    "vulkan": _Device(_WEBGPU_PROVIDER, "webgpu", _select_vulkan),
}


def _find(device: str) -> tuple[_Device, int]:
    """With the N of `cuda:N`."""
    kind, _, index = device.partition(":")
    if kind not in _DEVICES:
        raise NotImplementedError(f"ONNX Runtime runs here on {', '.join(_DEVICES)}, not {device}")
    return _DEVICES[kind], int(index or 0)


def memory_of(device: str) -> tuple[str, int]:
    """As ONNX Runtime names it: a kind of memory, and the device's number."""
    found, index = _find(device)
    return found.memory, index


@dataclass(frozen=True)
class DeviceArray:
    """A tensor that stays on its device until `np.asarray` copies it back."""

    value: Any  # an OrtValue
    host: NDArray[Any] | None = None  # of an input, for the nodes that read it on the CPU
    device: str = ""  # of an input

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.value.numpy(), dtype=dtype)


def to_device(array: NDArray[Any], device: str) -> NDArray[Any] | DeviceArray:
    """Copy an input to the device ahead of `Session.run`. On vulkan, open a session first."""
    if device == "cpu" or array.dtype.kind in "OUV":
        return array
    host = np.asarray(array, order="C")
    return DeviceArray(ort.OrtValue.ortvalue_from_numpy(host, *memory_of(device)), host, device)


class Session:
    """An open model. `ran_on` is proven: `open_session` makes no session that computes elsewhere.

    `run` takes arrays, `to_device`'s results or the outputs of earlier runs (a KV cache, say). It
    returns when the device has finished, and leaves the outputs there.
    """

    def __init__(self, inner: Any, device: str) -> None:
        self.inner = inner
        self.ran_on = device
        self.input_names: list[str] = [value.name for value in inner.get_inputs()]
        self.output_names: list[str] = [value.name for value in inner.get_outputs()]
        values = [*inner.get_inputs(), *inner.get_outputs()]
        self._has_bfloat16 = any(value.type == _BFLOAT16 for value in values)
        self._binds = (
            device != "cpu"
            and not self._has_bfloat16
            and all(v.type.startswith("tensor") and "string" not in v.type for v in values)
        )
        if self._binds:
            places = [*inner.get_input_memory_infos(), *inner.get_output_memory_infos()]
            self._on_host = {
                value.name
                for value, place in zip(values, places, strict=True)
                if place is None or place.name == "Cpu"
            }
        self._fence = to_device(np.zeros(1, np.float32), device) if device == "vulkan" else None

    def to_device(self, array: NDArray[Any], device: str = "") -> NDArray[Any] | DeviceArray:
        """Copy an input to this session's device, whichever one the caller believes that is."""
        return to_device(array, self.ran_on)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Every output by name: NumPy arrays on cpu, else whatever `np.asarray` copies back."""
        if self._has_bfloat16:
            feed = {name: _as_value(_on_host(value)) for name, value in inputs.items()}
            outputs = self.inner.run_with_ort_values(None, feed)
            return dict(zip(self.output_names, map(_as_array, outputs), strict=True))
        if not self._binds:
            feed = {name: _on_host(value) for name, value in inputs.items()}
            return dict(zip(self.output_names, self.inner.run(None, feed), strict=True))

        binding = self.inner.io_binding()
        for name, value in inputs.items():
            if isinstance(value, DeviceArray) and (value.host is None or name not in self._on_host):
                binding.bind_ortvalue_input(name, value.value)
            else:
                binding.bind_cpu_input(name, np.asarray(_on_host(value), order="C"))
        for name in self.output_names:
            binding.bind_output(name, *memory_of("cpu" if name in self._on_host else self.ran_on))
        self.inner.run_with_iobinding(binding)
        binding.synchronize_outputs()
        if self._fence is not None:
            # WebGPU ignores synchronize_outputs, but a read waits for all work queued before it.
            np.asarray(self._fence)
        return dict(zip(self.output_names, map(DeviceArray, binding.get_outputs()), strict=True))


def _on_host(value: Any) -> Any:
    if not isinstance(value, DeviceArray):
        return value
    return np.asarray(value) if value.host is None else value.host


def _as_value(array: NDArray[Any]) -> Any:
    """ONNX Runtime knows no NumPy type for bfloat16, so that crosses as bytes, both ways."""
    array = np.asarray(array, order="C")
    if array.dtype != ml_dtypes.bfloat16:
        return ort.OrtValue.ortvalue_from_numpy(array)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _BFLOAT16_CODE)


def _as_array(value: Any) -> NDArray[Any]:
    if value.data_type() != _BFLOAT16:
        return np.array(value.numpy())
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(content, ml_dtypes.bfloat16).reshape(value.shape())


def _prove_placement(inner: Any, graph: Any, device: str) -> None:
    from .onnx_placement import compute_among

    provider = _find(device)[0].provider
    if provider not in inner.get_providers():
        raise PlacementError(f"{device} was asked for, but {provider} did not start: the CPU ran")
    parts = inner.get_provider_graph_assignment_info()
    elsewhere = [
        (node.name, node.op_type)
        for part in parts
        if part.ep_name != provider
        for node in part.get_nodes()
    ]
    if any(part.ep_name == provider for part in parts):
        strays = compute_among(graph, elsewhere) if elsewhere else []
    else:
        strays = [f"{name} ({operator})" for name, operator in elsewhere]
    if strays:
        more = len(strays) - _MOST_NODES_NAMED
        named = ", ".join(strays[:_MOST_NODES_NAMED]) + (f" and {more} more" if more > 0 else "")
        raise PlacementError(f"{device} was asked for, but these nodes fell to the CPU: {named}")


def open_session(model: str | Path | bytes, device: str = "cpu") -> Session:
    """Open a model file or a serialised model.

    Raises PlacementError if anything but shape and index arithmetic would run on the CPU.
    """
    found, index = _find(device)
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # errors arrive as exceptions
    # ONNX Runtime has its own thread pool, which ignores the variables that steer everyone else's.
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
    configure = options.add_session_config_entry
    if os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive":
        configure("session.intra_op.allow_spinning", "0")

    graph = None
    if device != "cpu":
        import onnx

        from .onnx_placement import name_nodes

        configure("session.record_ep_graph_assignment_info", "1")
        if isinstance(model, bytes):
            graph = onnx.load_model_from_string(model)
        else:
            graph = onnx.load_model(model, format="protobuf", load_external_data=False)
        if name_nodes(graph):  # the record of placement knows nodes only by name
            if not isinstance(model, bytes):
                folder = str(Path(model).absolute().parent)
                configure("session.model_external_initializers_file_folder_path", folder)
            model = graph.SerializeToString()

    providers = found.select(options, index)
    try:
        inner = ort.InferenceSession(model, options, providers, enable_fallback=False)
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise NotImplementedError(f"ONNX Runtime has no kernel for it: {error}") from error
    if graph is not None:
        _prove_placement(inner, graph, device)
    return Session(inner, device)
