"""Tests of reading an inherited CUDA_VISIBLE_DEVICES and of writing it for a job."""

import pytest

import hwlease_cuda as cuda

from .servers import mig, uuid


def visible(host, mask):
    host.environ["CUDA_VISIBLE_DEVICES"] = mask
    devices = cuda.hwlease_mask(host, cuda.hwlease_enumerate(host))
    return [f"{device.index}/{device.part}" if device.part else device.index for device in devices]


def test_an_unset_variable_sets_no_limit(nvml, machine):
    assert cuda.hwlease_mask(machine, cuda.hwlease_enumerate(machine)) is None


MASKS = {
    "": [],
    "-1": [],
    "NoDevFiles": [],
    "all": [],
    "3,1": [3, 1],
    " 2 , 01,": [2, 1],
    "1gpu2,+0": [1, 0],
    "0,2,-1,1": [0, 2],
    "0,8,1": [0],
    "0,,1": [0],
    "0,1,0": [],
    "9" * 5000: [],
    "\N{ARABIC-INDIC DIGIT ONE}": [],
    f"{uuid(5)},GPU-a0000002": [5, 2],
    f"{uuid(5)},GPU-a000000,{uuid(1)}": [5],
    f"{uuid(5)},GPU-b,{uuid(1)}": [5],
    f"{uuid(5)},GPU-a0000005": [],
    f"{uuid(5)},1": [5],
    f"1,{uuid(5)}": [1],
    "a0000005": [],
}


def test_masks_are_read_as_the_driver_reads_them(nvml, machine):
    assert {mask: visible(machine, mask) for mask in MASKS} == MASKS


def test_masks_under_mig(nvml, machine):
    nvml.show({}, mig(3, 4))
    masks = {
        uuid(1, 1): ["1/4.0"],
        f"{uuid(1, 1)},{uuid(1, 0)}": ["1/4.0", "1/3.0"],
        f"MIG-{uuid(1)}/4/0": ["1/4.0"],
        f"MIG-{uuid(1)}/9/0": [],
        f"MIG-{uuid(0)}": [],
        "MIG-": [],
        uuid(1): ["1/3.0", "1/4.0"],
        "1": ["1/3.0", "1/4.0"],
        "0": [0],
    }
    assert {mask: visible(machine, mask) for mask in masks} == masks


def test_indices_skip_gpus_outside_the_device_cgroup(nvml, machine):
    """A Slurm job that is granted only /dev/nvidia1 inherits CUDA_VISIBLE_DEVICES=0."""
    nvml.show({"error": 4}, {}, {"error": 4})
    assert visible(machine, "0") == [1]
    assert not any("nvidia-smi's" in remark for remark in machine.remarks)


@pytest.mark.parametrize(
    ("other", "order", "reason"),
    [
        ({}, None, None),
        ({"name": "Tesla T4"}, None, "mixed models"),
        ({"name": "Tesla T4"}, "PCI_BUS_ID", None),
        ({"error": 15}, "PCI_BUS_ID", "may skip a GPU"),
    ],
)
def test_ambiguous_indices_get_a_warning(nvml, machine, other, order, reason):
    nvml.show(other, {})
    machine.environ |= {"CUDA_DEVICE_ORDER": order} if order else {}
    assert visible(machine, "1") == [1]
    warnings = [remark for remark in machine.remarks if "nvidia-smi's" in remark]
    assert [reason in warning for warning in warnings] == ([True] if reason else [])


def test_a_lease_without_devices_hides_every_gpu(machine):
    assert cuda.hwlease_visible_env(machine, []) == {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("gpus", [[{}] * 3, [{"error": 15}, {}, {}], [mig(1, 2, 3)]])
def test_a_jobs_variables_read_back_as_its_devices(nvml, machine, gpus):
    nvml.show(*gpus)
    leased = cuda.hwlease_enumerate(machine)[:0:-1]
    machine.environ |= cuda.hwlease_visible_env(machine, leased)
    assert cuda.hwlease_mask(machine, cuda.hwlease_enumerate(machine)) == leased


TWO_COMPUTE_INSTANCES = {
    "mig": 1,
    "instances": {slot: {"gpu_instance": 1, "compute_instance": slot} for slot in (0, 1)},
}


@pytest.mark.parametrize(
    ("gpus", "driver", "limit"),
    [
        ([mig(1)], "535.161.08", None),
        ([mig(1, 2)], "535.161.08", "only one MIG instance"),
        ([mig(1, 2)], "", "only one MIG instance"),
        ([mig(1, 2)], "570.86.15", None),
        ([TWO_COMPUTE_INSTANCES], "570.86.15", "only one compute instance"),
        ([{}, mig(1)], "570.86.15", "no whole GPU"),
    ],
)
def test_instances_that_cuda_would_not_show_get_a_warning(nvml, machine, gpus, driver, limit):
    nvml.show(*gpus)
    machine.add_file(
        "/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}"
    )
    cuda.hwlease_visible_env(machine, cuda.hwlease_enumerate(machine))
    warnings = [remark for remark in machine.remarks if "a CUDA process" in remark]
    assert [limit in warning for warning in warnings] == ([True] if limit else [])


@pytest.mark.parametrize(
    ("other", "variables", "is_known"),
    [
        ({}, {}, True),
        ({"name": "NVIDIA T4"}, {}, False),
        ({"name": "NVIDIA T4"}, {"CUDA_VISIBLE_DEVICES": "1"}, False),
        ({"name": "NVIDIA T4"}, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, True),
        ({"name": "NVIDIA T4"}, {"CUDA_VISIBLE_DEVICES": uuid(1)}, True),
        (mig(1), {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, False),
    ],
)
def test_an_order_that_cuda_may_not_share_gives_no_ordinal(
    nvml, machine, monkeypatch, other, variables, is_known
):
    nvml.show(other, {})
    machine.environ |= variables
    last = cuda.hwlease_enumerate(machine)[-1].replace(key="last", ordinal=1)
    assert last.ordinal == (1 if is_known else None)
    monkeypatch.setenv("HWLEASE_DEVICES", "last")
    assert last.ordinal == 0
