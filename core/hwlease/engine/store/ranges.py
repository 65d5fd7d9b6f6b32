"""Sets of a resource's units, as half-open ranges. A unit is one MiB of a device, or one CPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Ranges = Sequence[tuple[int, int]]

WHOLE_DEVICE = 1 << 23
"""The length of each device's lock range. An exclusive lease claims all of it, and a share one byte a MiB."""
WHOLE_RANGE: Ranges = ((0, WHOLE_DEVICE),)
UNSIZED_UNITS = 1_000_000
"""A device of unknown memory size counts as this many units, so a share of 25% claims 250,000."""


def size(ranges: Iterable[tuple[int, int]]) -> int:
    """Return the number of units in the ranges."""
    return sum(end - start for start, end in ranges)


def without(ranges: Ranges, others: Ranges) -> Ranges:
    """Return the units of the ranges that are not in `others`."""
    for low, high in others:
        pieces = (each for start, end in ranges for each in ((start, min(end, low)), (max(start, high), end)))
        ranges = [(start, end) for start, end in pieces if start < end]
    return ranges


def first(ranges: Ranges, units: int) -> Ranges | None:
    """Return the lowest `units` units of the ranges, or None if they hold fewer."""
    taken = []
    for start, end in sorted(ranges):
        taken.append((start, min(end, start + units)))
        units -= end - start
        if units <= 0:
            return tuple(taken)
    return None
