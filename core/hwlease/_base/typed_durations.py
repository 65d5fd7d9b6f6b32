"""Durations other than a number with a one-letter unit, such as `2 hours`, `1h30m` or Slurm's `1-12`."""

from __future__ import annotations

import math
import re

from pytimeparse.timeparse import timeparse

from hwlease._base.typed_text import cleaned_quantity
from hwlease.errors import UsageError

_LONGEST_TEXT = 100
_NO_LIMIT = ("inf", "infinite", "infinity", "unlimited", "forever", "never", "none")
# pytimeparse does not accept bare numbers, milliseconds or years.
_SECONDS_PER_UNIT = {"": 1, "ms": 0.001, **dict.fromkeys(("y", "yr", "year", "years"), 365 * 86400)}


def seconds_in(typed: str, longest_s: float) -> float | None:
    """Return the seconds in a duration, or None if the text is not one.

    Raises:
        UsageError: The text has several meanings. The message suggests a spelling for each meaning that is at
            most `longest_s` long.
    """
    if len(text := cleaned_quantity(typed)) > _LONGEST_TEXT:
        return None
    if text.lower() in _NO_LIMIT:
        raise UsageError(f"{typed!r} is not a duration; leave it out to have no limit")
    if not (meanings := _likely_meanings(text)):
        return _unambiguous_seconds(text.lower())
    seconds = {form: _unambiguous_seconds(form) or 0 for form in meanings}
    offered = [f"`{form}` for {meanings[form]}" for form in meanings if 0 < seconds[form] <= longest_s]
    if not offered:
        # Either every meaning is 0, as in `0:00`, or every meaning is too long, which the caller refuses. The
        # ambiguity does not matter in either case.
        return min(seconds.values())
    raise UsageError(f"{typed!r} is ambiguous as a duration; write {', or '.join(offered)}")


def _likely_meanings(text: str) -> dict[str, str]:
    """For an ambiguous duration, map each unambiguous spelling to its meaning. Otherwise return {}."""
    if found := re.fullmatch(r"(\d+) ?: ?(\d+)", text):
        first, second = map(int, found.groups())
        return {f"{first}h{second}m": "hours and minutes", f"{first}m{second}s": "minutes and seconds"}
    if found := re.fullmatch(r"(\d+) ?[hH] ?(\d+)", text):
        return {f"{found[1]}h{found[2]}m": "minutes", f"{found[1]}h{found[2]}s": "seconds"}
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(M|(?i:mo|months?))", text):
        months = {f"{math.ceil(float(found[1]) * 30)}d": "months of 30 days"}
        return {f"{found[1]}m": "minutes", **months} if found[2] == "M" else months
    return {}


def _unambiguous_seconds(text: str) -> float | None:
    if found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]*)", text):
        # Ask pytimeparse only for the unit's length, because it would round `0.01 min` down to 0 seconds.
        unit_s = _SECONDS_PER_UNIT.get(found[2]) or timeparse(f"1{found[2]}")
        return unit_s and float(found[1]) * unit_s
    # Slurm writes days-hours, days-hours:minutes, days-hours:minutes:seconds and hours:minutes:seconds.
    found = re.fullmatch(r"(\d+)-([01]?\d|2[0-3])(?::(\d+))?(?::(\d+))?", text)
    if found := found or re.fullmatch(r"()(\d+):(\d+):(\d+)", text):
        parts = zip(found.groups(), (86400, 3600, 60, 1), strict=True)
        return sum(int(number or 0) * unit for number, unit in parts)
    # pytimeparse would guess that a single colon is between minutes and seconds.
    return None if text.count(":") == 1 else timeparse(text.replace(" and ", " "))
