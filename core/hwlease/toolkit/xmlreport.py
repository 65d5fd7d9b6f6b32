"""Parsing the XML report of `nvidia-smi -q -x`, and of the tools that imitate it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from hwlease.errors import DriverError

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


def xml_report(text: str, root: str) -> Element:
    """Parse the XML report in a tool's output, ignoring any warnings before or after it.

    Args:
        text: The tool's output.
        root: The name of the report's outermost element.

    Returns:
        That element. In its text and its descendants', runs of white space are reduced to one space.

    Raises:
        DriverError: The report is missing, cut off or malformed.
    """
    from xml.etree import ElementTree

    start, end = text.find(f"<{root}"), text.rfind(f"</{root}>")
    if start < 0:
        raise DriverError(f"gives no <{root}> report")
    if end < start:
        raise DriverError(f"is cut off after {' '.join(text[-80:].split())!r}")
    # A tool may print a process's name unescaped. Blank out `<`, `>` and `&` in names, or a job called `a<b`
    # would make the whole report malformed.
    body = re.sub(r"(?s)<process_name>(.*?)</process_name>", _without_markup, text[start:end])
    try:
        report = ElementTree.fromstring(f"{body}</{root}>")
    except ElementTree.ParseError as error:
        raise DriverError(f"gives a malformed report ({error})") from None
    for element in report.iter():
        element.text = " ".join((element.text or "").split())
    return report


def _without_markup(name: re.Match[str]) -> str:
    text = re.sub(r"[<>&\x00-\x1f\ufffe\uffff]", " ", name[1])
    return f"<process_name>{text}</process_name>"
