"""Parsing numbers as vendors' tools print them. Text that is not a number, such as `N/A`, gives None."""

from __future__ import annotations

import re

_NUMBER = r"\d+(?:\.\d+)?"
_READING = re.compile(rf"\s*(-?{_NUMBER})\s*°?([A-Za-z%]{{0,5}})\s*")
# No device draws this many watts. A larger reading is a driver's marker for "unknown", such as 2**32 - 1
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


def number_before(unit: str, cell: str) -> float | None:
    """Return the first number that has this unit, such as `%`, `C` or `W`, in a cell with several readings.

    Watts after a slash are the power limit, so `38W / 350W` gives 38 and `N/A / 350W` gives None.
    """
    not_a_limit = "(?<!/)(?<!/ )" if unit == "W" else ""
    # Do not match inside a word, or the PCI address 0000:9C:00.0 would read as 9 °C.
    found = re.search(rf"(?<![\w.:-]){not_a_limit}(-?{_NUMBER}) ?°?{re.escape(unit)}(?!\w)", cell)
    return float(found[1]) if found else None


def percent(cell: str) -> int | None:
    """Return the first percentage in a cell with several readings, rounded, or None if there is none."""
    value = number_before("%", cell)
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


def used_and_total_mib(cell: str) -> tuple[int | None, int | None]:
    """Return the two sizes in a cell such as `858/65536 MiB`, `1 GB / 24 GB` or `4MiB(16384MiB)`."""
    # Either size may be missing, as in `N/A / 32768MiB`.
    size = rf"(?:(?<![\w.-])({_NUMBER}) ?([KMGT]i?B)?)?"
    for used, used_unit, total, total_unit in re.findall(rf"{size} ?[/(] ?{size}", cell):
        if unit := total_unit or used_unit:
            return mib(used, used_unit or unit), mib(total, unit)
    return None, None
