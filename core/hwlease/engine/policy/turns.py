"""Where a new request joins the queue, so that users take turns.

A user's load is the number of devices that they hold and wait for. A new request goes ahead of the requests
at the back of the queue whose users have a higher load than its own user. A request's place never changes
afterwards, so all waiters agree on the order, and no two can end up waiting for each other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

MOST_PASSES = 8
"""Once this many later requests have gone ahead of a user's first waiting request, no more may pass it."""
_ROOM_AT_THE_FRONT = 10**9


class Turn(NamedTuple):
    """A waiting request, as far as it matters for taking turns."""

    place: int
    """The queue is served from the lowest place up."""
    user: int
    devices: float
    """How many devices it asks for. A share counts as its fraction of one."""
    gives_way: bool


def places_ahead(user: int, devices: float, queue: Sequence[Turn], held: Mapping[int, float]) -> range | None:
    """Return the places from which a new request may take any one, or None if it goes to the back.

    Args:
        user: The user who makes the request.
        devices: How many devices it asks for.
        queue: The waiting requests in their order.
        held: How many devices each user holds.
    """
    loads = defaultdict(float, held)
    loads_before = []
    for turn in queue:
        loads_before.append(loads[turn.user])
        loads[turn.user] += turn.devices
    places = None
    for position in reversed(range(len(queue))):
        turn, load = queue[position], loads_before[position]
        # The waiter's user must have the higher load, both before and after the waiting request and the new
        # request are added to their users' loads. So nobody passes a user who has no other lease or request,
        # and a request for eight devices does not pass a user whose load is two.
        is_surplus = load > loads[user] and load + turn.devices > loads[user] + devices
        # Stop at the first waiter that may not be passed. A nested request has `devices` 0, as it takes
        # nothing from the host, so the search continues past it.
        if turn.user == user or not turn.gives_way or not (is_surplus or not turn.devices):
            break
        lowest = queue[position - 1].place + 1 if position else max(0, turn.place - _ROOM_AT_THE_FRONT)
        if is_surplus:
            places = range(lowest, turn.place) or places
    return places
