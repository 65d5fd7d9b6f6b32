"""Tests of reading the cards through librocm_smi64, with a stand-in library."""

import ctypes

import pytest

import hwlease_hygon as plugin
from hwlease import DriverError, Host
from hwlease_hygon import library, tool


def test_the_process_record_has_the_headers_layout():
    assert ctypes.sizeof(library.ProcessInfo) == 32
    assert library.ProcessInfo.vram_bytes.offset == 8


def test_library_and_tool_give_the_same_records(hygon, machine):
    hygon.cards[1].used, hygon.cards[1].use, hygon.cards[1].pids = 30000, 97, {41: 29000, 42: 500}
    hygon.cards[3].pids = {42: 400}
    hygon.install_library()
    hygon.install_tool()

    devices = plugin.hwlease_enumerate(machine)

    assert machine.calls == []
    assert devices == tool.devices(machine)
    assert plugin.hwlease_links(machine, devices) == tool.links(machine, devices)
    busy = devices[1]
    assert (busy.name, busy.pci, busy.uuid) == ("K100_AI", "0000:2c:00.0", "GPU-00ab00000000002c")
    assert (busy.memory_total_mib, busy.memory_used_mib, busy.utilization) == (65520, 30000, 97)
    assert (busy.power_w, busy.temperature_c) == (71, 39)
    assert (busy.pids, busy.pid_memory_mib) == ((41, 42), {41: 29000}), "42's memory is spread over two cards"


@pytest.mark.parametrize("folder", ["/usr/local/hyhal/lib", "/opt/dtk-25.04/rocm_smi/lib"])
def test_the_library_is_found_in_other_install_folders(hygon, machine, folder):
    hygon.install_library(folder=folder)
    assert len(library.devices(machine)) == 4


def test_missing_symbols_leave_readings_unknown(hygon, machine):
    hygon.install_library("-DMINIMAL")
    hygon.install_tool()

    devices = plugin.hwlease_enumerate(machine)

    first = devices[0]
    assert (first.name, first.pci, first.memory_total_mib) == ("DCU 0x6210", "0000:06:00.0", 65520)
    assert {first.uuid, first.memory_used_mib, first.utilization, first.power_w, first.healthy} == {None}
    assert plugin.hwlease_energy(machine, devices) == []
    assert [(link.a, link.b) for link in plugin.hwlease_links(machine, devices)] == [(0, 1), (2, 3)]


def test_the_tool_is_used_when_the_library_cannot_start(hygon, machine):
    hygon.install_library()
    hygon.set_answers({"init 0": "!8"})
    with pytest.raises(DriverError, match=r"rsmi_init returned 8 \(initialisation failed\)") as caught:
        plugin.hwlease_enumerate(machine)
    assert "/dev/kfd" in caught.value.fix

    hygon.install_tool()
    assert len(plugin.hwlease_enumerate(machine)) == 4
    assert "rsmi_init returned 8" in machine.remarks[0]


@pytest.mark.parametrize(("status", "healthy"), [(2, None), (4, None), (3, False), (16, False)])
def test_an_unreadable_card_does_not_shift_the_other_indices(hygon, machine, status, healthy):
    hygon.install_library()
    hygon.set_answers({"total 1 0": f"!{status}", "vendor 1": f"!{status}"})

    devices = library.devices(machine)

    assert [(device.index, device.healthy) for device in devices] == list(
        enumerate([None, healthy, None, None])
    )
    assert (devices[1].memory_total_mib, devices[2].pci) == (None, "0000:15:00.0")


def test_a_library_that_reads_no_card_is_a_failure(hygon, machine):
    hygon.install_library()
    hygon.set_answers({f"total {index} 0": "!3" for index in range(4)})
    with pytest.raises(DriverError, match="rsmi_dev_memory_total_get returned 3"):
        library.devices(machine)


def test_amd_cards_are_left_out(hygon, machine):
    hygon.install_library()
    hygon.set_answers({"vendor 0": 0x1002})
    assert [device.index for device in library.devices(machine)] == [1, 2, 3]
    hygon.set_answers({f"vendor {index}": 0x1002 for index in range(4)})
    assert library.devices(machine) == []


