"""Tests of `first_source` and `Sources`: which source answers, and what is raised and logged."""

import logging
from types import SimpleNamespace

import pytest

from hwlease import DriverError
from hwlease.host import ToolTimeout
from hwlease.toolkit import Missing, Sources, first_source


def source_that_gives(answer):
    def read(host):
        if isinstance(answer, Exception):
            raise answer
        return answer

    return read


def ask_in_turn(host, *answers):
    return first_source(host, *map(source_that_gives, answers))


def test_later_sources_are_not_asked(machine):
    assert ask_in_turn(machine, [1], AssertionError("asked")) == [1]


def test_an_empty_or_broken_source_is_passed_over_with_a_note(machine):
    assert ask_in_turn(machine, [], DriverError("no library"), [2]) == [2]
    assert machine.remarks == ["no library"]


def test_an_empty_answer_is_returned_only_if_no_source_is_broken(machine):
    assert ask_in_turn(machine, [], Missing("no tool")) == []
    with pytest.raises(DriverError, match="card lost"):
        ask_in_turn(machine, [], DriverError("card lost"))


def test_a_broken_sources_message_and_fix_come_first(machine):
    with pytest.raises(DriverError, match=r"^mismatch; no library$") as raised:
        ask_in_turn(machine, Missing("no library", "install it"), DriverError("mismatch", "reboot"))
    assert raised.value.fix == "reboot"


def test_sources_that_are_all_missing_are_one_missing_source(machine):
    with pytest.raises(Missing, match=r"^no tool$"):
        ask_in_turn(machine, Missing("no tool"), Missing("no tool"))


def test_no_source_is_tried_after_a_timeout(machine):
    with pytest.raises(ToolTimeout):
        ask_in_turn(machine, ToolTimeout("no answer"), [1])


def test_each_method_falls_back_separately(machine):
    library = SimpleNamespace(devices=source_that_gives(["card"]), links=lambda host, devices: [])
    tool = SimpleNamespace(
        devices=source_that_gives(["row"]), links=lambda host, devices: [f"link of {devices[0]}"]
    )
    sources = Sources(library, tool)
    assert sources.links(machine, sources.devices(machine)) == ["link of card"]


def broken_library(host, devices):
    raise DriverError("libacme is too old")


def empty_sysfs(host, devices):
    return []


def working_tool(host, devices):
    return ["link"]


def test_the_log_names_each_source_that_was_asked_and_what_came_of_it(machine, caplog):
    caplog.set_level(logging.DEBUG, "hwlease.toolkit.sources")
    readers = (broken_library, empty_sysfs, working_tool, broken_library)
    assert Sources(*(SimpleNamespace(links=read) for read in readers)).links(machine, []) == ["link"]
    assert caplog.messages == [
        f"source {__name__}.broken_library is passed over: libacme is too old",
        f"source {__name__}.empty_sysfs is passed over: its answer is empty",
        f"source {__name__}.working_tool answered",
    ]


class HangingTool:
    def __call__(self, host):
        raise ToolTimeout("no answer")


def test_the_log_names_a_callable_object_that_times_out_by_its_class(machine, caplog):
    caplog.set_level(logging.DEBUG, "hwlease.toolkit.sources")
    with pytest.raises(ToolTimeout):
        first_source(machine, HangingTool())
    assert caplog.messages == [
        f"source {__name__}.HangingTool timed out, so no other source is tried: no answer"
    ]
