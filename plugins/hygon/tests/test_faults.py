"""Tests of queries that fail."""

import pytest

from hwlease import DriverError
from hwlease.framework.devices import why_busy
from hwlease_hygon import library, tool
from lost_cards import start_measuring

from .conftest import INVENTORY

FAILURES = [
    {"status": 1},
    {"stdout": "ERROR: the query failed\n"},
    {"stderr": "Permission denied", "status": 1},
]


@pytest.mark.parametrize("answer", FAILURES)
def test_failed_address_queries_fail_the_reading_instead_of_leasing_by_index(hygon, machine, answer):
    hygon.install_tool("")
    machine.add_tool(f"hy-smi {INVENTORY}", **answer)
    with pytest.raises(DriverError, match="--showbus"):
        tool.devices(machine)


@pytest.mark.parametrize("answer", [*FAILURES, {"stdout": "PIDs for KFD processes:\nPID: 4"}])
def test_a_loaded_card_is_busy_if_the_tools_process_query_fails(hygon, machine, answer):
    hygon.cards[1].use = 100
    hygon.install_tool("", INVENTORY)
    machine.add_tool("hy-smi --showpids", **answer)
    assert [bool(why_busy(device)) for device in tool.devices(machine)] == [False, True, False, False]
    assert "processes cannot be listed" in machine.remarks[-1]


@pytest.mark.parametrize(
    ("answers", "busy"),
    [
        ({"processes": "!4"}, True),
        ({"processes": "7", "cards 7": "!3"}, True),
        ({"processes": "7", "cards 7": "!10"}, False),
        ({"processes": "!2"}, False),
    ],
)
def test_a_loaded_card_is_busy_if_the_librarys_process_query_fails(hygon, machine, answers, busy):
    hygon.cards[1].use = 100
    hygon.install_library()
    hygon.set_answers(answers)
    assert [bool(why_busy(device)) for device in library.devices(machine)] == [False, busy, False, False]


def test_a_lone_card_whose_readings_are_errors_is_unhealthy(hygon, machine):
    del hygon.cards[1:]
    hygon.install_library()
    hygon.set_answers({"busy 0": "!3", "power 0 0": "!3", "temp 0 0 0": "!3"})
    hygon.cards[0].use = hygon.cards[0].watts = hygon.cards[0].temp = "ERR!"
    hygon.install_tool("", INVENTORY)
    assert [source.devices(machine)[0].healthy for source in (library, tool)] == [False, False]


@pytest.mark.parametrize("source", ["library", "tool"])
def test_a_sensor_follows_its_card_when_an_earlier_card_drops_off_the_bus(hygon, machine, source):
    del hygon.cards[2:]
    getattr(hygon, f"install_{source}")()
    read = start_measuring(machine, "hygon")
    del hygon.cards[0]
    hygon.cards[0].index, hygon.cards[0].watts = 0, 300
    if source == "library":
        hygon.set_answers({"pci 0": hygon.cards[0].bus << 8, "power 0 0": 300 * 10**6})
        hygon.set_answers({"pci 1": "!1", "power 1 0": "!1"})
    else:
        hygon.install_tool()
    assert read() == {"hygon:1": 300}


def test_an_inventory_that_ends_between_two_sections_is_asked_for_in_parts(hygon, machine, smi):
    hygon.install_tool()
    whole = tool.devices(machine)
    machine.add_tool(f"hy-smi {INVENTORY}", smi.fields(hygon.cards, "--showbus").partition("==== End")[0])
    assert tool.devices(machine) == whole


def test_a_list_that_ends_between_two_processes_is_not_idleness(hygon, machine, smi):
    hygon.install_tool()
    machine.add_tool("hy-smi --showpids", smi.pids(hygon.cards).partition("==== End")[0])
    assert all("cut off" in device.pids_fault for device in tool.devices(machine))
