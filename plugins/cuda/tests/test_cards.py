"""Tests of the rules that turn a GPU into a device. Each case runs through both NVML and nvidia-smi."""

import pytest

from hwlease import Device
from hwlease.framework.devices import stable_names
from hwlease_cuda import visibility

from .servers import MODEL, failing, mig, uuid


def test_a_busy_gpu_has_all_its_readings(read_both_sources):
    gpu = {"used_mib": 9000, "utilization": 97, "power_mw": 612_250, "compute": {4242: 8990}, "minor": 5}
    assert read_both_sources({}, gpu)[1] == Device(
        index=1,
        name=MODEL,
        uuid=uuid(1),
        pci="0000:2a:00.0",
        files=["/dev/nvidia5"],
        labels={"driver_version": "580.105.08", "architecture": "Hopper", "compute_capability": "9.0"},
        memory_total_mib=81559,
        memory_used_mib=9000,
        utilization=97,
        power_w=612.25,
        temperature_c=31,
        healthy=True,
        pids=[4242],
        pid_memory_mib={4242: 8990},
    )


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


@pytest.mark.parametrize(
    ("gpu", "fault"),
    [
        (failing(999, "UtilizationRates", "PowerUsage", "Temperature"), "its readings fail: Unknown Error"),
        (failing(10, "PowerUsage", "Temperature"), "its readings fail: Timeout"),
        (failing(999, "Temperature"), None),
        (failing(999, "UtilizationRates", "PowerUsage"), None),
        (failing(3, "UtilizationRates", "PowerUsage", "Temperature"), None),
    ],
)
def test_a_gpu_whose_readings_are_errors_is_unhealthy(read_both_sources, gpu, fault):
    assert [device.fault for device in read_both_sources({}, gpu)] == [None, fault]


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


def test_compute_instances_of_one_gpu_instance_share_memory(read_both_sources):
    ids = [(1, 0), (1, 1), (2, 0)]
    instances = {slot: {"gpu_instance": a, "compute_instance": b} for slot, (a, b) in enumerate(ids)}
    devices = read_both_sources({"mig": 1, "instances": instances}, mig(1), {})
    first, sibling, *others, whole = (device.memory_group for device in devices)
    assert (first, whole) == (sibling, None)
    assert len({first, *others} - {None}) == 3


def test_an_instance_has_its_nodes_only_if_the_driver_lists_them(read_both_sources, machine):
    machine.add_file(
        "/proc/driver/nvidia-caps/mig-minors", "config 1\ngpu4/gi1/access 12\ngpu4/gi1/ci0/access 13\n"
    )
    assert [device.files for device in read_both_sources(mig(1, 2, minor=4))] == [
        ("/dev/nvidia4", "/dev/nvidia-caps/nvidia-cap12", "/dev/nvidia-caps/nvidia-cap13"),
        (),
    ]


def test_a_gpu_under_wsl_has_no_node(read_both_sources):
    assert read_both_sources({"wddm": 1})[0].files == ()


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


JETSON = {"name": "Orin (nvgpu)", "uuid": "c1a2b3d4-1111-5222-8333-444455556666"}


def test_a_jetsons_only_gpu_is_number_0_even_under_mps(read_both_sources, machine):
    machine.environ["CUDA_MPS_PIPE_DIRECTORY"] = "/run/mps"
    [gpu] = read_both_sources(JETSON)
    assert (gpu.visible_id, gpu.uuid, gpu.fault, gpu.integrated) == ("0", JETSON["uuid"], None, False)


def test_a_jetsons_uuid_is_given_and_read_with_cudas_prefix(read_both_sources, machine):
    machine.environ["CUDA_VISIBLE_DEVICES"] = "GPU-c1a2"
    devices = read_both_sources(JETSON, {})
    assert [each.visible_id for each in visibility.inherited(machine, devices)] == [f"GPU-{JETSON['uuid']}"]


@pytest.mark.parametrize("name", ["Orin (nvgpu)", "NVIDIA GB10", "NVIDIA Thor"])
def test_a_gpu_on_the_cpus_chip_is_integrated_beside_a_card(read_both_sources, name):
    devices = read_both_sources({"name": name}, {"name": "NVIDIA GB200"})
    assert [device.integrated for device in devices] == [True, False]


def test_entries_with_one_pci_address_are_told_apart(read_both_sources):
    devices = read_both_sources({"pci": "0000:07:00.0"}, {"pci": "0000:07:00.0"}, {})
    assert [(stable_names(each)[0], each.visible_id) for each in devices] == [
        ("pci:0000:07:00.0/0", uuid(0)),
        ("pci:0000:07:00.0/1", uuid(1)),
        ("pci:0000:3a:00.0", uuid(2)),
    ]
