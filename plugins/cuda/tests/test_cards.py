"""Tests of the rules that turn a GPU into a device. Each case runs through both NVML and nvidia-smi."""

import pytest

from hwlease import Device
from hwlease.framework.devices import why_busy

from .servers import MODEL, mig, uuid


def test_a_busy_gpu_has_all_its_readings(read_both_sources):
    gpu = {"used_mib": 9000, "utilization": 97, "power_mw": 612_250, "compute": {4242: 8990}}
    assert read_both_sources({}, gpu)[1] == Device(
        index=1,
        name=MODEL,
        uuid=uuid(1),
        pci="0000:2a:00.0",
        memory_total_mib=81559,
        memory_used_mib=9000,
        utilization=97,
        power_w=612.25,
        temperature_c=31,
        healthy=True,
        pids=[4242],
        pid_memory_mib={4242: 8990},
    )


MPS_SERVER = {"compute": {7: 30}, "names": {7: "/usr/bin/nvidia-cuda-mps-server"}}
USAGE_CASES = {
    "idle": ({}, None),
    "a job at 0%": ({"compute": {7: 300}}, "in use by pid 7"),
    "a job of unknown size": ({"compute": {7: -1}}, "in use by pid 7"),
    "a job in another container": ({"used_mib": 20480}, "20 GiB in use, with no visible owner"),
    "a large desktop": ({"used_mib": 3000, "graphics": {7: 1500, 8: 1400}}, None),
    "a desktop and a hidden job": (
        {"used_mib": 3072, "graphics": {7: 500}},
        "3 GiB in use, with no visible owner",
    ),
    "a browser": ({"used_mib": 200, "compute": {7: 190}, "graphics": {7: 190}}, None),
    "a job that renders": ({"compute": {7: 900}, "graphics": {7: 900}}, "in use by pid 7"),
    "a browser and a job": ({"compute": {7: 190, 8: 160}, "graphics": {7: 190}}, "in use by pid 8"),
    "an MPS server alone": (MPS_SERVER, None),
    "an MPS client": (MPS_SERVER | {"mps": {8: 400}}, "in use by pid 8"),
}


@pytest.mark.parametrize(("gpu", "reason"), USAGE_CASES.values(), ids=USAGE_CASES)
def test_what_makes_a_gpu_busy(read_both_sources, gpu, reason):
    assert why_busy(read_both_sources(gpu)[0]) == reason


def test_a_browser_and_the_mps_server_are_listed_as_passive(read_both_sources):
    [gpu] = read_both_sources(MPS_SERVER | {"compute": {7: 30, 8: 190, 9: 160}, "graphics": {6: 70, 8: 190}})
    assert (gpu.pids, gpu.passive_pids, gpu.idle_memory_mib) == ((7, 8, 9), (7, 8), 1024 + 70 + 30 + 190)


@pytest.mark.parametrize(
    ("gpu", "words"),
    [
        ({"recovery": 2}, "recovery: Reboot"),
        ({"remap_failed": 1}, "could not be remapped"),
        ({"compute_mode": 2}, "Prohibited"),
        (mig(), "can use no instance"),
    ],
)
def test_a_fault_makes_only_that_gpu_unhealthy(read_both_sources, gpu, words):
    bad, good = read_both_sources(gpu, {})
    assert (bad.healthy, good.healthy) == (False, True)
    assert words in bad.fault


def test_health_is_unknown_on_older_drivers(read_both_sources):
    assert read_both_sources({"recovery": -1})[0].healthy is None


def test_ecc_errors_and_a_pending_remap_only_warn(read_both_sources, machine):
    assert all(device.healthy for device in read_both_sources({}, {"ecc": 2}, {"remap_pending": 1}))
    ecc, remap = machine.remarks
    assert "device 1 has had uncorrected ECC errors" in ecc
    assert "device 2 has a faulty row" in remap


def test_mig_instances_replace_their_parent(read_both_sources):
    instances = {
        0: {"gpu_instance": 1, "total_mib": 9984},
        3: {"gpu_instance": 5, "compute_instance": 1, "total_mib": 9984, "compute": {7: 300}},
    }
    whole, idle, busy = read_both_sources({}, {"mig": 1, "instances": instances})
    assert [(each.index, each.pci, each.part, each.pids) for each in (idle, busy)] == [
        (1, "0000:2a:00.0", "1.0", ()),
        (1, "0000:2a:00.0", "5.1", (7,)),
    ]
    assert (idle.name, idle.memory_total_mib, idle.power_w) == (f"{MODEL} MIG 1g.10gb", 9984, None)
    assert [each.visible_id for each in (whole, idle, busy)] == [uuid(0), uuid(1, 0), uuid(1, 3)]


def test_instances_share_their_parents_fault(read_both_sources):
    assert [device.healthy for device in read_both_sources(mig(1, 2, recovery=1))] == [False, False]


@pytest.mark.parametrize(
    ("environ", "ids"),
    [
        ({}, ["0", "1"]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, ["0", "1"]),
        ({"HWLEASE_CUDA_UUIDS": "0"}, ["0", "1"]),
        ({"HWLEASE_CUDA_UUIDS": "1"}, [uuid(0), uuid(1)]),
        ({"CUDA_VISIBLE_DEVICES": uuid(1)}, [uuid(0), uuid(1)]),
        ({"CUDA_MPS_PIPE_DIRECTORY": "/run/mps"}, [uuid(0), uuid(1)]),
    ],
)
def test_jobs_get_indices_unless_the_environment_needs_uuids(read_both_sources, machine, environ, ids):
    machine.environ |= environ
    assert [device.visible_id for device in read_both_sources({}, {})] == ids


def test_jobs_get_uuids_when_the_default_mps_pipe_exists(read_both_sources, machine):
    machine.add_file("/tmp/nvidia-mps/control")
    assert read_both_sources({})[0].visible_id == uuid(0)
