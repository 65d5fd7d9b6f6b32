"""Tests of when sysfs shows a GPU to be busy or unhealthy."""

import os
import shutil

import pytest

import hwlease_amd as plugin

from .hosts import MIB, NODES, PROCESSES, Gpu, Kfd, apu, partitions, radeon

SENSOR_FILES = ("gpu_busy_percent", "hwmon/hwmon3/power1_input", "hwmon/hwmon3/temp2_input")
DISPLAY = {"drm/card1/card1-DP-1/enabled": "enabled"}


@pytest.mark.parametrize(
    ("gpu", "state"),
    [
        (Gpu(3, load=100), "free"),
        (Gpu(3, used=3000), "busy"),
        (Gpu(3, used=30000, device_id=0x74A0), "free"),
        (radeon(3, used=1500), "busy"),
        (radeon(3, used=1500, files={"drm/card1/card1-DP-1/enabled": "disabled"}), "busy"),
        (radeon(3, used=1500, load=20, files=DISPLAY), "free"),
        (radeon(3, used=1500, load=95, files=DISPLAY), "busy"),
        (radeon(3, used=9000, files=DISPLAY), "busy"),
        (apu(load=5), "free"),
        (apu(load=95), "busy"),
    ],
)
def test_memory_without_an_owner_is_use_unless_it_is_the_hosts_or_a_desktops(machine, read, gpu, state):
    Kfd(machine, gpu)
    assert read()[0].state == state


def test_a_compute_process_makes_an_apu_busy(machine, read):
    Kfd(machine, apu()).add_process(700, queues=[0])
    assert (read()[0].state, read()[0].pids) == ("busy", (700,))


def test_a_partition_is_busy_only_with_its_own_processes(machine, read):
    kfd = Kfd(machine, *partitions(0x45, 3))
    kfd.add_process(700, {1: 40000}, queues=[1])
    kfd.add_process(701, {1: 2000})
    assert [(each.state, each.memory_used_mib) for each in read()] == [
        ("free", 0),
        ("busy", 42000),
        ("free", 0),
    ]


@pytest.mark.parametrize("unreadable", [f"{PROCESSES}/700/vram_500{{}}", f"{NODES}/{{}}/gpu_id"])
def test_a_gpu_whose_processes_are_unknown_is_busy_unless_plainly_idle(machine, read, unreadable):
    Kfd(machine, Gpu(3), Gpu(5, used=700), Gpu(7, load=30), *partitions(9, 2)).add_process(700)
    for file in (machine.add_file(unreadable.format(number)) for number in range(6)):
        file.unlink()
        file.mkdir()
    devices = read()
    assert all("cannot be read" in each.pids_fault for each in devices)
    assert [each.state for each in devices] == ["free", "busy", "busy", "free", "busy"]


def test_a_kernel_without_a_list_of_processes_is_no_fault(machine, read):
    Kfd(machine, Gpu(3, used=700))
    shutil.rmtree(machine.path(PROCESSES))
    assert (read()[0].state, read()[0].pids_fault) == ("free", None)


def test_each_reading_lists_the_processes_anew(machine):
    Kfd(machine, Gpu(3)).add_process(700, queues=[0])
    assert plugin.hwlease_enumerate(machine)[0].pids == (700,)
    shutil.rmtree(machine.path(f"{PROCESSES}/700"))
    assert plugin.hwlease_enumerate(machine)[0].pids == ()


def test_a_card_that_gives_only_errors_is_unhealthy_with_its_partitions_until_it_recovers(machine, read):
    kfd = Kfd(machine, Gpu(3, files={"gpu_busy_percent": None}), *partitions(9, 2))
    for name in SENSOR_FILES:
        kfd.write(kfd.gpus[1], name, None)
    assert [each.state for each in read()] == ["free", "unhealthy", "unhealthy"]
    assert "Input/output error" in read()[2].fault
    os.remove(machine.path(f"{kfd.gpus[1].folder}/gpu_busy_percent"))
    kfd.write(kfd.gpus[1], "gpu_busy_percent", 0)
    assert [each.state for each in read()] == ["free"] * 3


def test_uncorrected_ecc_errors_only_warn(machine):
    Kfd(machine, Gpu(3, files={"ras/umc_err_count": "ue: 2\nce: 9", "mem_info_vram_used": 284 * MIB}))
    assert plugin.hwlease_enumerate(machine)[0].healthy is None
    assert machine.remarks == ["device 0 has had uncorrected ECC errors since the driver loaded (2)"]
