"""What a request may take without wronging those that came before it. Pure.

Each earlier waiter sets something aside. Of a kind of resource that it could have now, it keeps just enough;
of a kind that it lacks, it keeps everything that it could use, so that small requests cannot starve it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hwlease.engine.placement.choice import Availability
from hwlease.engine.store.format1 import WaiterRecord
from hwlease.engine.store.model import HOST, ClaimNames, Demand, Grant
from hwlease.engine.store.ranges import WHOLE_DEVICE


class Remainder(NamedTuple):
    available: Availability
    """What is left for the later request."""
    behind: WaiterRecord | None
    """The waiter because of which that no longer suffices."""


def reserve_for_earlier(
    demand: Demand,
    available: Availability,
    persistent_outside_mib: Mapping[str, int],
    earlier: Iterable[Iterable[WaiterRecord]],
    surviving_blockers: Callable[[WaiterRecord], Sequence[Grant]],
) -> Remainder:
    """`earlier` holds the waiters that are not stopped, in runs of those who ask the same, oldest first.

    `lasting` is the part of `room.outside` that they cannot expect to go away.
    They are read lazily: in a run, nobody behind the first one that is blocked can matter.
    """
    for run in earlier:
        for waiter in run:
            theirs = _as_rival(waiter.demand, demand)
            if (
                theirs is None
                or waiter.blocked_from_outside
                or is_blocked_from_outside(theirs, persistent_outside_mib)
            ):
                break
            if demand.may_backfill and _blocked_by(
                surviving_blockers(waiter), waiter.demand, persistent_outside_mib
            ):
                continue
            blocked = not available.suffices(theirs)
            available = _set_aside(theirs, demand, available)
            if not available.suffices(demand):
                return Remainder(available, waiter)
            if blocked:
                break
    return Remainder(available, None)


def is_blocked_from_outside(demand: Demand, outside: Mapping[str, int]) -> bool:
    """Whether outside processes would keep it waiting even if every lease ended."""
    return bool(outside) and not Availability(lambda _: 0, frozenset(), outside).has_devices(demand)


def _as_rival(theirs: Demand, mine: Demand) -> Demand | None:
    """The part of a want that is drawn from the same scopes as mine, if we have a candidate in common."""
    scopes = mine.device_scope, mine.cpu_scope
    if scopes != (HOST, HOST) and scopes != (theirs.device_scope, theirs.cpu_scope):
        return None  # it may be waiting for the very lease that I run in
    if theirs.device_scope != mine.device_scope:
        theirs = theirs._replace(device_count=0, groups=())
    if theirs.cpu_scope != mine.cpu_scope or theirs.cpu_pool.isdisjoint(mine.cpu_pool):
        theirs = theirs._replace(cpu_count=0, cpu_pool=frozenset())
    seats = {option.claim_name for option in mine.options}
    return theirs if theirs.cpu_count or any(o.claim_name in seats for o in theirs.options) else None


def _blocked_by(grants: Sequence[Grant], demand: Demand, outside: Mapping[str, int]) -> bool:
    """Whether these leases would block it by themselves."""
    taken: Counter[str] = Counter()
    cpus = set(demand.cpu_pool)
    for grant in grants:
        if grant.device_scopes[-1] == demand.device_scope:
            taken.update({device_grant.claim_name: device_grant.units for device_grant in grant.devices})
        if grant.cpu_scopes[-1] == demand.cpu_scope:
            cpus.difference_update(grant.cpus)
    return not Availability(lambda claim_names: taken[claim_names.name], cpus, outside).suffices(demand)


def _set_aside(theirs: Demand, mine: Demand, available: Availability) -> Availability:
    kept = {option.claim_name: WHOLE_DEVICE for option in theirs.options}
    if theirs.device_count and (groups := available.fitting(theirs)):
        # They keep those that I miss least.
        useful = {option.claim_name for option in mine.options if available.can_use(mine, option)}
        choices = [
            sorted(group, key=lambda o: o.claim_name in useful)[: theirs.device_count] for group in groups
        ]
        choice = min(choices, key=lambda options: sum(option.claim_name in useful for option in options))
        kept = {option.claim_name: option.units for option in choice}
    kept_cpus = sorted(theirs.cpu_pool & available.cpus, key=lambda cpu: (cpu in mine.cpu_pool, cpu))
    return Availability(
        _Taken(available.taken, kept), available.cpus - set(kept_cpus[: theirs.cpu_count]), available.outside
    )


class _Taken:
    """`Room.taken` with more set aside. Flat, however many waiters have added to it."""

    def __init__(self, base: Callable[[ClaimNames], int], kept: dict[str, int]) -> None:
        self._kept: Counter[str] = Counter(kept)
        if isinstance(base, _Taken):
            self._kept.update(base._kept)
        self._base: Callable[[ClaimNames], int] = base._base if isinstance(base, _Taken) else base

    def __call__(self, claim_names: ClaimNames) -> int:
        return self._base(claim_names) + self._kept[claim_names.name]
