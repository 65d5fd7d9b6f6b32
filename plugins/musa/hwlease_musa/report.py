"""Parses the report of `mthreads-gmi -q --json`, which has the UUIDs and power but no processes.

The format is known only from an excerpt for an MTT S5000 card, and from the parser in SwanHubX/SwanLab.
"""

from __future__ import annotations

import json
import re
from typing import Any

from hwlease import Device, DriverError, toolkit
from hwlease_musa import cards


def parse_report(text: str) -> list[Device]:
    """Return the cards in the output of `-q --json`, or [] if it holds no report.

    Warnings before and after the JSON are ignored. Raise `DriverError` if the JSON is cut off or malformed.
    """
    if not (start := re.search(r'\{\s*("|$)', text)):
        return []
    try:
        report = json.JSONDecoder(strict=False).raw_decode(text, start.start())[0]
    except (ValueError, RecursionError) as error:
        raise DriverError(f"gives a report that is cut off or malformed ({error})") from None
    entries, version = report.get("GPU"), _value(report, "Driver Version")
    return [_reported_card(entry, version) for entry in entries] if isinstance(entries, list) else []


def _reported_card(entry: Any, driver_version: str | None) -> Device:
    index = _value(entry, "Index") or ""
    if not index.isdecimal():
        raise DriverError(f"gives a report on a card with no index, {entry!r:.120}")
    uuid = _value(entry, "GPU UUID") or ""
    load, power = _value(entry, "Utilization", "Gpu"), _value(entry, "Power Readings", "Power Draw")
    temperature = _value(entry, "Temperature", "GPU Current Temp")
    return cards.make_device(
        int(index),
        _value(entry, "Product Name"),
        errors=toolkit.errors_in(f"{load} {power} {temperature}"),
        labels=toolkit.labels(driver_version=driver_version),
        uuid=uuid if re.fullmatch(r"[\w-]{8,}", uuid) else None,
        pci=toolkit.pci_address(_value(entry, "PCI", "Bus ID") or _value(entry, "PCI/Bus ID")),
        memory_total_mib=toolkit.mib(_value(entry, "FB Memory Usage", "Total")),
        memory_used_mib=toolkit.mib(_value(entry, "FB Memory Usage", "Used")),
        utilization=toolkit.integer(load),
        power_w=toolkit.watts(power),
        temperature_c=toolkit.number(temperature),
    )


def _value(entry: Any, *path: str) -> str | None:
    """Return the text at a path of keys in the JSON report, or None if it is absent.

    Extra spaces in a key are ignored, because the tool writes `"Power Draw "` with a trailing space.
    """
    for key in path:
        items = entry.items() if isinstance(entry, dict) else ()
        entry = next((value for name, value in items if name.split() == key.split()), None)
    return " ".join(str(entry).split()) if isinstance(entry, str | int | float) else None
