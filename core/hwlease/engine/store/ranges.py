"""Sets of units, as half-open ranges."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Ranges = Sequence[tuple[int, int]]

WHOLE_DEVICE = 1 << 23
"""The units of one resource: a byte for each MiB of a device, or for each CPU."""
WHOLE_RANGE: Ranges = ((0, WHOLE_DEVICE),)


def size(ranges: Iterable[tuple[int, int]]) -> int:
    return sum(end - start for start, end in ranges)


def first(ranges: Ranges, units: int) -> Ranges | None:
    """The lowest `units` of them, if there are that many."""
    taken = []
    for start, end in sorted(ranges):
        taken.append((start, min(end, start + units)))
        units -= end - start
        if units <= 0:
            return tuple(taken)
    return None
