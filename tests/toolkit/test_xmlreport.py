"""Tests of `xml_report`."""

import pytest

from hwlease import DriverError
from hwlease.toolkit import xml_report


def read(stdout):
    return xml_report(stdout, "acme_log")


def test_a_report_parses_despite_warnings_spacing_and_unescaped_process_names():
    body = "<name> X1\r\n  Pro </name><process_name>a && b <\x07c></process_name>"
    report = read(f'warning: <x\n<!DOCTYPE acme_log SYSTEM "a.dtd">\n<acme_log>{body}</acme_log>\nbye')
    assert [element.text for element in report] == ["X1 Pro", "a b c"]


@pytest.mark.parametrize(
    ("stdout", "message"),
    [
        ("driver not loaded", "no <acme_log> report"),
        ("<acme_log><name>X", "cut off after '<acme_log><name>X"),
        ("<acme_log><name></acme_log>", "malformed"),
    ],
)
def test_a_bad_report_is_a_driver_error(stdout, message):
    with pytest.raises(DriverError, match=message):
        read(stdout)


def test_an_empty_process_name_does_not_swallow_the_next_process():
    processes = "".join(f"<p><process_name>{name}</process_name></p>" for name in ("", "python"))
    assert [each.text for each in xml_report(f"<log>{processes}</log>", "log").iter("process_name")] == [
        "",
        "python",
    ]