def test_a_zero_or_duplicate_unique_id_gives_no_uuid(hygon, machine):
    hygon.install_library()
    hygon.set_answers({"unique 0": 0, "unique 1": 2**60, "unique 2": 2**60})
    assert [device.uuid for device in library.devices(machine)] == [None, None, None, "GPU-00ab0000000000b9"]


def test_partitions_share_an_address_and_a_sensor(hygon, machine):
    hygon.install_library()
    address = 0x1_0000_0000 | 0xC1 << 8 | 0x1F << 3 | 5
    hygon.set_answers({"pci 2": address, "pci 3": address | 1 << 28})

    devices = library.devices(machine)

    assert [(each.pci, each.part) for each in devices[2:]] == [("0001:c1:1f.5", "0"), ("0001:c1:1f.5", "1")]
    assert [sensor.devices for sensor in library.sensors(machine, devices)] == [(0,), (1,), (2, 3)]


def test_any_number_of_processes_is_read(hygon, machine):
    hygon.cards[0].pids = dict.fromkeys(range(1000, 1100), 64)
    hygon.install_library()
    assert library.devices(machine)[0].pid_memory_mib == hygon.cards[0].pids


def test_the_tool_is_not_called_when_the_library_finds_no_direct_link(hygon, machine):
    hygon.linked = []
    hygon.install_library()
    hygon.install_tool()
    assert plugin.hwlease_links(machine, plugin.hwlease_enumerate(machine)) == []
    assert machine.calls == []


def test_energy_comes_from_a_working_counter_or_else_from_sampled_power(hygon, machine):
    hygon.install_library()
    hygon.set_answers({"energy 0": 4_000_000, "energy 1": 0, "energy 2": 2**64 - 1, "power 3 0": "!2"})
    sensors = plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))
    assert [sensor.method for sensor in sensors] == ["counter", "sampled", "sampled"]

    meter_host = Host(machine.environ)
    assert plugin.hwlease_read_energy(meter_host, sensors) == {"hygon:0": 61, "hygon:1": 71, "hygon:2": 71}
    hygon.set_answers({"energy 0": 8_000_000, "power 1 0": "!16", "power 2 0": 2**63})
    assert plugin.hwlease_read_energy(meter_host, sensors) == {"hygon:0": 122}


def test_a_failed_counter_read_does_not_fall_back_to_the_tools_watts(hygon, machine):
    hygon.install_library()
    hygon.install_tool()
    hygon.set_answers({"energy 0": 4_000_000})
    counter = plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))[0]
    hygon.set_answers({"energy 0": "!3"})
    assert plugin.hwlease_read_energy(machine, [counter]) == {}


def test_power_is_read_on_chips_that_have_no_average(hygon, machine):
    hygon.install_library()
    hygon.set_answers({"power 0 0": "!2", "present power 0": 250 * 10**6})
    assert [device.power_w for device in library.devices(machine)] == [250, 71, 71, 71]


def test_a_processs_memory_is_read_for_each_card_and_is_never_0(hygon, machine):
    hygon.cards[0].pids, hygon.cards[1].pids, hygon.cards[2].pids = {41: 300}, {41: 500}, {42: 9}
    hygon.install_library()
    hygon.set_answers({"size 41 0": 300 << 20, "size 41 1": 500 << 20, "size 42": "!3"})
    assert [device.pid_memory_mib for device in library.devices(machine)] == [{41: 300}, {41: 500}, {}, {}]


def test_nodes_and_labels_come_from_the_driver(hygon, machine):
    hygon.install_library()
    hygon.set_answers({"gfx 0": 0x928, "gfx 1": 936})
    for entry in ("card1", "renderD128", "controlD65"):
        machine.add_file(f"/sys/bus/pci/devices/{hygon.cards[0].pci}/drm/{entry}/dev")
    first, second, *_ = library.devices(machine)
    assert (first.files, second.files) == (("/dev/dri/card1", "/dev/dri/renderD128"), ())
    assert first.labels == {"driver_version": "6.3.0", "architecture": "gfx928"}
    assert second.labels["architecture"] == "gfx936"


def test_containers_share_the_tool_and_the_library_in_hyhal(hygon, machine):
    hygon.install_library()
    hygon.install_tool("", folder="/opt/hyhal/bin")
    assert plugin.hwlease_container_files(machine) == [
        machine.path("/opt/hyhal/bin/hy-smi"),
        str(hygon.library),
    ]
