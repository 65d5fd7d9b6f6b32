"""Tests of what the plugin reads without a tool: cards, their nodes, and their processes."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import hwlease_intel as plugin
from hwlease import DriverError
from hwlease.framework.devices import why_busy

from .servers import INTEGRATED, Gpu, add_client, arcs, folder_of, install_sysfs, read


def test_cards_of_both_drivers_are_listed_in_pci_order(machine):
    install_sysfs(machine, Gpu("10000:01:00.0", 0xE2FF), Gpu("8000:01:00.0", 0x56A0, driver="i915"))
    first, second = read(machine)
    assert (first.name, first.pci, first.temperature_c) == ("Intel Arc A770", "8000:01:00.0", 41)
    assert (second.name, second.visible_id, second.temperature_c) == ("Intel GPU [0xe2ff]", "1", 41)
    assert first.files == ("/dev/dri/card1", "/dev/dri/renderD128")
    assert (first.labels["driver"], second.labels["tiles"], first.memory_total_mib) == ("i915", "1", None)


def test_neither_a_driver_without_cards_nor_a_stray_tool_beside_nvidia_is_detected(machine):
    machine.add_file("/sys/bus/pci/drivers/i915/bind")
    machine.add_file("/sys/bus/pci/devices/0000:00:1f.6/vendor", "0x8086")
    assert plugin.hwlease_detect(machine) is None
    machine.add_tool("xpu-smi *")
    assert plugin.hwlease_detect(machine).priority == 30
    machine.add_file("/sys/module/nvidia/version")
    assert plugin.hwlease_detect(machine) is None


def test_a_discrete_card_in_the_integrated_gpus_slot_is_not_integrated(machine):
    install_sysfs(machine, card := Gpu(INTEGRATED.pci))
    shutil.rmtree(machine.path(f"{folder_of(card)}/hwmon"))
    assert not read(machine)[0].integrated


def test_a_container_numbers_only_the_cards_that_it_was_given(machine):
    cards = arcs(3)
    install_sysfs(machine, *cards, without_nodes=cards[:2])
    assert [(device.pci, device.visible_id) for device in read(machine)] == [(cards[2].pci, "0")]


def test_a_node_that_a_container_has_under_another_name_is_known_by_its_number(machine):
    cards = arcs(2)
    install_sysfs(machine, *cards, without_nodes=cards)
    machine.add_file(f"{folder_of(cards[0])}/drm/renderD{os.minor(os.stat(os.devnull).st_rdev)}/dev")
    (node := machine.add_file("/dev/dri/renderD128")).unlink()
    node.symlink_to(os.devnull)
    assert [(device.pci, device.files) for device in read(machine)] == [
        (cards[0].pci, ("/dev/dri/renderD128",))
    ]


def test_nodes_that_may_not_be_opened_fail_the_backend_only_for_discrete_cards(machine, monkeypatch):
    real_access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK and real_access(path, mode))
    install_sysfs(machine, INTEGRATED)
    assert read(machine) == []
    install_sysfs(machine, *arcs(1))
    with pytest.raises(DriverError, match="may not open /dev/dri/renderD128") as failure:
        read(machine)
    assert "`render`" in failure.value.fix


def test_a_card_in_survivability_mode_is_unhealthy_and_takes_no_number(machine):
    broken, _ = cards = arcs(2)
    install_sysfs(machine, *cards, without_nodes=[broken])
    machine.add_file(f"{folder_of(broken)}/survivability_mode")
    assert [(device.healthy, device.visible_id) for device in read(machine)] == [(False, "9999"), (None, "0")]


def test_a_card_with_virtual_functions_is_busy_and_each_function_is_a_device(machine):
    card = arcs(1)[0]
    install_sysfs(machine, card, function := replace(card, pci=card.pci[:-1] + "1"))
    machine.add_file(f"{folder_of(card)}/sriov_numvfs", "1")
    machine.add_link(f"{folder_of(function)}/physfn", folder_of(card))
    assert [(device.name, why_busy(device)) for device in read(machine)] == [
        ("Intel Arc Pro B60", "split into virtual functions"),
        ("Intel Arc Pro B60 VF", None),
    ]


@pytest.mark.parametrize("driver", ["xe", "i915"])
def test_a_job_is_found_in_proc_on_its_own_card_although_it_has_every_card_open(machine, driver):
    used, opened = cards = arcs(2, driver=driver)
    install_sysfs(machine, *cards)
    add_client(machine, used, 500, "python", "300 MiB", fd=7)
    add_client(machine, used, 500, "python", "300 MiB", fd=8, client=7)
    add_client(machine, used, 500, "python", "2048 KiB", fd=9)
    add_client(machine, opened, 500, "python", "4096", fd=10)
    # This process ends while it is being read.
    add_client(machine, opened, 501, "python", "300 MiB")
    Path(machine.path("/proc/501/fdinfo/7")).unlink()
    assert [(each.pid_memory_mib, why_busy(each)) for each in read(machine)] == [
        ({500: 302}, "in use by pid 500"),
        ({}, None),
    ]


@pytest.mark.parametrize(
    ("processes", "is_busy"),
    [
        ([("gnome-shell", 900), ("firefox", 1500), ("editor", 100)], False),
        ([("xpumd", 200)], False),
        ([("gnome-shell", 900), ("python", 600)], True),
        ([("gnome-shell", 900), *[("renderer", 400)] * 6], True),
        ([("python", 100)], True),
    ],
    ids=["desktop", "monitor", "job on a desktop", "small workers on a desktop", "small job"],
)
def test_only_jobs_make_a_card_busy(machine, processes, is_busy):
    install_sysfs(machine, card := arcs(1)[0])
    for pid, (name, mib) in enumerate(processes, 500):
        add_client(machine, card, pid, name, f"{mib} MiB")
    assert bool(why_busy(read(machine)[0])) == is_busy
