"""Tests of reading the cards through libmxsml, with a stand-in library."""

import ctypes

import pytest

import hwlease_metax as plugin
from hwlease import DriverError, Host
from hwlease_metax import cards, library, tool


def test_structures_have_the_headers_sizes():
    sizes = {
        "DeviceInfo": 184,
        "LimitedDevices": 516,
        "UnavailableReason": 68,
        "Memory": 48,
        "EccErrors": 20,
        "PowerRail": 12,
        "Process": 3144,
    }
    assert {name: ctypes.sizeof(getattr(library, name)) for name in sizes} == sizes


def test_library_and_tool_give_the_same_records(metax, machine):
    metax.gpus[1].used, metax.gpus[1].use, metax.gpus[1].pids = 30000, 97, {41: 29000, 42: 170}
    metax.install_library()
    metax.install_tool()

    devices = plugin.hwlease_enumerate(machine)
    links = plugin.hwlease_links(machine, devices)

    assert machine.calls == []
    assert devices == tool.devices(machine)
    assert links == tool.links(machine, devices)
    assert [(link.a, link.b) for link in links if link.kind == "fabric"] == [(0, 1), (2, 3)]
    used = devices[1]
    assert used.labels == {"driver_version": "3.4.4"}
    assert (used.name, used.pci, used.uuid, used.healthy) == (
        "MXC500",
        "0000:1b:00.0",
        metax.gpus[1].uuid,
        True,
    )
    assert (used.memory_total_mib, used.memory_used_mib, used.utilization) == (65536, 30000, 97)
    assert (used.power_w, used.temperature_c, used.pid_memory_mib) == (57, 33, {41: 29000, 42: 170})


@pytest.mark.parametrize("home", ["/opt/maca", "/opt/mxn100", "/srv/maca-3"])
def test_the_library_is_found_in_the_sdk(metax, machine, home):
    machine.environ["MACA_PATH"] = "/srv/maca-3"
    metax.install_library(folder=f"{home}/lib")
    assert len(library.devices(machine)) == 4


def test_missing_symbols_leave_readings_unknown(metax, machine):
    metax.install_library("-DMINIMAL")
    metax.install_tool()

    devices = plugin.hwlease_enumerate(machine)

    assert (devices[0].pci, devices[0].memory_used_mib) == ("0000:1a:00.0", 826)
    assert {devices[0].utilization, devices[0].power_w, devices[0].temperature_c, devices[0].healthy} == {
        None
    }
    assert plugin.hwlease_energy(machine, devices) == []
    assert len(plugin.hwlease_links(machine, devices)) == 6


def test_unusable_cards_are_unhealthy_and_do_not_shift_the_other_indices(metax, machine):
    metax.set_gpu_count(6)
    metax.install_library()
    metax.set_answers(0, state=0, reason="Sysfs File Unaccessible")
    metax.set_answers(1, info="!21")
    metax.set_answers(2, memory="!4")
    metax.set_answers(3, memory="!3")
    metax.set_answers(limited="7")
    metax.set_answers(7, info="!6", limited="0000:E1:00.0")

    devices = library.devices(machine)

    assert {device.index: device.fault for device in devices if not device.healthy} == {
        0: "Not Available(Sysfs File Unaccessible)",
        1: "mxSmlGetDeviceInfo returned 21 (cannot open the device)",
        2: "mxSmlGetMemoryInfo returned 4 (cannot read the driver's file)",
        7: "its driver did not load: mxSmlGetDeviceInfo returned 6 (no such index)",
    }
    assert [device.visible_id for device in devices if device.healthy] == ["3", "4", "5"]
    assert (devices[-1].pci, devices[-1].uuid) == ("0000:e1:00.0", None)


def test_utilization_is_read_from_the_series_own_engine_first(metax, machine):
    metax.gpus[2].use = 30
    metax.install_library()
    for gpu in metax.gpus[1:3]:
        metax.set_answers(gpu.index, info=f"{gpu.pci} {gpu.uuid} 1 0 MXN260")
    metax.set_answers(0, 0, usage=10)
    metax.set_answers(1, 0, usage=20)
    metax.set_answers(3, 4, usage=-1)
    assert [device.utilization for device in library.devices(machine)] == [0, 20, 30, None]


