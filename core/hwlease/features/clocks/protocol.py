"""The messages that ranks exchange at a `GlobalClock` call, and the decision that each rank draws from them.

A transport has one operation: the bitwise OR of a few integers across all ranks. To check that the ranks have
the same value, each sends the value and its complement. If two ranks differ in a bit, that bit is set both in
the OR of the values and in the OR of the complements. The result then differs from what any rank sent, so all
ranks notice the difference at the same call.
"""

from __future__ import annotations

import struct

from hwlease.errors import Error

Integers = tuple[int, ...]

# From its highest bits down, a message holds the clock's id, the id's complement, and two flags. With 30 bits
# for the id, it fits a signed 64-bit integer.
_DUE, _SKIP = 1, 2
_FLAG_BITS = 2
_ID_BITS = 30
_ID_MASK = (1 << _ID_BITS) - 1


def messages(clock_id: int) -> tuple[tuple[Integers, ...], ...]:
    """Return the four messages that a clock can send at a call, indexed as `[skip][due]`.

    Each is a single integer, because Gloo's ring algorithm needs more network messages for more integers.
    """
    id_and_complement = ((clock_id & _ID_MASK) << _ID_BITS) | (~clock_id & _ID_MASK)
    header = id_and_complement << _FLAG_BITS
    return tuple(tuple((header | skip | due,) for due in (0, _DUE)) for skip in (0, _SKIP))


def decide(message: Integers, combined: Integers, clock: object) -> bool:
    """Return whether the period is over on any rank and no rank skips.

    `message` is what this rank sent, and `combined` is the OR of all ranks' messages. Raise `Error` if the
    ranks are calling different clocks.
    """
    header = message[0] >> _FLAG_BITS
    if combined[0] >> _FLAG_BITS != header:
        raise Error(
            "the ranks called their GlobalClocks in a different order: this rank called clock "
            f"{header >> _ID_BITS} (counted as they were created), {clock!r}, while another "
            "called a different one. Create and call the same clocks in the same order on every rank"
        )
    return combined[0] & (_DUE | _SKIP) == _DUE


def encode_settings(every: float, first: bool) -> Integers:
    """Return a clock's settings as integers for `check_settings`. All negative periods count as the same."""
    (period,) = struct.unpack("q", struct.pack("d", -1.0 if every < 0 else every))
    return period, ~period, 2 if first else 1


def check_settings(own: Integers, combined: Integers, clock: object) -> None:
    """Raise `Error` unless the OR of all ranks' settings equals this rank's own."""
    if combined != own:
        what = "periods" if combined[:2] != own[:2] else "values of `first`"
        raise Error(
            f"the ranks gave one clock different {what}: this rank has {clock!r}. Give every rank the same "
            "arguments, and create the clocks in the same order"
        )
