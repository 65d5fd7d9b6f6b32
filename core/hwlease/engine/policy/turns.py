"""Where a new request joins the queue, so that users take turns.

A user's load is the number of devices that they hold and wait for. A new request goes ahead of the requests
at the back of the queue whose users have a higher load than its own user. A request's place never changes
afterwards, so all waiters agree on the order, and no two waiters can end up waiting for each other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

MOST_PASSES = 8
"""Once this many later requests have gone ahead of a user's first waiting request, no more may pass it."""
_ROOM_AT_THE_FRONT = 10**9


class Turn(NamedTuple):
    """What the rule needs to know about one waiting request."""

    place: int
    """The queue is served from the lowest place up."""
    user: int
    devices: float
    """How many devices the request asks for. A share of a quarter of a device counts as 0.25."""
    gives_way: bool


def places_ahead(user: int, devices: float, queue: Sequence[Turn], held: Mapping[int, float]) -> range | None:
    """Return the range of places at which a new request may join, or None if it goes to the back.

    Args:
        user: The user who makes the request.
        devices: How many devices the request asks for.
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
        # Compare the two users' loads twice: without the two requests, and with them. The first test protects
        # a user's only request. The second keeps a request for 8 devices behind a user who has 1 and wants 1.
        is_surplus = load > loads[user] and load + turn.devices > loads[user] + devices
        # Stop at the first waiter that may not be passed. A nested request has `devices` 0, as it takes
        # nothing from the host, so the search continues past it.
        if turn.user == user or not turn.gives_way or not (is_surplus or not turn.devices):
            break
        lowest = queue[position - 1].place + 1 if position else max(0, turn.place - _ROOM_AT_THE_FRONT)
        if is_surplus:
            places = range(lowest, turn.place) or places
    return places