def test_a_physical_function_is_leased_only_while_it_has_no_virtual_ones(metax, machine):
    metax.install_library()
    for index, info in enumerate(["1a:00.0 A 2 1", "1a:00.2 B 2 2", "1c:00.0 C 2 1", "1d:00.0 D 2 1"]):
        metax.set_answers(index, info=f"0000:{info} MXC500")
    machine.add_file("/sys/bus/pci/devices/0000:1c:00.0/sriov_numvfs", "0\n")
    machine.add_file("/sys/bus/pci/devices/0000:1d:00.0/sriov_numvfs", "2\n")

    devices = library.devices(machine)

    assert [device.busy_reason for device in devices] == [cards.VIRTUALISED, None, None, cards.VIRTUALISED]
    assert devices[1].name == "MXC500 VF"


def test_a_sliced_card_is_busy(metax, machine):
    metax.install_library()
    metax.set_answers(0, slices=2)
    machine.add_file("/sys/bus/pci/devices/0000:1c:00.0/sgpu/sgpu0/id")
    assert [each.busy_reason for each in plugin.hwlease_enumerate(machine)] == [cards.SLICED, None] * 2


def test_the_tool_is_used_when_slices_exist(metax, machine, smi):
    metax.install_library()
    machine.add_file("/dev/sgpu005")
    machine.add_tool("mx-smi", smi.slices((5, 0)))
    devices = plugin.hwlease_enumerate(machine)
    assert [(device.part, device.memory_total_mib) for device in devices] == [("sgpu005", 8192)]
    assert plugin.hwlease_energy(machine, devices) == []


def test_any_number_of_processes_is_read(metax, machine):
    metax.gpus[0].pids = dict.fromkeys(range(1000, 1100), 64)
    metax.install_library()
    assert library.devices(machine)[0].pid_memory_mib == metax.gpus[0].pids


@pytest.mark.parametrize("source", ["install_library", "install_tool"])
def test_a_boards_power_counts_once(metax, machine, source):
    metax.gpus[1].board = 0
    getattr(metax, source)()
    devices = plugin.hwlease_enumerate(machine)
    calls = machine.calls

    sensors = plugin.hwlease_energy(machine, devices)

    assert machine.calls == calls
    assert [sensor.devices for sensor in sensors] == [(0, 1), (2,), (3,)]
    assert plugin.hwlease_read_energy(machine, sensors) == {"metax:0": 57, "metax:2": 57, "metax:3": 57}


def test_each_power_sample_is_a_new_reading_and_omits_bad_values(metax, machine):
    metax.install_library()
    sensors, meter_host = plugin.hwlease_energy(machine, library.devices(machine)), Host(machine.environ)
    assert len(plugin.hwlease_read_energy(meter_host, sensors)) == 4
    for index, rails in enumerate(["200000 50500", "!4", "0 0 0", 2**32 - 1]):
        metax.set_answers(index, rails=rails)
    assert plugin.hwlease_read_energy(meter_host, sensors) == {"metax:0": 250.5}


def test_the_tool_is_used_when_the_library_reads_no_card(metax, machine):
    metax.install_library()
    metax.install_tool()
    for gpu in metax.gpus:
        metax.set_answers(gpu.index, info="!8")
    with pytest.raises(DriverError, match="permission denied"):
        library.devices(machine)
    assert all(device.healthy for device in plugin.hwlease_enumerate(machine))


def test_energy_comes_from_a_working_counter_unless_gpus_share_a_board(metax, machine):
    metax.gpus[3].board = 2
    metax.install_library()
    metax.install_tool()
    for index, millijoules in enumerate((61_000, 0, 5, 5)):
        metax.set_answers(index, energy=millijoules)
    sensors = plugin.hwlease_energy(machine, library.devices(machine))
    values = plugin.hwlease_read_energy(machine, sensors)
    assert [(each.devices, each.method, values[each.id] * each.scale) for each in sensors] == [
        ((0,), "counter", 61),
        ((1,), "sampled", 57),
        ((2, 3), "sampled", 57),
    ]
    metax.set_answers(0, energy="!4")
    assert plugin.hwlease_read_energy(machine, sensors[:1]) == {}, "the tool's watts are no energy"


def test_uncorrected_ecc_errors_give_a_warning(metax, machine):
    metax.install_library()
    metax.set_answers(0, ecc="90 0 90 0 4")
    metax.set_answers(1, ecc="0 1 0 2 0")
    assert all(device.healthy for device in library.devices(machine))
    assert machine.remarks == ["device 1 has had uncorrected ECC errors since the driver loaded (3)"]


def test_a_cards_nodes_come_from_sysfs(metax, machine):
    metax.install_library()
    machine.add_file(f"/sys/bus/pci/devices/{metax.gpus[1].pci}/drm/renderD131/dev")
    assert [device.files for device in library.devices(machine)] == [(), ("/dev/dri/renderD131",), (), ()]
