"""Tests of reading chips through DCMI, on a stand-in for the library."""

from ctypes import sizeof
from pathlib import Path

import attrs
import pytest

import hwlease_ascend as plugin
from hwlease import DriverError, Host
from hwlease_ascend import dcmi as abi
from hwlease_ascend import library, tool

from .servers import SERVERS, changed, install_tool


def test_structures_have_the_sizes_that_the_stand_in_asserts():
    kinds = (abi.ChipInfo, abi.HbmInfo, abi.DdrInfo, abi.PcieInfo, abi.ProcessInfo, abi.DieId)
    assert [sizeof(kind) for kind in kinds] == [132, 32, 112, 64, 16, 20]


@pytest.mark.parametrize("server", SERVERS)
def test_library_and_tool_give_the_same_records(machine, dcmi, server):
    npus = changed(SERVERS[server], 0, health="Warning", processes=[(4242, "python", 900), (7, "", 1)])
    dcmi(npus)
    install_tool(machine, npus)
    read, printed = library.devices(machine), tool.devices(machine)
    assert [device.files for device in read] == [(f"/dev/davinci{npu.index}",) for npu in npus]
    assert read[0].labels == {"driver_version": "25.0.9"}
    assert len({device.uuid for device in read} - {None}) == len(npus)
    # npu-smi is asked for a die id only if the chip's PCI address is missing or may be shared.
    assert printed == [attrs.evolve(d, uuid=d.uuid if d.part or not d.pci else None) for d in read]
    assert library.links(machine, read) == tool.links(machine, read)
    sensors = library.sensors(machine, read)
    assert [attrs.evolve(sensor, interval_s=tool.INTERVAL_S) for sensor in sensors] == tool.sensors(
        machine, read
    )
    assert library.read_energy(machine, sensors) == tool.read_energy(machine, sensors)


@pytest.mark.parametrize("server", ["910b-container", "duo", "950-ub"])
def test_a_chip_leased_through_the_library_cannot_be_leased_through_the_tool(machine, dcmi, server):
    npus = SERVERS[server]
    dcmi(npus)
    machine.hold("--device", npus[1].index)
    assert machine.calls == []
    Path(machine.path("/usr/local/Ascend/driver/lib64/driver/libdcmi.so")).unlink()
    install_tool(machine, npus)
    assert machine.ask("run", "--device", npus[1].index, "--wait", "0", "--", "true").returncode == 75
    assert machine.ask("run", "--device", npus[0].index, "--wait", "0", "--", "true").returncode == 0


def test_a_launch_needs_no_tool(machine, dcmi):
    dcmi(SERVERS["a3"])
    install_tool(machine, SERVERS["a3"])
    devices = plugin.hwlease_enumerate(machine)
    assert len(plugin.hwlease_links(machine, devices)) == 6
    assert len(plugin.hwlease_energy(machine, devices)) == 2
    assert machine.calls == []


def test_a_driver_in_a_custom_folder_is_found(machine, dcmi):
    dcmi(SERVERS["910b"], folder="/opt/npu/driver/lib64/driver")
    machine.add_file("/etc/ascend_install.info", "UserName=x\nDriver_Install_Path_Param=/opt/npu\n")
    assert len(library.devices(machine)) == 4


def test_an_old_library_gives_the_readings_that_it_has(machine, dcmi):
    dcmi(SERVERS["910b"], {}, "-DOLD")
    install_tool(machine, SERVERS["910b"])
    devices = plugin.hwlease_enumerate(machine)
    assert {(d.name, d.uuid, d.pids, d.healthy) for d in devices} == {("910B3", None, (), True)}
    assert machine.calls == []
    assert {link.label for link in plugin.hwlease_links(machine, devices)} == {"HCCS"}


def test_the_tool_is_used_when_the_library_has_no_logical_ids(machine, dcmi):
    dcmi(SERVERS["910b-container"], {}, "-DNO_LOGICAL_IDS")
    install_tool(machine, SERVERS["910b-container"])
    assert [device.visible_id for device in plugin.hwlease_enumerate(machine)] == ["0", "1"]
    assert "dcmi_get_device_logic_id is missing" in machine.remarks[0]


