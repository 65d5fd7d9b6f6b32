"""Tests of reading the chips through cnmon."""

import json
from contextlib import suppress

import pytest

import hwlease_cambricon as plugin
from hwlease import DriverError
from hwlease.framework.devices import why_busy
from hwlease_cambricon.table import parse_devices
from support import CAPTURES, needs_captures

from .fakes import BORDER, HEADER_END, board, chip, info, read, row, table


@pytest.mark.parametrize("release", ["4.20.11", "5.10.13", "5.10.22"])
def test_each_layout_gives_the_same_readings(release):
    _, device = parse_devices(table(chip(1), chip(0x3D, used_mib=7, processes={12: 7}), release=release))
    assert (device.index, device.name, device.labels["driver_version"]) == (1, "MLU370-X4", release)
    assert device.pci == (None if release == "4.20.11" else "0000:3d:00.0")
    assert (device.memory_used_mib, device.memory_total_mib, device.pid_memory_mib) == (7, 23308, {12: 7})
    assert (device.utilization, device.temperature_c, device.power_w) == (0, 33, 27)
    assert device.busy_reason is None


@pytest.mark.parametrize("fan", ["0%", "1", "0", "/", "N/A"])
@pytest.mark.parametrize("has_borders", [True, False])
def test_the_start_of_an_mlu590s_second_row_is_not_taken_for_a_card(fan, has_borders):
    text = table(*(chip(bus, name="MLU590-M9D", fan=fan) for bus in (0x4C, 0x51)))
    if not has_borders:
        text = text.replace(f"{BORDER}\n| 1  /", "| 1  /")
    assert [(d.index, d.temperature_c, d.power_w) for d in parse_devices(text)] == [(0, 33, 27), (1, 33, 27)]


def test_columns_are_found_wherever_they_are():
    def swapped(line):
        cells = line.split("|")
        return row(cells[1], "new", cells[3], cells[2]) if len(cells) == 5 else line

    text = table(chip(0x10, used_mib=3, utilization=8, compute_mode=1))
    assert parse_devices("\r\n".join(map(swapped, text.splitlines()))) == parse_devices(text)


def test_odd_values_are_read_or_left_unknown():
    (device,) = parse_devices(table(chip(0x10, name="MLU370 X4K", watts="3.70", total_mib="xxxxx")))
    assert (device.name, device.power_w) == ("MLU370 X4K", 3.7)
    assert (device.memory_used_mib, device.memory_total_mib) == (0, None)


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("0  /  12345 /torch/venv3/bin/python    16 MiB", {12345: 16}),
        ("0  3  12345  python    2 GiB", {12345: 2048}),
        ("0  /  12345  sh -c a|b --limit 80 MiB process-error 7    16MiB", {12345: 16}),
        ("0  /  12345    16 MiB", {12345: 16}),
        ("0  /  12345  python  N/A", {}),
    ],
)
def test_a_process_row_is_read_whatever_its_command_line(text, sizes):
    first, second = parse_devices(table(chip(1), chip(2), process_rows=[text]))
    assert (first.pids, first.pid_memory_mib, first.pids_fault, second.pids) == ((12345,), sizes, None, ())


@pytest.mark.parametrize("text", ["Failed to get process info", "Permission denied", "0  /  ???  python"])
def test_processes_that_cannot_be_read_are_unknown_and_not_absent(machine, text):
    machine.add_tool("cnmon", table(chip(1, utilization=50), chip(2), process_rows=[text]))
    loaded, idle = read(machine)
    assert "processes cannot be listed" in why_busy(loaded)
    assert why_busy(idle) is None


def test_a_card_with_virtual_functions_is_one_busy_device():
    functions = [chip(0x10, index=0, vf=number, total_mib=5000) for number in (1, 2)]
    card, other = parse_devices(table(chip(0x10), *functions, chip(0x20, index=1), release="4.20.11"))
    assert (card.memory_total_mib, bool(card.busy_reason), other.busy_reason) == (23308, True, None)


def test_sr_iov_makes_a_card_busy_only_when_it_is_on():
    text = table(chip(1, sriov="Off"), chip(2, sriov="On"), release="5.10.13")
    assert [device.busy_reason for device in parse_devices(text)] == [None, "split into slices (SR-IOV)"]


def test_a_box_of_slices_adds_no_device():
    box = [BORDER, row("MIM devices:"), row("Card  MI  Name", "Memory"), HEADER_END, row("0  1  2m", "0 MiB")]
    text = table(chip(0x10, mim=1))
    assert parse_devices(text.replace("\n\n", "\n".join(["\n", *box, BORDER, "\n"]))) == parse_devices(text)


