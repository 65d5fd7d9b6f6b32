"""Tests of queries that fail."""

import pytest

from hwlease.framework.devices import why_busy
from hwlease_iluvatar import library, tool

from .fakes import chip, report, table

LOADED = chip(1, used_mib=900, utilization=100)


@pytest.mark.parametrize(("status", "busy"), [(999, True), (4, True), (3, False)])
def test_a_loaded_chip_is_busy_if_its_process_query_fails(ixml, machine, status, busy):
    ixml.set_chips(LOADED, chip(2, used_mib=513), nvmlDeviceGetComputeRunningProcesses=status)
    assert [bool(why_busy(device)) for device in library.devices(machine)] == [busy, False]
    assert len(machine.remarks) == busy


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("ixsmi -q -x", report(LOADED).replace("<processes>", "<processes>Unknown Error")),
        ("ixsmi", table(LOADED).replace("No running processes found", "Failed to get processes")),
    ],
    ids=["report", "table"],
)
def test_an_error_in_place_of_the_tools_processes_is_not_idleness(machine, call, text):
    machine.add_tool(call, text)
    assert "perhaps in use" in why_busy(tool.devices(machine)[0])
    assert "processes cannot be listed" in machine.remarks[-1]


def test_a_lone_chip_whose_readings_are_errors_is_unhealthy(ixml, machine):
    calls = ("UtilizationRates", "Temperature", "PowerUsage")
    ixml.set_chips(chip(1, **{f"nvmlDeviceGet{call}": 999 for call in calls}))
    errors = dict.fromkeys(("utilization", "temperature", "watts"), "Unknown Error")
    machine.add_tool("ixsmi -q -x", report(chip(1, **errors)))
    assert [source.devices(machine)[0].healthy for source in (library, tool)] == [False, False]


def test_a_failed_report_is_asked_for_again_before_the_table(machine):
    machine.add_tool("ixsmi -q -x", status=1)
    machine.add_tool("ixsmi", table(LOADED))
    assert tool.devices(machine)[0].pci == "0000:01:00.0"
    assert machine.calls == ["ixsmi -q -x", "ixsmi -q -x", "ixsmi"]


@pytest.mark.parametrize("source", [library, tool])
def test_chips_that_report_one_uuid_are_told_apart_by_their_addresses(ixml, machine, source):
    chips = [chip(bus, uuid=LOADED["uuid"]) for bus in (1, 2)]
    ixml.set_chips(*chips)
    machine.add_tool("ixsmi -q -x", report(*chips))
    assert [device.uuid for device in source.devices(machine)] == [None, None]


def test_a_table_that_ends_before_its_processes_is_not_idleness(machine):
    machine.add_tool("ixsmi", table(LOADED).partition("Processes")[0].rpartition("\n")[0])
    assert "ends before" in why_busy(tool.devices(machine)[0])
