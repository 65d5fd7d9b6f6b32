"""Parsing numbers as vendors' tools print them. Text that is not a number, such as `N/A`, gives None."""

from __future__ import annotations

import re

_READING = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*([A-Za-z%]{0,5})\s*")
# No device draws this much. A larger reading is a driver's marker for "unknown", such as 2**32 - 1
# milliwatts.
_MOST_WATTS = 10_000
_MIB_PER_UNIT = {"b": 2.0**-20, "k": 2.0**-10, "m": 1, "g": 2**10, "t": 2**20}


def number(text: str | None) -> float | None:
    """Return the number in a reading such as `41C`, `96.66 W` or `0 %`, or None if there is none."""
    found = _READING.fullmatch(text or "")
    return float(found[1]) if found else None


def integer(text: str | None) -> int | None:
    """Return the number in a reading, rounded to an integer, or None if there is none."""
    value = number(text)
    return None if value is None else round(value)


def watts(reading: str | float | None) -> float | None:
    """Return a power reading in watts, or None unless it is above 0 and below 10,000.

    Several drivers report success and 0 W for a device whose power they cannot measure.
    """
    value = number(reading) if isinstance(reading, str) else reading
    return value if value is not None and 0 < value < _MOST_WATTS else None


def mib(size: str | int | None, unit: str = "MiB") -> int | None:
    """Return a size such as `81920MiB` or `24 GB` in whole MiB, or None if it is not a size.

    Args:
        size: The size. Vendors' tools mean binary units even by `GB`, so `24 GB` is 24,576 MiB.
        unit: The unit of a size that is a bare number.
    """
    found = _READING.fullmatch(str(size))
    factor = _MIB_PER_UNIT.get((found[2] or unit)[0].lower()) if found else None
    return round(float(found[1]) * factor) if found and factor else None
