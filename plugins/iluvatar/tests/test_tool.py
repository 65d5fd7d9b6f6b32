"""Tests of detection, and of reading the chips through ixsmi."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease_iluvatar as iluvatar
from hwlease import DriverError
from hwlease_iluvatar import report as xml
from hwlease_iluvatar import table as plain
from hwlease_iluvatar import tool
from support import CAPTURES, needs_captures

from .fakes import board, chip, report, table

CHIPS = (*board(0x13, processes={4242: 900}), chip(0x40, used_mib=20000, utilization=100))


def test_the_sdk_alone_is_no_evidence(machine):
    machine.add_tool("ixsmi", folder="/usr/local/corex-4.2.0/bin")
    machine.add_file("/sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de")
    assert iluvatar.hwlease_detect(machine) is None
    machine.add_file("/sys/bus/pci/devices/0000:0c:00.0/vendor", "0x1e3e")
    assert iluvatar.hwlease_detect(machine).evidence == "PCI device 0000:0c:00.0"
    assert machine.calls == []


def test_the_newest_ixsmi_gets_its_libraries_and_no_mask(machine):
    machine.environ |= {"CUDA_VISIBLE_DEVICES": "1", "LD_LIBRARY_PATH": "/mine"}
    for release in ("4.9.0", "4.10.0"):
        lib = machine.add_file(f"/usr/local/corex-{release}/lib64/libixml.so").parent
        script = f'#!/bin/sh\necho "{release} ${{CUDA_VISIBLE_DEVICES-unset}} ${{LD_LIBRARY_PATH%:*}}"'
        machine.add_file(f"/usr/local/corex-{release}/bin/ixsmi", script).chmod(0o755)
    with pytest.raises(DriverError, match=re.escape(f"4.10.0 unset /mine:{lib}")):
        tool.devices(machine)
    assert machine.environ["LD_LIBRARY_PATH"] == "/mine"


@pytest.mark.parametrize(
    ("stdout", "status", "message"),
    [
        ("Failed to initialize: driver not loaded\n", 1, "exited with 1: Failed to initialize"),
        ("Failed to initialize: driver not loaded\n", 0, "lists no device: Failed to initialize"),
        (table(*CHIPS).partition("20000MiB")[0], 0, "cut off"),
        (table(*CHIPS).partition("port")[0], 0, "cut off"),
        (table(*CHIPS).replace("| 2  Iluvatar", "| ?  Iluvatar"), 0, "does not fit"),
    ],
)
def test_the_error_for_a_broken_tool_has_its_output_and_a_fix(machine, stdout, status, message):
    machine.add_tool("ixsmi *", stdout, status=status)
    with pytest.raises(DriverError, match=message) as raised:
        tool.devices(machine)
    assert raised.value.fix


def test_the_table_is_not_tried_after_the_report_times_out(machine):
    machine.add_tool("ixsmi *", delay_s=60)
    assert machine.backend("iluvatar", HWLEASE_PROBE_TIMEOUT="0.7")["status"] == "timeout"
    assert "ixsmi" not in machine.calls


def test_a_truncated_report_falls_back_to_a_table_with_warnings_and_no_processes(machine):
    machine.add_tool("ixsmi -q -x", report(*CHIPS)[:-300])
    machine.add_tool("ixsmi", f"WARNING: before\n{table(*CHIPS, processes=False)}WARNING: after\n")
    assert [device.memory_used_mib for device in tool.devices(machine)] == [116, 116, 20000]


def test_an_unreadable_row_does_not_shift_the_other_indices():
    found = plain.parse_devices(
        table(chip(1), chip(2, used_mib=7), chip(3)).replace("7MiB / 32768MiB", "ERR!")
    )
    assert [(each.index, each.healthy, each.memory_used_mib) for each in found] == [
        (0, None, 116),
        (1, False, None),
        (2, None, 116),
    ]


@pytest.mark.parametrize(("call", "render"), [("ixsmi", table), ("ixsmi -q -x", report)])
def test_a_boards_power_counts_once(machine, call, render):
    machine.add_tool(call, render(*CHIPS, chip(0x43)))
    devices = tool.devices(machine)
    calls = machine.calls
    sensors = tool.sensors(machine, devices)
    assert ([sensor.devices for sensor in sensors], machine.calls) == ([(0, 1), (2,), (3,)], calls)
    assert tool.read_energy(machine, sensors) == {"iluvatar:0": 53, "iluvatar:2": 37, "iluvatar:3": 37}
    assert [(link.a, link.b, link.kind) for link in tool.links(machine, devices)] == [(0, 1, "board")]


def test_a_container_with_one_chip_of_a_board_gets_no_power_or_the_whole_boards(machine):
    first, second = board(0x13)
    machine.add_tool("ixsmi", table(first))
    [device] = tool.devices(machine)
    assert (device.power_w, device.fault) == (None, None)
    assert tool.sensors(machine, [device])[0].fault
    machine.add_tool("ixsmi", table(second))
    [device] = tool.devices(machine)
    assert device.power_w == 53
    assert tool.sensors(machine, [device])[0].covers_unlisted


def test_the_matrix_adds_links_between_boards(machine):
    machine.add_tool("ixsmi", table(*CHIPS))
    machine.add_tool("ixsmi topo -m", "GPU0 GPU1 GPU2\nGPU0 X PIX SYS\nGPU1 PIX X SYS\nGPU2 SYS SYS X\n")
    assert [link.kind for link in tool.links(machine, tool.devices(machine))] == ["board", "system", "system"]


def truncated_and_respaced(text):
    """Return a strategy for pairs of an altered copy of the text and whether that copy is complete."""

    def alter(fraction, space, newline):
        changed = re.sub(" +", space, text).replace("\n", newline)
        return changed[: int(len(changed) * fraction)], fraction >= 1

    return st.builds(
        alter, st.floats(0, 1.3), st.sampled_from([" ", "   ", "\t"]), st.sampled_from(["\n", "\r\n"])
    )


@given(truncated_and_respaced(report(*CHIPS)))
def test_a_damaged_report_gives_right_records_or_an_error(case):
    text, whole = case
    with suppress(*[] if whole else [DriverError]):
        assert xml.parse_chips(text) == xml.parse_chips(report(*CHIPS))


@given(truncated_and_respaced(table(*CHIPS)))
def test_a_damaged_table_gives_right_records_or_an_error(case):
    check_table(*case)


def test_a_table_truncated_at_any_point_gives_right_records_or_an_error():
    text = table(*CHIPS)
    for end in range(len(text)):
        check_table(text[:end], whole=False)


def check_table(text, whole):
    """Check that the text parses to the correct devices or, if it is not whole, raises `DriverError`.

    A table that is cut at a border looks complete, so the result may lack the last devices and the processes.
    """
    with suppress(*[] if whole else [DriverError]):
        found = plain.parse_devices(text)
        assert (
            found
            == plain.parse_devices(table(*CHIPS, processes="Processes" in text))[: text.count("Iluvatar")]
        )


@needs_captures
def test_sixteen_recorded_chips_are_paired_into_eight_boards(machine):
    machine.add_tool("ixsmi", (CAPTURES / "iluvatar/bi-v150x8-sixteen-chips/table.txt").read_text())
    sensors = tool.sensors(machine, tool.devices(machine))
    assert [sensor.devices for sensor in sensors] == [(index, index + 1) for index in range(0, 16, 2)]
    assert list(tool.read_energy(machine, sensors).values()) == [93, 94, 98, 95, 95, 94, 93, 94]


def test_containers_may_share_the_files_of_every_corex_release(machine):
    paths = ("/usr/local/corex/bin/ixsmi", "/usr/local/corex-4.2.0/lib64/libixml.so")
    files = [str(machine.add_file(path)) for path in paths]
    assert iluvatar.hwlease_container_files(machine) == files
