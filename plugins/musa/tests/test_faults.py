"""Tests of queries that fail."""

import pytest

from hwlease.framework.devices import why_busy
from hwlease_musa import library, tool
from lost_cards import start_measuring

from .servers import IDLE, Gpu, install_tool, report, table


@pytest.mark.parametrize("source", [library, tool])
@pytest.mark.parametrize("status", [0, 2])
def test_a_loaded_card_is_busy_if_the_table_of_processes_fails(machine, mtml, source, status):
    gpus = [Gpu(0, load=100, used=900), Gpu(1, load=0, used=560)]
    mtml(gpus)
    install_tool(machine, gpus)
    machine.add_tool("mthreads-gmi", "Error: failed to initialize mtml.\n", status=status)
    assert [bool(why_busy(device)) for device in source.devices(machine)] == [True, False]
    assert "processes cannot be listed" in machine.remarks[-1]


def test_without_the_tool_there_is_no_process_list_to_fail(machine, mtml):
    mtml(IDLE)
    assert [why_busy(device) for device in library.devices(machine)] == [None] * 3


def test_a_failed_report_is_asked_for_again(machine):
    install_tool(machine, IDLE)
    machine.add_tool("mthreads-gmi -q --json", status=1)
    assert [device.pci for device in tool.devices(machine)] == [gpu.bus[4:].lower() for gpu in IDLE]
    assert machine.calls.count("mthreads-gmi -q --json") == 2


@pytest.mark.parametrize(("status", "healthy"), [(2, False), (4, None)])
def test_a_lone_card_is_unhealthy_if_the_library_gives_errors_for_readings(machine, mtml, status, healthy):
    mtml(IDLE[:1], {f"{call}:0:0": (status, 0) for call in ("load", "temperature", "power")})
    assert library.devices(machine)[0].healthy is healthy


@pytest.mark.parametrize(("call", "render"), [("mthreads-gmi", table), ("mthreads-gmi -q --json", report)])
def test_a_lone_card_is_unhealthy_if_the_tool_gives_errors_for_readings(machine, call, render):
    machine.add_tool(call, render([Gpu(0, load="ERR!", temperature="ERR!", power="ERR!")]))
    assert tool.devices(machine)[0].healthy is False


def test_a_program_that_only_renders_makes_its_card_busy(machine):
    install_tool(machine, [Gpu(0, used=400, processes=((900, "Xorg", 90), (77, "blender", 300)))])
    assert why_busy(tool.devices(machine)[0]) == "in use by pid 77"


@pytest.mark.parametrize("source", [library, tool])
def test_cards_that_report_one_uuid_are_told_apart_by_their_addresses(machine, mtml, monkeypatch, source):
    monkeypatch.setattr(Gpu, "uuid", IDLE[0].uuid)
    mtml(IDLE)
    install_tool(machine, IDLE)
    assert [(device.uuid, device.healthy) for device in source.devices(machine)] == [(None, None)] * 3


@pytest.mark.parametrize("source", ["library", "tool"])
def test_a_sensor_follows_its_card_when_an_earlier_card_drops_off_the_bus(machine, mtml, monkeypatch, source):
    install = mtml if source == "library" else lambda gpus: install_tool(machine, gpus)
    install([Gpu(0, power=50), Gpu(1, power=300)])
    read = start_measuring(machine, "musa")
    monkeypatch.setattr(Gpu, "bus", Gpu(1).bus)
    install([Gpu(0, power=310)])
    assert read() == {"musa:1": 310}


@pytest.mark.parametrize("source", [library, tool])
def test_a_table_that_ends_before_its_processes_is_not_idleness(machine, mtml, source):
    gpus = [Gpu(0, load=100, used=900)]
    mtml(gpus)
    machine.add_tool("mthreads-gmi", table(gpus).partition("Processes:")[0])
    assert "ends before" in why_busy(source.devices(machine)[0])
