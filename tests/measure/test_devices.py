import os
import subprocess
import sys

import pytest

from perfpar.measure import cuda, devices, host, vulkan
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
    assert list(host.cgroup_headrooms(tmp_path / "cgroup", tmp_path)) == [2 * GIB]


def test_a_version_1_container_sees_its_limit_at_the_root(tmp_path):
    files = {
        "cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
        "memory/memory.limit_in_bytes": 4 * GIB,
        "memory/memory.usage_in_bytes": GIB,
    }
    write(tmp_path, files)
    assert list(host.cgroup_headrooms(tmp_path / "cgroup", tmp_path)) == [3 * GIB]


def test_the_peak_outlasts_the_allocation():
    script = (
        "from perfpar.measure.devices import peak_memory as peak;"
        "before = peak('cpu'); b'x' * 2**27; print((peak('cpu') - before) // 2**20)"
    )
    assert 120 <= int(subprocess.check_output([sys.executable, "-c", script])) <= 140


def test_an_unknown_device_lists_the_known_ones():
    assert "cpu, cuda, vulkan" in devices.unavailable("gpu", None)


def test_a_driver_alone_does_not_make_cuda_available(monkeypatch):
    """ONNX Runtime's GPU build lists the CUDA provider on every machine."""
    if not devices.unavailable("cuda", None):
        pytest.skip("this machine has a GPU")
    monkeypatch.setitem(devices._DEVICES, "cuda", devices._Device(
        lambda: "a GPU", torch_module="cuda", ort_provider="CUDAExecutionProvider"
    ))  # fmt: skip
    assert devices.unavailable("cuda", None) is None
    assert "cannot use cuda" in devices.unavailable("cuda", "onnxruntime")
    assert "cannot use cuda" in devices.unavailable("cuda", "torch")


def test_preparing_cuda_turns_tf32_off(monkeypatch):
    import torch

    monkeypatch.setattr(devices, "_cuda_free_at_start", lambda: GIB)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setenv("TRITON_F32_DEFAULT", "tf32")
    assert devices.prepare("cuda", "torch") is cuda.synchronize
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
    assert (os.environ["NVIDIA_TF32_OVERRIDE"], os.environ["TRITON_F32_DEFAULT"]) == ("0", "ieee")


def test_a_software_renderer_is_labelled():
    if reason := devices.unavailable("vulkan", None):
        pytest.skip(reason)
    name = devices.hardware("vulkan", "onnxruntime")
    assert ("software renderer" in name) == bool(("llvmpipe" in name) or ("SwiftShader" in name))
    assert vulkan.adapter().memory()[0] > 2**20


def test_the_command_gives_each_device_its_hardware_or_a_reason(tmp_path):
    _, report = perfpar_json(tmp_path, "devices")
    assert tuple(row["device"] for row in report["devices"]) == devices.DEVICES
    assert all(bool(row["hardware"]) != bool(row["reason"]) for row in report["devices"])
    assert report["devices"][0]["runtimes"] == ["torch", "onnxruntime"]
