"""The decision, as pure functions over one operation: the bitwise OR of a few integers across ranks.

A value that the ranks must share is sent along with its complement. Where two ranks differ in a bit, the OR
has that bit set in both, so it matches no rank's own pair and all of them see the difference at once.
"""

from __future__ import annotations

import struct

from hwlease.errors import Error

Integers = tuple[int, ...]

_DUE, _SKIP = 1, 2
_NUMBER_BITS = 30
_NUMBER_MASK = (1 << _NUMBER_BITS) - 1


def ballots(number: int) -> tuple[tuple[Integers, ...], ...]:
    """All that a clock can send at a call, as `ballots[skip][due]`.

    Each is a single integer, since Gloo's ring sends further messages for each further one.
    """
    name = ((number & _NUMBER_MASK) << _NUMBER_BITS | ~number & _NUMBER_MASK) << 2
    return tuple(tuple((name | skip | due,) for due in (0, _DUE)) for skip in (0, _SKIP))


def decide(ballot: Integers, combined: Integers, clock: object) -> bool:
    """True when the period is over on any rank, and no rank skips."""
    if (ballot[0] ^ combined[0]) >> 2:
        raise Error(
            "the ranks called their GlobalClocks in a different order: this rank called clock "
            f"{ballot[0] >> 2 >> _NUMBER_BITS} (counted as they were created), {clock!r}, while another "
            "called a different one. Create and call the same clocks in the same order on every rank"
        )
    return combined[0] & (_DUE | _SKIP) == _DUE


def terms(every: float, first: bool) -> Integers:
    """What a clock sends once, for `check_terms`."""
    (period,) = struct.unpack("q", struct.pack("d", -1.0 if every < 0 else every))
    return period, ~period, 2 if first else 1


def check_terms(own: Integers, combined: Integers, clock: object) -> None:
    if combined != own:
        what = "periods" if combined[:2] != own[:2] else "values of `first`"
        raise Error(
            f"the ranks gave one clock different {what}: this rank has {clock!r}. Give every rank the same "
            "arguments, and create the clocks in the same order"
        )
