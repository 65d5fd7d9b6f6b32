"""Tests of reading the chips through a stand-in for libcndev."""

import pytest

import hwlease_cambricon as plugin
from hwlease import DriverError
from hwlease.framework.devices import why_busy

from .fakes import board, chip, read

READINGS = ("cndevGetDeviceUtilizationInfo", "cndevGetTemperatureInfo", "cndevGetDevicePowerInfo")


def test_the_tool_is_not_run_when_the_library_answers(cndev, cnmon, machine):
    cndev.set_chips(*board(0x10))
    cnmon.set_chips(*board(0x10))
    devices = read(machine)
    assert plugin.hwlease_links(machine, devices)
    assert plugin.hwlease_read_energy(machine, plugin.hwlease_energy(machine, devices))
    assert machine.calls == []


def test_the_library_is_found_under_neuware_home(cndev, machine):
    cndev.set_chips(chip(0x10))
    cndev.installed.replace(machine.add_file("/opt/sdk/lib64/libcndev.so"))
    machine.environ["NEUWARE_HOME"] = "/opt/sdk"
    assert len(read(machine)) == 1


@pytest.mark.parametrize("cndev", ["-DOLD"], indirect=True)
def test_a_library_of_2024_is_read_through_its_older_functions(cndev, machine):
    cndev.set_chips(chip(0x3D, domain=1, used_mib=5, ports=1, far_end0=chip(0x40)["uuid"]), chip(0x40))
    device, _ = devices = read(machine)
    assert (device.pci, device.memory_total_mib, device.memory_used_mib) == ("0001:3d:00.0", 23308, 5)
    assert [link.kind for link in plugin.hwlease_links(machine, devices)] == ["fabric"]
    sensors = plugin.hwlease_energy(machine, devices)
    assert plugin.hwlease_read_energy(machine, sensors) == {"cambricon:0": 27, "cambricon:1": 27}


@pytest.mark.parametrize("cndev", ["-DANCIENT"], indirect=True)
def test_a_library_that_is_too_old_gives_way_to_the_tool(cndev, cnmon, machine):
    cnmon.set_chips(chip(0x10))
    assert [device.pci for device in read(machine)] == ["0000:10:00.0"]
    assert machine.remarks == ["libcndev is too old: it lacks cndevGetDeviceHandleByIndex"]


@pytest.mark.parametrize(
    ("failure", "words"),
    [({"cndevInit": 2}, "the driver is too old"), ({"cndevGetDeviceCount": 3}, "lacks version 6")],
)
def test_a_library_that_cannot_start_fails_with_a_fix_unless_the_tool_works(
    cndev, cnmon, machine, failure, words
):
    cndev.set_chips(chip(0x10), **failure)
    with pytest.raises(DriverError, match=words) as caught:
        read(machine)
    assert "cambricon_drv" in caught.value.fix
    cnmon.set_chips(chip(0x10))
    assert [sensor.interval_s for sensor in plugin.hwlease_energy(machine, read(machine))] == [3]


@pytest.mark.parametrize(
    "function", ["cndevGetDeviceHandleByIndex", "cndevGetPCIeInfoV2", "cndevGetUUID", "cndevGetProcessInfo"]
)
def test_a_call_that_fails_once_changes_nothing(cndev, machine, function):
    chips = chip(0x10, processes={5: 1}), chip(0x20)
    cndev.set_chips(*chips)
    usual = read(machine)
    cndev.set_chips(*chips, fail_once=function)
    assert read(machine) == usual


@pytest.mark.parametrize(
    ("failure", "fault"),
    [
        ({"cndevGetDeviceHandleByIndex": 18}, "the device has a problem"),
        ({"cndevGetCardHealthState": 18}, "the device has a problem"),
        ({"cndevGetPCIeInfoV2": 7}, "PCI address cannot be read"),
        ({"health": 0}, "has a problem"),
        ({"driver_state": 2}, "still starting"),
        (dict.fromkeys(READINGS, 17), "timed out"),
    ],
)
def test_a_broken_chip_is_unhealthy_and_keeps_its_index(cndev, machine, failure, fault):
    cndev.set_chips(chip(0x10, **failure), chip(0x20))
    broken, working = read(machine)
    assert (broken.index, broken.healthy, working.index, working.healthy) == (0, False, 1, True)
    assert fault in broken.fault


def test_readings_that_the_model_lacks_are_unknown_and_no_fault(cndev, machine):
    unsupported = (*READINGS, "cndevGetProcessInfo", "cndevGetCardHealthState", "cndevGetMimMode")
    cndev.set_chips(chip(0x10, **dict.fromkeys(unsupported, 10)))
    (device,) = read(machine)
    assert (device.utilization, device.temperature_c, device.power_w, device.healthy) == (None,) * 4
    assert (device.pids_fault, why_busy(device)) == (None, None)


def test_placeholders_are_not_readings(cndev, machine):
    cndev.set_chips(chip(0x10, watts=0, utilization=-1, total_mib=0, temperature=-100))
    (device,) = read(machine)
    assert (device.power_w, device.utilization, device.memory_used_mib) == (None, None, None)
    assert device.temperature_c == 21


@pytest.mark.parametrize("status", [7, 9, 13])
def test_a_failed_process_query_means_unknown_and_not_idle(cndev, machine, status):
    cndev.set_chips(chip(0x10, cndevGetProcessInfo=status, utilization=40), chip(0x20, utilization=40))
    unknown, idle = read(machine)
    assert f"cndevGetProcessInfo returned {status}" in why_busy(unknown)
    assert why_busy(idle) is None


def test_a_long_list_of_processes_is_read_whole(cndev, machine):
    processes = {1000 + number: number for number in range(150)}
    cndev.set_chips(chip(0x10, processes=processes))
    assert read(machine)[0].pid_memory_mib == processes


def test_uncorrected_ecc_errors_give_only_a_warning(cndev, machine):
    cndev.set_chips(chip(0x10), chip(0x20, uncorrected=2))
    assert all(device.healthy for device in read(machine))
    assert machine.remarks == ["device 1 has had uncorrected ECC errors since the driver loaded (2)"]


def test_under_a_device_cgroup_the_minor_number_finds_the_node(cndev, machine):
    cndev.set_chips(chip(0x10, minor=2))
    for number in range(4):
        machine.add_file(f"/dev/cambricon_dev{number}")
    assert read(machine)[0].files == ("/dev/cambricon_dev2",)


def test_progress_is_reported_for_each_chip(cndev, machine):
    cndev.set_chips(*map(chip, range(1, 9)))
    reports = []
    machine._on_progress = lambda: reports.append(1)
    read(machine)
    assert len(reports) >= 8


def test_links_count_the_ports_that_are_up_and_lead_to_a_listed_chip(cndev, machine):
    second, elsewhere = chip(0x20), chip(0x99)["uuid"]
    ports = {f"far_end{port}": second["uuid"] for port in range(3)} | {"down2": 1, "far_end3": elsewhere}
    cndev.set_chips(chip(0x10, ports=5, relation2=2, **ports), second, chip(0x30))
    links = plugin.hwlease_links(machine, read(machine))
    assert [(link.a, link.b, link.kind, link.lanes) for link in links] == [
        (0, 1, "fabric", 2),
        (0, 2, "switch", 1),
        (1, 2, "system", 1),
    ]
