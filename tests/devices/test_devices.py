import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from perfpar import devices
from perfpar.core.context import Context
from perfpar.devices import cpu, cuda, vulkan
from perfpar.errors import Cause, Skip
from tests.scratch import perfpar_json

GIB = 2**30


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def test_a_parent_groups_limit_counts_and_its_cache_is_free(tmp_path):
    files = {
        "cgroup": "0::/pod/job",
        "pod/job/memory.max": "max",
        "pod/memory.max": 4 * GIB,
        "pod/memory.current": 3 * GIB,
        "pod/memory.stat": f"active_file 7\ninactive_file {GIB}",
    }
    write(tmp_path, files)
    assert list(cpu.cgroup_headrooms(tmp_path / "cgroup", tmp_path)) == [2 * GIB]


def test_a_version_1_container_sees_its_limit_at_the_root(tmp_path):
    files = {
        "cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
        "memory/memory.limit_in_bytes": 4 * GIB,
        "memory/memory.usage_in_bytes": GIB,
    }
    write(tmp_path, files)
    assert list(cpu.cgroup_headrooms(tmp_path / "cgroup", tmp_path)) == [3 * GIB]


def test_the_peak_outlasts_the_allocation():
    script = (
        "from perfpar.devices.cpu import peak_memory as peak;"
        "before = peak(); b'x' * 2**27; print((peak() - before) // 2**20)"
    )
    assert 120 <= int(subprocess.check_output([sys.executable, "-c", script])) <= 140


def test_an_unknown_device_lists_the_known_ones():
    assert "cpu, cuda, vulkan" in devices.unavailable("gpu", None)


@pytest.mark.slow
def test_a_driver_alone_does_not_make_cuda_available(monkeypatch):
    """ONNX Runtime's GPU build lists the CUDA provider on every machine."""
    if not devices.unavailable("cuda", None):
        pytest.skip("this machine has a GPU")
    monkeypatch.setattr(cuda, "DEVICE", replace(cuda.DEVICE, hardware=lambda: "a GPU"))
    assert devices.unavailable("cuda", None) is None
    assert "cannot use cuda" in devices.unavailable("cuda", "onnxruntime")
    assert "cannot use cuda" in devices.unavailable("cuda", "torch")


@pytest.mark.slow
@pytest.mark.parametrize(("built_for", "cause"), [(None, None), ("13.0", Cause.DRIVER)])
def test_a_torch_for_cuda_that_cannot_use_the_gpu_passes_no_gate(monkeypatch, built_for, cause):
    import torch

    monkeypatch.setattr(cuda, "DEVICE", replace(cuda.DEVICE, hardware=lambda: "a GPU"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    with pytest.raises(Skip, match="cannot use cuda") as raised:
        devices.require("cuda", "torch")
    assert raised.value.cause is cause


@pytest.mark.parametrize(("printed", "cause"), [("Failed to load x.so", None), ("", Cause.DRIVER)])
def test_an_onnx_runtime_that_has_its_libraries_and_cannot_start_passes_no_gate(
    monkeypatch, printed, cause
):
    import onnxruntime as ort

    monkeypatch.setattr(cuda, "DEVICE", replace(cuda.DEVICE, hardware=lambda: "a GPU"))
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(ort, "preload_dlls", lambda: print(printed))
    monkeypatch.setattr(ort, "InferenceSession", lambda *_, **__: Mock(get_providers=list))
    with pytest.raises(Skip, match=f"cannot use cuda: {printed}") as raised:
        devices.require("cuda", "onnxruntime")
    assert raised.value.cause is cause


@pytest.mark.slow
@pytest.mark.parametrize("where", ["cpu", "cuda", "mps"])
def test_a_placed_tensor_keeps_its_values_strides_and_offset(where):
    import torch

    if reason := devices.unavailable(where, "torch"):
        pytest.skip(reason)
    device = replace(devices.find(where), torch_device=where)  # on the CPU too, it then copies
    whole = torch.arange(60.0).reshape(6, 10)
    for tensor in (
        whole,
        whole[1::2, 3:7],
        whole.T,
        whole[2].expand(4, 10),
        whole[3, 3],
        whole[:0],
    ):
        placed = Context(None, place_tensor=device.place).place(tensor)
        assert placed.device.type == where
        assert placed.untyped_storage().data_ptr() != whole.data_ptr()
        assert placed.stride() == tensor.stride()
        assert placed.storage_offset() == tensor.storage_offset()
        assert torch.equal(placed.cpu(), tensor)


@pytest.mark.slow
def test_a_to_device_hook_gets_numpy_arrays_only():
    import torch

    def kernel(): ...

    context = Context(kernel, place_tensor=replace(cpu.DEVICE, torch_device="meta").place)
    array, tensor = np.ones(2), torch.ones(2)
    assert context.place(array) is array
    assert context.place(tensor).is_meta
    kernel.to_device = lambda array, device: torch.from_numpy(array)
    assert isinstance(context.place(array), torch.Tensor)
    assert context.place(tensor) is tensor


def test_a_software_renderer_is_labelled():
    if reason := devices.unavailable("vulkan", None):
        pytest.skip(reason)
    name = vulkan.DEVICE.hardware()
    assert ("software renderer" in name) == bool(("llvmpipe" in name) or ("SwiftShader" in name))
    assert vulkan.adapter().memory()[0] > 2**20


@pytest.mark.slow
def test_the_command_gives_each_device_its_hardware_or_a_reason(tmp_path):
    _, report = perfpar_json(tmp_path, "devices")
    assert tuple(row["device"] for row in report["devices"]) == devices.DEVICES
    assert all(bool(row["hardware"]) != bool(row["reason"]) for row in report["devices"])
    assert report["devices"][0]["runtimes"] == ["torch", "onnxruntime"]
