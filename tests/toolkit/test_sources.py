from types import SimpleNamespace

import pytest

from hwlease import DriverError
from hwlease.host import ToolTimeout
from hwlease.toolkit import Missing, Sources, first_source


def giving(answer):
    def read(host):
        if isinstance(answer, Exception):
            raise answer
        return answer

    return read


def first(host, *answers):
    return first_source(host, *map(giving, answers))


def test_later_sources_are_not_asked(machine):
    assert first(machine, [1], AssertionError("asked")) == [1]


def test_an_empty_or_broken_source_is_passed_over_with_a_note(machine):
    assert first(machine, [], DriverError("no library"), [2]) == [2]
    assert machine.remarks == ["no library"]


def test_nothing_is_an_answer_only_if_no_source_is_broken(machine):
    assert first(machine, [], Missing("no tool")) == []
    with pytest.raises(DriverError, match="card lost"):
        first(machine, [], DriverError("card lost"))


def test_the_broken_sources_words_and_fix_come_first(machine):
    with pytest.raises(DriverError, match=r"^mismatch; no library$") as raised:
        first(machine, Missing("no library", "install it"), DriverError("mismatch", "reboot"))
    assert raised.value.fix == "reboot"


def test_sources_that_are_all_missing_are_one_missing_source(machine):
    with pytest.raises(Missing, match=r"^no tool$"):
        first(machine, Missing("no tool"), Missing("no tool"))


def test_a_hang_ends_the_attempt(machine):
    with pytest.raises(ToolTimeout):
        first(machine, ToolTimeout("no answer"), [1])


def test_each_question_finds_its_own_source(machine):
    library = SimpleNamespace(devices=giving(["card"]), links=lambda host, devices: [])
    tool = SimpleNamespace(devices=giving(["row"]), links=lambda host, devices: [f"link of {devices[0]}"])
    sources = Sources(library, tool)
    assert sources.links(machine, sources.devices(machine)) == ["link of card"]
