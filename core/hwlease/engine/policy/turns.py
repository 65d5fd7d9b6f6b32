"""Where a new request joins the queue, so that users take turns.

A user's load is the number of devices that they hold and wait for. A new request goes ahead of the requests
at the back of the queue whose users have a higher load than its own. Its place is then fixed, so every waiter
sorts the queue alike and none can defer to another in a circle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

MOST_PASSES = 8
"""Once this many requests have gone ahead of a user's first request, it stops giving way."""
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
        # The load must be higher both without the two requests and with them. So nobody passes the request
        # of a user who has nothing else, and a request for eight devices does not pass a user who has two.
        is_surplus = load > loads[user] and load + turn.devices > loads[user] + devices
        # A request that draws on its own parent lease takes nothing from the host, so it shields nobody.
        if turn.user == user or not turn.gives_way or not (is_surplus or not turn.devices):
            break
        lowest = queue[position - 1].place + 1 if position else max(0, turn.place - _ROOM_AT_THE_FRONT)
        if is_surplus:
            places = range(lowest, turn.place) or places
    return places
