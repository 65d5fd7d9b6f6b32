"""Tests of when a GPU is busy, and of when it can be shared. Each case runs through NVML and nvidia-smi."""

import pytest

from hwlease.framework.devices import memory_shows_use, why_busy

from .servers import failing

MPS_SERVER = {"compute": {7: 30}, "names": {7: "/usr/bin/nvidia-cuda-mps-server"}}
XORG = {"names": {6: "/usr/lib/xorg/Xorg"}}
APPS = {"names": {6: "/usr/lib/xorg/Xorg", 7: "/usr/lib/firefox/firefox", 8: "/opt/app --type=gpu-process"}}
WORKERS = dict.fromkeys((7, 8, 9), 470)
WSL = {"wddm": 1, "used_mib": 2700, "graphics": {6: -1}, "names": {6: "/Xwayland"}}
UNLISTED = failing(4, "ComputeRunningProcesses_v3")
UNKNOWN = "perhaps in use, as its processes cannot be listed (Insufficient Permissions)"

CASES = {
    "idle": ({}, None),
    "a job at 0%": ({"compute": {7: 300}}, "in use by pid 7"),
    "a job of unknown size": ({"compute": {7: -1}}, "in use by pid 7"),
    "a small job": ({"compute": {7: 30}, "names": {7: "python"}}, "in use by pid 7"),
    "a job in another container": ({"used_mib": 20480}, "20 GiB in use, with no visible owner"),
    "a large desktop": (APPS | {"used_mib": 4400, "graphics": {6: 1500, 7: 1400, 8: 1400}}, None),
    "a video": (APPS | {"utilization": 60, "graphics": {6: 300, 7: 900}, "compute": {7: 900}}, None),
    "unknown programs on a monitor": ({"display": 1, "utilization": 20, "graphics": {7: 900, 8: 900}}, None),
    "a desktop and a hidden job": (
        XORG | {"display": 1, "used_mib": 3072, "graphics": {6: 500}},
        "3 GiB in use, with no visible owner",
    ),
    "a desktop outside this container": ({"display": 1, "used_mib": 1331}, None),
    "a hidden desktop and a hidden large job": (
        {"display": 1, "used_mib": 9216},
        "9 GiB in use, with no visible owner",
    ),
    "a hidden desktop and a hidden working job": (
        {"display": 1, "used_mib": 2048, "utilization": 95},
        "2 GiB in use, with no visible owner",
    ),
    "a browser": ({"used_mib": 200, "compute": {7: 190}, "graphics": {7: 190}}, None),
    "a browser and a job": (
        {"utilization": 99, "compute": {7: 190, 8: 160}, "graphics": {7: 190}},
        "in use by pid 8",
    ),
    "a job that renders and computes": ({"compute": {7: 900}, "graphics": {7: 900}}, "in use by pid 7"),
    "a paused renderer": (XORG | {"graphics": {6: 4, 7: 2200}}, "in use by pid 7"),
    "a small renderer at work": ({"utilization": 25, "graphics": {7: 300}}, "in use by pid 7"),
    "many small renderers": ({"compute": WORKERS, "graphics": WORKERS}, "in use by pid 7, 8, 9"),
    "a large renderer beside a monitor": ({"display": 1, "graphics": {7: 9000}}, "in use by pid 7"),
    "a nameless Xorg just after a job": ({"utilization": 99, "graphics": {6: 4}}, None),
    "an MPS server alone": (MPS_SERVER, None),
    "an MPS server with no name": ({"compute": {7: 30}}, None),
    "an MPS client": (MPS_SERVER | {"mps": {8: 400}}, "in use by pid 8"),
    "cached files on GH200": ({"name": "NVIDIA GH200 480GB", "used_mib": 23400}, None),
    "cached files on a later model": ({"c2c": 1, "used_mib": 23400}, None),
    "the host's RAM on a Jetson": ({"name": "NVIDIA Thor", "used_mib": 23400}, None),
    "a job among cached files": ({"c2c": 1, "used_mib": 23400, "compute": {7: 600}}, "in use by pid 7"),
    "a hidden working job among cached files": (
        {"c2c": 1, "used_mib": 20480, "utilization": 100},
        "20 GiB in use, with no visible owner",
    ),
    "the desktop of Windows": (WSL | {"utilization": 15}, None),
    "a job under WSL": (WSL | {"compute": {7: -1}}, "in use by pid 7"),
    "a renderer under WSL": (WSL | {"utilization": 90, "graphics": {6: -1, 7: -1}}, "in use by pid 7"),
    "unlisted processes and load": (UNLISTED | {"utilization": 100, "used_mib": 900}, UNKNOWN),
    "unlisted processes and some memory": (UNLISTED | {"used_mib": 900}, UNKNOWN),
    "unlisted processes on an empty GPU": (UNLISTED, None),
    "a driver with no list": (failing(3, "ComputeRunningProcesses_v3") | {"used_mib": 900}, None),
}


@pytest.mark.parametrize(("gpu", "reason"), CASES.values(), ids=CASES)
def test_what_makes_a_gpu_busy(read_both_sources, gpu, reason):
    assert why_busy(read_both_sources(gpu)[0]) == reason


def test_a_browser_and_the_mps_server_are_listed_as_passive(read_both_sources):
    [gpu] = read_both_sources(MPS_SERVER | {"compute": {7: 30, 8: 190, 9: 160}, "graphics": {6: 70, 8: 190}})
    assert (gpu.pids, gpu.passive_pids, gpu.idle_memory_mib) == ((7, 8, 9), (7, 8), 1024 + 70 + 30 + 190)


def test_a_failed_list_of_processes_is_a_warning(read_both_sources, machine):
    read_both_sources({}, UNLISTED)
    assert machine.remarks == ["the processes of device 1 cannot be listed (Insufficient Permissions)"]


@pytest.mark.parametrize(("mode", "counts"), [("numa", False), ("driver", True)])
def test_a_grace_gpus_memory_counts_if_the_driver_manages_it(read_both_sources, machine, mode, counts):
    machine.add_file("/proc/driver/nvidia/params", f'CoherentGPUMemoryMode: "{mode}"\n')
    assert memory_shows_use(read_both_sources({"c2c": 1})[0]) is counts


def test_a_job_under_wsl_leaves_the_gpus_that_are_empty_free(read_both_sources):
    job = WSL | {"compute": {7: -1}}
    assert list(map(why_busy, read_both_sources(job, job | {"used_mib": 0}))) == ["in use by pid 7", None]


def test_an_exclusive_gpu_is_shared_only_through_mps(read_both_sources, machine):
    exclusive = {"compute_mode": 3}
    machine.environ["CUDA_MPS_PIPE_DIRECTORY"] = "/run/mps"
    devices = read_both_sources({}, exclusive, exclusive | MPS_SERVER)
    assert [device.shareable for device in devices] == [True, False, True]
    # The daemon starts a server only when its first client comes.
    machine.add_file("/run/mps/control")
    assert read_both_sources(exclusive)[0].shareable
