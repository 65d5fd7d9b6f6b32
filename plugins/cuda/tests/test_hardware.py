"""Tests for a real NVIDIA GPU, run with `pytest -m hardware plugins/cuda`. They change no GPU setting."""

import json
import subprocess
import sys

import pytest

import hwlease
import hwlease_cuda as cuda
from hwlease_cuda import library, tool
from support import HWLEASE, PATIENCE_S

pytestmark = pytest.mark.hardware

# This program creates a context and uses memory on each device that CUDA shows it, and prints their UUIDs.
CUDA_JOB = """
import ctypes as c, uuid
driver = c.CDLL("libcuda.so.1")
def call(name, *arguments):
    status = getattr(driver, name)(*arguments)
    assert status == 0, f"{name} returned {status}"
if driver.cuInit(0) == 100:  # Status 100 is CUDA_ERROR_NO_DEVICE.
    raise SystemExit
count = c.c_int()
call("cuDeviceGetCount", c.byref(count))
for ordinal in range(count.value):
    device, context, memory, name = c.c_int(), c.c_void_p(), c.c_uint64(), c.create_string_buffer(16)
    call("cuDeviceGet", c.byref(device), ordinal)
    call("cuDevicePrimaryCtxRetain", c.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", c.byref(memory), c.c_size_t(1 << 20))
    call("cuMemsetD8_v2", memory, 1, c.c_size_t(1 << 20))
    call("cuCtxSynchronize")
    call("cuDeviceGetUuid_v2", name, device)  # Only _v2 gives the UUID of a MIG instance.
    print(uuid.UUID(bytes=name.raw))
"""


@pytest.fixture
def host():
    host = hwlease.Host()
    if not (host.exists("/dev/nvidiactl") or host.exists("/dev/dxg")) or not cuda.hwlease_detect(host):
        pytest.skip("needs an NVIDIA GPU")
    return host


def run_cuda_job(*request):
    command = [HWLEASE, "run", "--wait", "0", *request, "--", sys.executable, "-c", CUDA_JOB]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_nvml_and_nvidia_smi_agree(host):
    def stable_fields(devices):
        return [(d.index, d.visible_id, d.name, d.uuid, d.pci, d.part, d.fault, d.files) for d in devices]

    by_library, by_tool = library.devices(host), tool.devices(host)
    assert by_library
    assert stable_fields(by_library) == stable_fields(by_tool)
    for ours, theirs in zip(by_library, by_tool, strict=True):
        assert ours.memory_total_mib == pytest.approx(theirs.memory_total_mib, abs=1)


def test_nvml_and_nvidia_smi_agree_on_nvlink(host):
    devices = library.devices(host)
    fabrics = [
        {(link.a, link.b, link.lanes) for link in source.links(host, devices) if link.kind == "fabric"}
        for source in (library, tool)
    ]
    assert fabrics[0] == fabrics[1]


def test_a_cuda_job_sees_exactly_its_leased_gpu(host, tmp_path):
    free = [each for each in hwlease.discover().devices if each.backend == "cuda" and each.state == "free"]
    if not free:
        pytest.skip("every GPU is in use")
    for gpu in {free[0], free[-1]}:
        assert run_cuda_job("--device", gpu.uuid, "--report", tmp_path / "report.json") == [gpu.uuid[4:]]
        sensors = json.loads((tmp_path / "report.json").read_text())["energy"]["sensors"]
        [sensor] = [each for each in sensors if each["id"] == f"cuda:{gpu.index}"]
        assert gpu.power_w is None or sensor["joules"] > 0


def test_a_job_without_devices_sees_none(host):
    assert run_cuda_job("-n", "0") == []
