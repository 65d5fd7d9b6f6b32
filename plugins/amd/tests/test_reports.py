"""Regression tests for bugs that were reported against other tools. Each test links to its report."""

import errno
import os

import pytest

import hwlease_amd as plugin
from hwlease_amd import card

from .hosts import Gpu, Kfd, apu, partitions, radeon


def test_a_job_gets_hips_number_for_the_card_that_it_leased(machine, plan):
    """https://github.com/pytorch/pytorch/issues/131901 and https://github.com/pytorch/pytorch/issues/160468"""
    Kfd(machine, Gpu(0x65), Gpu(0x85), Gpu(0x25))
    job = plan("--backend", "rocm", "--device", "0")
    assert (job["devices"][0]["pci"], job["env"]["HIP_VISIBLE_DEVICES"]) == ("0000:25:00.0", "2")


def test_the_hosts_numbers_are_never_written_to_both_masks(machine):
    """https://github.com/mcmonkeyprojects/SwarmUI/issues/565 and
    https://github.com/lumi-ai-factory/laifs-container-recipes/issues/13
    """
    Kfd(machine, Gpu(0x65), Gpu(0x85), Gpu(0x25))
    slurm = dict.fromkeys(("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "1,2")
    show = "echo $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES ${CUDA_VISIBLE_DEVICES-unset} $HWLEASE_DEVICES"
    inner = ["hwlease", "run", "--device", "0", "--wait", "0", "--", "sh", "-c", show]
    done = machine.hwlease("run", "-n", "2", "--", *inner, env=slurm)
    assert done.stdout == "1,2 1 unset GPU-0abc000000002500\n", done.stderr


def test_a_job_gets_the_card_and_not_the_integrated_gpu_that_hip_counts_first(machine, plan):
    """https://github.com/ROCm/legacy-rocm-build/issues/3401"""
    Kfd(machine, apu(), radeon(3))
    assert plan()["env"]["HIP_VISIBLE_DEVICES"] == "1"


def test_a_process_counts_only_where_it_has_a_queue_or_memory(machine, read):
    """https://github.com/ROCm/legacy-rocm-build/issues/4411"""
    kfd = Kfd(machine, Gpu(0x25), Gpu(0x45), Gpu(0x65))
    kfd.add_process(41)
    kfd.add_process(700, {0: 200}, queues=[2])
    assert [(each.state, each.pid_memory_mib) for each in read()] == [
        ("busy", {700: 200}),
        ("free", {}),
        ("busy", {700: 0}),
    ]


def test_gpus_are_listed_where_amd_smi_refuses_a_user_without_its_groups(machine, read):
    """https://github.com/ROCm/amdsmi/issues/184"""
    Kfd(machine, Gpu(0x25))
    machine.add_file("/dev/dri/card0").chmod(0)
    machine.add_tool("amd-smi *", stderr="RuntimeError: the user is not in render or video", status=1)
    assert [each.state for each in read()] == ["free"]
    assert machine.calls == []


def test_each_partition_has_its_own_render_node(machine, read):
    """https://github.com/ROCm/legacy-rocm-build/issues/4261"""
    Kfd(machine, *partitions(0x25, 3, "TPX"))
    assert [each.files for each in read()] == [(f"/dev/dri/renderD{minor}",) for minor in (128, 130, 132)]


@pytest.mark.parametrize(
    ("status", "error"), [("suspended", errno.EPERM), ("active", errno.EBUSY), ("active", errno.ENOTSUP)]
)
def test_a_sleeping_card_is_free_and_is_not_woken(machine, monkeypatch, status, error):
    """https://github.com/nicolargo/glances/issues/3590"""
    Kfd(machine, radeon(3, files={"power/runtime_status": status}))
    opened = []

    def refuse(path, **_):
        opened.append(path)
        raise OSError(error, os.strerror(error))

    monkeypatch.setattr(card, "open", refuse, raising=False)
    [device] = plugin.hwlease_enumerate(machine)
    assert (device.healthy, device.utilization, device.power_w, device.memory_used_mib) == (
        None,
        None,
        None,
        28,
    )
    assert bool(opened) == (status == "active")