@pytest.mark.parametrize(("word", "others"), [("ERR", []), ("N/A", [chip(0x20)])])
def test_a_chip_without_readings_is_unhealthy(cnmon, machine, word, others):
    cnmon.set_chips(chip(0x10, unreadable=word), *others)
    assert [device.healthy for device in read(machine)] == [False] + [True] * len(others)


def test_a_table_that_is_cut_off_anywhere_is_refused_or_has_unknown_processes():
    text = table(*board(0x10, processes={5: 1}))
    for length in range(len(text) - 1):
        with suppress(DriverError):
            assert all(device.pids_fault for device in parse_devices(text[:length]))


def test_a_table_without_its_processes_is_used_unless_it_lacks_a_chip(machine):
    chips = [chip(1), chip(2, utilization=40), chip(3)]
    machine.add_tool("cnmon", table(*chips[:2]).partition("\n\n")[0])
    assert [bool(why_busy(device)) for device in read(machine)] == [False, True]
    machine.add_tool("cnmon info", info(*chips))
    with pytest.raises(DriverError, match="cut off after 2 of 3 chips"):
        read(machine)


@pytest.mark.parametrize("second_chip", [[row("1  /  MLU370-X4", "N/A", "N/A")], [row("Unknown error")]])
def test_a_chip_that_lacks_its_rows_is_refused_and_hides_no_later_chip(second_chip):
    lines = table(chip(1), chip(2), chip(3)).splitlines()
    with pytest.raises(DriverError, match="does not fit its header"):
        parse_devices("\n".join(lines[:10] + second_chip + lines[12:]))


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"stderr": "No MLU devices found", "status": 1}, "exited with 1: No MLU devices found"),
        ({"stdout": "cndev init failed"}, "prints no table of devices: cndev init failed"),
        ({"stdout": table()}, "lists no device"),
        ({"stdout": table(chip(1), chip(2))[:850]}, "is cut off"),
        ({"delay_s": 60}, "`cnmon` gave no answer"),
    ],
)
def test_a_tool_that_fails_gives_its_words_and_a_fix(machine, answer, words):
    if "delay_s" in answer:
        machine.environ["HWLEASE_PROBE_TIMEOUT"] = "0.05"
    machine.add_tool("cnmon", **answer)
    with pytest.raises(DriverError, match=words) as caught:
        read(machine)
    assert "cnmon" in caught.value.fix


def test_info_gives_the_addresses_that_release_4_lacks_and_is_never_asked_to_write_a_file(machine):
    machine.add_tool("cnmon", table(*board(0x39), release="4.20.11"), folder="/usr/bin")
    machine.add_tool("cnmon info", info(*board(0x39)), folder="/usr/bin")
    assert [device.pci for device in read(machine)] == ["0000:39:00.0", "0000:3c:00.0"]
    assert machine.calls == ["cnmon", "cnmon info"]


@pytest.mark.parametrize(
    "answer",
    [{"status": 1}, {"stdout": info(chip(2))}, {"stdout": info(chip(1), chip(2))[:-20]}],
    ids=["fails", "lacks a card", "is cut off"],
)
def test_the_table_is_enough_if_info_is_unusable(machine, answer):
    machine.add_tool("cnmon", table(chip(1), chip(2)))
    machine.add_tool("cnmon info", **answer)
    assert [(d.pci, d.uuid, d.healthy) for d in read(machine)] == [
        ("0000:01:00.0", None, None),
        ("0000:02:00.0", None, None),
    ]
    assert machine.remarks[0].startswith("UUIDs and health are unknown")


def test_containers_are_told_apart_by_the_hosts_cnmon(machine):
    machine.add_tool("cnmon", folder="/usr/bin")
    assert plugin.hwlease_container_files(machine) == [machine.path("/usr/bin/cnmon")]


@needs_captures
@pytest.mark.parametrize("name", ["mlu370-x8-two-chips-one-power", "mlu370-x8-mode-column-ecc"])
def test_a_recorded_board_with_two_chips_has_one_sensor(machine, name):
    case = CAPTURES / "cambricon" / name
    watts = json.loads((case / "case.json").read_text())["expect"]["devices"][0]["power_w"]
    machine.add_tool("cnmon", (case / "table.txt").read_text())
    sensors = plugin.hwlease_energy(machine, read(machine))
    assert plugin.hwlease_read_energy(machine, sensors) == {"cambricon:0": watts}
