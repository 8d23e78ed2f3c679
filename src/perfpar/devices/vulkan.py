"""A Vulkan adapter. Its loader is asked, since ONNX Runtime reports neither name nor memory."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache

from perfpar.devices import cpu
from perfpar.devices.device import Device
from perfpar.errors import missing_extra

_INSTANCE_CREATE_INFO = 1
_MEMORY_PROPERTIES_2 = 1000059006
_MEMORY_BUDGET_PROPERTIES = 1000237000
_VERSION_1_1 = 1 << 22 | 1 << 12
_DEVICE_LOCAL = 1
_MOST_ADAPTERS = _MOST_HEAPS = 16
_OTHER, _INTEGRATED, _DISCRETE, _VIRTUAL, _SOFTWARE = range(5)
_PREFERENCE = (_DISCRETE, _INTEGRATED, _VIRTUAL, _SOFTWARE, _OTHER)  # as WebGPU chooses

_HEADER = (("type", ctypes.c_uint32), ("next", ctypes.c_void_p))


class _ApplicationInfo(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("name", ctypes.c_char_p),
        ("version", ctypes.c_uint32),
        ("engine", ctypes.c_char_p),
        ("engine_version", ctypes.c_uint32),
        ("api_version", ctypes.c_uint32),
    )


class _InstanceInfo(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("flags", ctypes.c_uint32),
        ("application", ctypes.POINTER(_ApplicationInfo)),
        ("no_layers_or_extensions", ctypes.c_void_p * 4),
    )


class _Properties(ctypes.Structure):
    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("kind", ctypes.c_uint32),
        ("name", ctypes.c_char * 256),
        ("room_for_the_limits", ctypes.c_uint64 * 128),
    )


class _Heap(ctypes.Structure):
    _fields_ = (("size", ctypes.c_uint64), ("flags", ctypes.c_uint32))


class _MemoryProperties(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("types", ctypes.c_uint32 * 65),
        ("heap_count", ctypes.c_uint32),
        ("heaps", _Heap * _MOST_HEAPS),
    )


class _Budget(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("budget", ctypes.c_uint64 * _MOST_HEAPS),
        ("usage", ctypes.c_uint64 * _MOST_HEAPS),
    )


@dataclass(frozen=True)
class VulkanAdapter:
    name: str
    kind: int
    handle: int | None
    driver_version: int = 0

    @property
    def is_software(self) -> bool:
        return self.kind == _SOFTWARE

    def memory(self) -> tuple[int, int]:
        """Bytes free and bytes used by this process, in the largest heap on the device."""
        budget = _Budget(_MEMORY_BUDGET_PROPERTIES)
        memory = _MemoryProperties(_MEMORY_PROPERTIES_2, ctypes.addressof(budget))
        _loader().vkGetPhysicalDeviceMemoryProperties2(
            ctypes.c_void_p(self.handle), ctypes.byref(memory)
        )
        heaps = memory.heaps
        main = max(
            range(memory.heap_count), key=lambda i: (heaps[i].flags & _DEVICE_LOCAL, heaps[i].size)
        )
        # A driver without the budget extension leaves those fields at zero.
        return (budget.budget[main] or heaps[main].size) - budget.usage[main], budget.usage[main]


@cache
def _loader() -> ctypes.CDLL:
    return ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")


@cache
def adapter() -> VulkanAdapter:
    """The adapter that WebGPU will choose. Raises OSError if there is none."""
    try:
        loader = _loader()
    except OSError as error:
        raise OSError("the Vulkan loader is not installed") from error
    application = _ApplicationInfo(api_version=_VERSION_1_1)
    info = _InstanceInfo(_INSTANCE_CREATE_INFO, application=ctypes.pointer(application))
    instance = ctypes.c_void_p()
    if loader.vkCreateInstance(ctypes.byref(info), None, ctypes.byref(instance)) != 0:
        raise OSError("no Vulkan driver is installed")
    count, handles = ctypes.c_uint32(_MOST_ADAPTERS), (ctypes.c_void_p * _MOST_ADAPTERS)()
    status = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
    if status < 0 or not count.value:
        raise OSError("the Vulkan drivers found no device")
    adapters = []
    for handle in handles[: count.value]:
        properties = _Properties()
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(properties))
        driver_version = properties.versions_and_ids[1]
        adapters.append(
            VulkanAdapter(properties.name.decode(), properties.kind, handle, driver_version)
        )
    return min(adapters, key=lambda found: _PREFERENCE.index(found.kind))


def _hardware() -> str:
    return adapter().name + (", a software renderer" if adapter().is_software else "")


@cache
def _onnxruntime_lacks() -> str | None:
    import onnxruntime as ort

    def found() -> bool:
        return any(each.ep_name == "WebGpuExecutionProvider" for each in ort.get_ep_devices())

    if not found():  # registering the plugin twice crashes it
        if reason := missing_extra("onnxruntime_ep_webgpu"):
            return reason
        import onnxruntime_ep_webgpu as plugin

        ort.set_default_logger_severity(3)  # the plugin warns of a software adapter; we label it
        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    if found():
        return None
    if adapter().is_software:
        return "Vulkan has only a software renderer: set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1"
    return f"ONNX Runtime's WebGPU provider does not accept {adapter().name}"


# Only the owner of a Vulkan queue can wait for it: the call must, or its `synchronize` hook.
DEVICE = Device(
    "vulkan",
    _hardware,
    free_memory=lambda: cpu.free_memory() if adapter().is_software else adapter().memory()[0],
    peak_memory=lambda: cpu.peak_memory() if adapter().is_software else adapter().memory()[1],
    onnxruntime_lacks=_onnxruntime_lacks,
)