@pytest.mark.parametrize("server", ["910b", "950"])
@pytest.mark.parametrize("call", ["init", "cards"])
def test_a_library_that_cannot_start_gives_its_status(machine, dcmi, server, call):
    dcmi(SERVERS[server], {f"{call}:0:0": [-8002]})
    with pytest.raises(DriverError, match=r"returned -8002 \(not permitted\)"):
        plugin.hwlease_enumerate(machine)


@pytest.mark.parametrize(
    ("call", "visible_id"), [("health:1:0", "1"), ("logical:1:0", "-1"), ("chips:1:0", "-1")]
)
def test_one_dropped_card_is_unhealthy_and_the_others_keep_their_numbers(machine, dcmi, call, visible_id):
    dcmi(SERVERS["910b"], {call: [-8012]})
    devices = library.devices(machine)
    assert [(d.index, d.visible_id, d.healthy) for d in devices] == [
        (0, "0", True),
        (1, visible_id, False),
        (2, "2", True),
        (3, "3", True),
    ]
    assert "-8012 (not ready)" in devices[1].fault


def test_a_chip_with_an_unknown_index_gets_an_unused_one(machine, dcmi):
    dcmi(SERVERS["duo"], {"logical:768:1": [-8012]})
    assert [device.index for device in library.devices(machine)] == [0, 1, 2, 3]


def test_failed_and_out_of_range_readings_are_unknown(machine, dcmi):
    failures = {
        "health:0:0": [-8013],
        "hbm:0:0": [-8006],
        "ddr:0:0": [0, 15000, 14000],
        "temperature:0:0": [-8005],
    }
    dcmi(SERVERS["910b"][:1], failures | {"load:0:0": [0, 512], "power:0:0": [0, 0], "die:0:0": [0] * 6})
    d = library.devices(machine)[0]
    assert {d.healthy, d.memory_total_mib, d.temperature_c, d.utilization, d.power_w, d.uuid} == {None}


def test_a_duplicate_die_id_is_not_used_as_a_uuid(machine, dcmi):
    dcmi(SERVERS["910b-container"], dict.fromkeys(("die:2:0", "die:5:0"), (0, 1, 2, 3, 4, 5)))
    assert [device.uuid for device in library.devices(machine)] == [None, None]


def test_management_chips_are_not_listed(machine, dcmi):
    dcmi(SERVERS["duo"], {"chips:768:0": [0, 3], "type:768:2": [0, 1]})
    assert len(library.devices(machine)) == 4


def test_more_processes_than_the_manual_promises_fit(machine, dcmi):
    dcmi(changed(SERVERS["910b"], 0, processes=[(pid, "", 3) for pid in range(1, 65)]))
    assert library.devices(machine)[0].pid_memory_mib == dict.fromkeys(range(1, 65), 3)


def test_the_chips_of_a_card_are_the_best_linked(machine, dcmi):
    dcmi(SERVERS["a3"])
    links = library.links(machine, library.devices(machine))
    assert {link.kind for link in links} == {"fabric"}
    assert [(link.a, link.b) for link in links if link.lanes > 1] == [(4, 5), (6, 7)]


@pytest.mark.parametrize(
    ("server", "watts"),
    [
        ("a3", {(4, 5): 172.5, (6, 7): 173.5}),
        ("duo", {(0, 1): 61.5, (2, 3): 70}),
        ("310", {(0,): 9.5, (1,): 10.5, (2,): 11.5, (3,): 12.5}),
    ],
)
def test_a_cards_power_counts_once(machine, dcmi, server, watts):
    dcmi(SERVERS[server], {"mcu:768:0": [0, 615], "mcu:1024:0": [0, 700]})
    sensors = plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))
    readings = plugin.hwlease_read_energy(machine, sensors)
    assert {sensor.devices: readings[sensor.id] for sensor in sensors if not sensor.fault} == watts


def test_power_is_read_afresh_and_a_failure_is_left_out(machine, dcmi):
    dcmi(SERVERS["910b-container"])
    meter = Host(machine.environ)
    sensors = library.sensors(machine, library.devices(machine))
    assert library.read_energy(meter, sensors) == {"ascend:2": 92.5, "ascend:5": 95.5}
    dcmi(SERVERS["910b-container"], {"power:2:0": [-8006], "mcu:2:0": [0, 999], "power:5:0": [0, 3105]})
    assert library.read_energy(meter, sensors) == {"ascend:5": 310.5}
