"""Readings as vendors' tools print them. Whatever is not a number, such as `N/A`, is None."""

from __future__ import annotations

import re

_READING = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*([A-Za-z%]{0,5})\s*")
_MOST_WATTS = 10_000
_MIB_PER_UNIT = {"b": 2.0**-20, "k": 2.0**-10, "m": 1, "g": 2**10, "t": 2**20}


def number(text: str | None) -> float | None:
    """The number in `41C`, `96.66 W` or `0 %`."""
    found = _READING.fullmatch(text or "")
    return float(found[1]) if found else None


def integer(text: str | None) -> int | None:
    """`number`, rounded."""
    value = number(text)
    return None if value is None else round(value)


def watts(reading: str | float | None) -> float | None:
    """A power reading, unless it is absurd. Several drivers succeed with 0 for what they do not know."""
    value = number(reading) if isinstance(reading, str) else reading
    return value if value is not None and 0 < value < _MOST_WATTS else None


def mib(size: str | int | None, unit: str = "MiB") -> int | None:
    """Whole MiB in `81920MiB` or `24 GB`; a bare number is in `unit`. Tools mean binary units by both."""
    found = _READING.fullmatch(str(size))
    factor = _MIB_PER_UNIT.get((found[2] or unit)[0].lower()) if found else None
    return round(float(found[1]) * factor) if found and factor else None
