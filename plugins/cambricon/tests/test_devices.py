"""Tests that the library and the tool give the same devices for the same chips."""

import pytest

import hwlease_cambricon as plugin
from hwlease import Device
from hwlease.framework.devices import why_busy

from .fakes import chip, read


@pytest.mark.parametrize("node", ["/dev/cambricon_ctl", "/dev/cambricon_dev5"])
def test_any_node_is_detected(machine, node):
    machine.add_file(node)
    assert plugin.hwlease_detect(machine).evidence == node


def test_a_chip_has_all_its_fields(source, machine):
    source.set_chips(
        chip(0x10), chip(0xD3, domain=2, used_mib=900, utilization=61, processes={77: 800, 9: 16})
    )
    for node in ("dev0", "dev1", "ipcm1", "gdr"):
        machine.add_file(f"/dev/cambricon_{node}")
    assert read(machine)[1] == Device(
        index=1,
        name="MLU370-X4",
        uuid="000000d3-2457-0000-0000-000000000000",
        pci="0002:d3:00.0",
        files=["/dev/cambricon_dev1", "/dev/cambricon_ipcm1"],
        labels={"driver_version": "5.10.22", "firmware_version": "1.1.6"},
        memory_total_mib=23308,
        memory_used_mib=900,
        utilization=61,
        power_w=27,
        temperature_c=33,
        healthy=True,
        pids=[9, 77],
        pid_memory_mib={77: 800, 9: 16},
    )


def test_exclusive_mode_is_free_but_not_shareable_and_prohibited_mode_is_unhealthy(source, machine):
    source.set_chips(*(chip(0x10 + mode, compute_mode=mode) for mode in range(3)))
    default, exclusive, prohibited = read(machine)
    assert (default.shareable, exclusive.shareable) == (True, False)
    assert (exclusive.healthy, why_busy(exclusive)) == (True, None)
    assert (prohibited.healthy, prohibited.fault) == (False, "its compute mode is Prohibited")


def test_a_card_in_a_slicing_mode_is_busy_although_idle(source, machine):
    source.set_chips(chip(0x10), chip(0x20, mim=1), chip(0x30, smlu=1))
    reasons = [None, "split into slices (MIM mode)", "split into slices (sMLU mode)"]
    assert list(map(why_busy, read(machine))) == reasons


def test_slices_that_only_files_show_make_a_card_busy(source, machine):
    source.set_chips(chip(0x10), chip(0x20), chip(0x30))
    for number in (1, 11, 12):
        machine.add_file(f"/dev/cambricon_dev{number}")
    machine.add_file("/dev/cambricon-caps/cap_dev11_mi1")
    machine.add_file("/sys/bus/pci/devices/0000:10:00.0/sriov_numvfs", "0\n")
    machine.add_file("/sys/bus/pci/devices/0000:30:00.0/sriov_numvfs", "4\n")
    assert [bool(why_busy(device)) for device in read(machine)] == [False, True, True]


@pytest.mark.parametrize("fault", [{"device_state": 0}, {"driver_state": 6}])
def test_a_chip_that_the_driver_distrusts_is_unhealthy(source, machine, fault):
    source.set_chips(chip(0x10, **fault), chip(0x20))
    assert [(device.healthy, bool(device.fault)) for device in read(machine)] == [
        (False, True),
        (True, False),
    ]


def test_a_containers_chips_keep_the_hosts_nodes(source, machine):
    source.set_chips(chip(0x10), chip(0x20))
    for node in ("cambricon_dev10", "cambricon_dev2", "cambr-msgq:2", "commu10"):
        machine.add_file(f"/dev/{node}")
    assert [device.files for device in read(machine)] == [
        ("/dev/cambricon_dev2", "/dev/cambr-msgq:2"),
        ("/dev/cambricon_dev10", "/dev/commu10"),
    ]


@pytest.mark.parametrize("uuids", [[chip(1)["uuid"]] * 2, ["00000000-0000-0000-0000-000000000000", "N/A"]])
def test_a_uuid_that_identifies_no_chip_is_dropped(source, machine, uuids):
    source.set_chips(chip(0x10, uuid=uuids[0]), chip(0x20, uuid=uuids[1]))
    assert [device.uuid for device in read(machine)] == [None, None]


def test_memory_shows_a_job_whose_process_is_not_listed(source, machine):
    small = {"name": "MLU220-M2", "total_mib": 4096}
    source.set_chips(chip(1, used_mib=1100), chip(2, **small, used_mib=1100), chip(3, **small, used_mib=2000))
    assert [bool(why_busy(device)) for device in read(machine)] == [True, False, True]


def test_the_memory_that_an_idle_mlu270_holds_does_not_make_it_busy(source, machine):
    source.set_chips(*(chip(used // 100, name="MLU270-S4", used_mib=used) for used in (2970, 4100)))
    assert [bool(why_busy(device)) for device in read(machine)] == [False, True]
