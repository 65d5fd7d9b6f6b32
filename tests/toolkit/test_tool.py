"""Tests of `Tool`, which runs a vendor's command-line tool."""

import pytest

from hwlease import DriverError
from hwlease.toolkit import Missing, Tool


def acme(host):
    return Tool(host, ("acme-smi", "old-smi"), ["/opt/acme"], env={"ACME_MASK": None}, fix="reload acme")


def parse_words(text):
    if not text.endswith("\n") and text:
        raise DriverError("is cut off")
    return text.split()


def test_the_first_name_that_is_installed_is_used(machine):
    with pytest.raises(Missing, match="acme-smi is not installed"):
        acme(machine)
    machine.add_tool("old-smi -L", "old\n")
    assert acme(machine).ask(parse_words, "-L") == ["old"]
    machine.add_tool("acme-smi -L", "new\n", folder="/opt/acme")
    assert acme(machine).ask(parse_words, "-L") == ["new"]


@pytest.mark.parametrize(
    ("answer", "refusal"),
    [
        ({"stdout": "a b\n", "status": 3}, "`acme-smi -L` exited with 3: a b"),
        ({"stderr": "no driver"}, "`acme-smi -L` lists nothing: no driver"),
        ({"stdout": "a b"}, "`acme-smi -L` is cut off: a b"),
    ],
)
def test_the_error_for_a_call_without_an_answer_quotes_the_tool(machine, answer, refusal):
    machine.add_tool("acme-smi -L", **answer)
    tool = acme(machine)
    assert tool.ask(parse_words, "-L") is None
    assert tool.ask(parse_words, "--unknown") is None
    assert (str(tool.failure()), tool.failure().fix) == (refusal, "reload acme")


def test_a_hang_is_an_error(machine):
    machine.add_tool("acme-smi *", delay_s=1)
    with pytest.raises(DriverError, match="gave no answer"):
        acme(machine).ask(parse_words, timeout=0.05)


def test_inherited_masks_do_not_reach_the_tool(machine):
    machine.environ["ACME_MASK"] = "1"
    script = machine.add_file("/opt/acme/acme-smi", '#!/bin/sh\necho "${ACME_MASK-unset}"\n')
    script.chmod(0o755)
    assert acme(machine).ask(parse_words) == ["unset"]


def test_colours_reach_neither_parsers_nor_messages(machine):
    machine.add_tool("acme-smi", "\x1b[32mOK\x1b[0m\n", stderr="\x1b[1;31mhot\x1b[m")
    tool = acme(machine)
    assert (tool.ask(parse_words), tool.said) == (["OK"], "hot\nOK\n")


@pytest.mark.parametrize(
    ("answer", "failed"),
    [
        ({"status": 1}, True),
        ({}, True),
        ({"stdout": "a b"}, True),
        ({"stdout": "Error: failed to initialize.\n", "status": 2}, True),
        ({"status": 2}, False),
        ({"stderr": "usage: acme-smi [-h]\n", "status": 1}, False),
        ({"stdout": "Unknown option -L"}, False),
    ],
)
def test_a_failed_call_is_told_from_one_that_the_release_lacks(machine, answer, failed):
    machine.add_tool("acme-smi -L", **answer)
    assert acme(machine).ask_twice(parse_words, "-L") is None
    assert len(machine.calls) == 1 + failed
    if failed:
        with pytest.raises(DriverError, match="acme-smi -L"):
            acme(machine).require(parse_words, "-L")
    else:
        assert acme(machine).require(parse_words, "-L") is None


def test_a_call_that_fails_once_still_answers_when_asked_twice(machine):
    script = '#!/bin/sh\n[ -e "$0.ran" ] && echo ok && exit\n: > "$0.ran"; exit 1\n'
    machine.add_file("/opt/acme/acme-smi", script).chmod(0o755)
    tool = acme(machine)
    assert (tool.ask_twice(parse_words), tool.fault) == (["ok"], None)


@pytest.mark.parametrize(("stdout", "failed"), [("Error: no driver\n", True), ("No processes\n", False)])
def test_an_error_in_place_of_a_list_is_a_fault_even_with_status_0(machine, stdout, failed):
    machine.add_tool("acme-smi", stdout)
    tool = acme(machine)
    assert tool.ask(lambda text: []) is None
    assert bool(tool.fault) is failed
