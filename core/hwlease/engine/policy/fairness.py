"""What a request may take without wronging those that came before it. Pure.

Each earlier waiter sets something aside. Of a kind of resource that it could have now, it keeps just enough;
of a kind that it lacks, it keeps everything that it could use, so that small requests cannot starve it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hwlease.engine.placement.choice import Room
from hwlease.engine.store.format1 import Waiter
from hwlease.engine.store.model import HOST, Grant, Seat, Want
from hwlease.engine.store.ranges import SPAN


class Verdict(NamedTuple):
    room: Room
    """What is left for the later request."""
    behind: Waiter | None
    """The waiter because of which that no longer suffices."""


def leave_room(
    want: Want,
    room: Room,
    lasting: Mapping[str, int],
    earlier: Iterable[Iterable[Waiter]],
    surviving_blockers: Callable[[Waiter], Sequence[Grant]],
) -> Verdict:
    """`earlier` holds the waiters that are not stopped, in runs of those who ask the same, oldest first.

    `lasting` is the part of `room.outside` that they cannot expect to go away.
    They are read lazily: in a run, nobody behind the first one that is blocked can matter.
    """
    for run in earlier:
        for waiter in run:
            theirs = _as_rival(waiter.want, want)
            if theirs is None or waiter.hopeless or is_hopeless(theirs, lasting):
                break
            if want.may_backfill and _blocked_by(surviving_blockers(waiter), waiter.want, lasting):
                continue
            blocked = not room.suffices(theirs)
            room = _set_aside(theirs, want, room)
            if not room.suffices(want):
                return Verdict(room, waiter)
            if blocked:
                break
    return Verdict(room, None)


def is_hopeless(want: Want, outside: Mapping[str, int]) -> bool:
    """Whether outside processes would keep it waiting even if every lease ended."""
    return bool(outside) and not Room(lambda _: 0, frozenset(), outside).has_devices(want)


def _as_rival(theirs: Want, mine: Want) -> Want | None:
    """The part of a want that is drawn from the same scopes as mine, if we have a candidate in common."""
    scopes = mine.device_scope, mine.cpu_scope
    if scopes != (HOST, HOST) and scopes != (theirs.device_scope, theirs.cpu_scope):
        return None  # it may be waiting for the very lease that I run in
    if theirs.device_scope != mine.device_scope:
        theirs = theirs._replace(device_count=0, groups=())
    if theirs.cpu_scope != mine.cpu_scope or theirs.cpu_pool.isdisjoint(mine.cpu_pool):
        theirs = theirs._replace(cpu_count=0, cpu_pool=frozenset())
    seats = {option.seat.name for option in mine.options}
    return theirs if theirs.cpu_count or any(o.seat.name in seats for o in theirs.options) else None


def _blocked_by(grants: Sequence[Grant], want: Want, outside: Mapping[str, int]) -> bool:
    """Whether these leases would block it by themselves."""
    taken: Counter[str] = Counter()
    cpus = set(want.cpu_pool)
    for grant in grants:
        if grant.device_scopes[-1] == want.device_scope:
            taken.update({portion.seat.name: portion.units for portion in grant.portions})
        if grant.cpu_scopes[-1] == want.cpu_scope:
            cpus.difference_update(grant.cpus)
    return not Room(lambda seat: taken[seat.name], cpus, outside).suffices(want)


def _set_aside(theirs: Want, mine: Want, room: Room) -> Room:
    kept = {option.seat.name: SPAN for option in theirs.options}
    if theirs.device_count and (groups := room.fitting(theirs)):
        # They keep those that I miss least.
        useful = {option.seat.name for option in mine.options if room.admits(mine, option)}
        choices = [
            sorted(group, key=lambda o: o.seat.name in useful)[: theirs.device_count] for group in groups
        ]
        choice = min(choices, key=lambda options: sum(option.seat.name in useful for option in options))
        kept = {option.seat.name: option.units for option in choice}
    kept_cpus = sorted(theirs.cpu_pool & room.cpus, key=lambda cpu: (cpu in mine.cpu_pool, cpu))
    return Room(_Taken(room.taken, kept), room.cpus - set(kept_cpus[: theirs.cpu_count]), room.outside)


class _Taken:
    """`Room.taken` with more set aside. Flat, however many waiters have added to it."""

    def __init__(self, base: Callable[[Seat], int], kept: dict[str, int]) -> None:
        self._kept: Counter[str] = Counter(kept)
        if isinstance(base, _Taken):
            self._kept.update(base._kept)
        self._base: Callable[[Seat], int] = base._base if isinstance(base, _Taken) else base

    def __call__(self, seat: Seat) -> int:
        return self._base(seat) + self._kept[seat.name]
