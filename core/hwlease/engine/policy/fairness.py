"""What a request may take without delaying the waiters ahead of it.

Devices and CPUs are reserved for each earlier waiter. If enough devices are free for a waiter, only as many
as it needs are reserved. If too few are free, every device that it could use is reserved, so that a stream of
small requests cannot starve it. The same goes for CPUs. Where a vendor's runtime accepts only certain
combinations of devices (legal sets), "enough" means one such combination.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hwlease.engine.placement.availability import Availability
from hwlease.engine.store.model import HOST, ClaimNames, Demand, DeviceOption, Grant, WaiterRecord
from hwlease.engine.store.ranges import WHOLE_DEVICE


class Remainder(NamedTuple):
    """What is left for a request after reserving for the waiters ahead of it."""

    available: Availability
    behind: WaiterRecord | None
    """The earlier waiter whose reservation left too little for the request, or None if enough is left."""


def reserve_for_earlier(
    demand: Demand,
    available: Availability,
    persistent_outside_mib: Mapping[str, int],
    earlier: Iterable[Iterable[WaiterRecord]],
    remaining_blockers: Callable[[WaiterRecord], Sequence[Grant]],
) -> Remainder:
    """Reserve devices and CPUs for the earlier waiters, and return what is left for `demand`.

    Args:
        demand: What the later request needs.
        available: What is free now.
        persistent_outside_mib: `available.outside`, without the devices whose lease has only just ended.
        earlier: The earlier waiters that are not suspended, in queue order, in runs with identical demands.
            A blocked waiter reserves all that it could use, so the rest of its run is skipped.
        remaining_blockers: Returns the grants of the live leases that already existed when a waiter came.
    """
    for run in earlier:
        for waiter in run:
            earlier_demand = _competing_part(waiter.demand, demand)
            if (
                earlier_demand is None
                or waiter.blocked_from_outside
                or is_blocked_from_outside(earlier_demand, persistent_outside_mib)
            ):
                break
            if _may_backfill(demand, waiter, persistent_outside_mib, remaining_blockers):
                continue
            blocked = not available.suffices(earlier_demand)
            available = _reserve(earlier_demand, demand, available)
            if not available.suffices(demand):
                return Remainder(available, waiter)
            if blocked:
                break
    return Remainder(available, None)


def is_alike(earlier_demand: Demand, demand: Demand) -> bool:
    """Return whether two demands compete for exactly the same devices and CPUs, in whatever amounts.

    While the earlier demand is blocked, everything that the later demand could use is reserved for it. So the
    later waiter need not try for a grant until the earlier waiter is served, unless `may_pass` is true.
    """
    # A short job must not sleep behind a long job. Both may be behind a third waiter, which only the short
    # job may pass, so the short job can be granted while the long job is still blocked.
    if demand.may_backfill and not earlier_demand.may_backfill:
        return False
    return _resources(earlier_demand) == _resources(demand)


def _resources(demand: Demand) -> tuple[object, ...]:
    devices = {option.claim_name for option in demand.options} if demand.device_count else None
    return demand.device_scope, devices, demand.cpu_scope, demand.cpu_pool if demand.cpu_count else None


def may_pass(
    demand: Demand,
    waiter: WaiterRecord,
    persistent_outside_mib: Mapping[str, int],
    remaining_blockers: Callable[[WaiterRecord], Sequence[Grant]],
) -> bool:
    """Return whether `demand` may go ahead of a competing waiter, by the rules of `reserve_for_earlier`."""
    return (
        waiter.blocked_from_outside
        or is_blocked_from_outside(waiter.demand, persistent_outside_mib)
        or _may_backfill(demand, waiter, persistent_outside_mib, remaining_blockers)
    )


def _may_backfill(
    demand: Demand,
    waiter: WaiterRecord,
    persistent_outside_mib: Mapping[str, int],
    remaining_blockers: Callable[[WaiterRecord], Sequence[Grant]],
) -> bool:
    # A short job may jump ahead of a waiter while the leases that existed at the waiter's arrival still block
    # that waiter. Once those leases end, no more jobs jump ahead, so the waiter is delayed by at most one
    # short job's time limit.
    return demand.may_backfill and _blocked_by(
        remaining_blockers(waiter), waiter.demand, persistent_outside_mib
    )


def is_blocked_from_outside(demand: Demand, outside: Mapping[str, int]) -> bool:
    """Return whether processes outside hwlease would block the demand even after every lease had ended."""
    return bool(outside) and not Availability(lambda _: 0, frozenset(), outside).has_devices(demand)


def _competing_part(earlier_demand: Demand, own_demand: Demand) -> Demand | None:
    """Return the part of an earlier demand that competes with our own, or None if no part does."""
    scopes = own_demand.device_scope, own_demand.cpu_scope
    if scopes != (HOST, HOST) and scopes != (earlier_demand.device_scope, earlier_demand.cpu_scope):
        # Our request is nested, and the earlier waiter draws from a different lease or from the host. That
        # waiter may be waiting for our parent lease to end, so waiting behind it would be a deadlock.
        return None
    if earlier_demand.device_scope != own_demand.device_scope:
        earlier_demand = earlier_demand._replace(device_count=0, groups=())
    if earlier_demand.cpu_scope != own_demand.cpu_scope or earlier_demand.cpu_pool.isdisjoint(
        own_demand.cpu_pool
    ):
        earlier_demand = earlier_demand._replace(cpu_count=0, cpu_pool=frozenset())
    own_names = {name for option in own_demand.options for name in option.claim_names.checked}
    return (
        earlier_demand
        if earlier_demand.cpu_count
        or any(not own_names.isdisjoint(option.claim_names.locked) for option in earlier_demand.options)
        else None
    )


def _blocked_by(grants: Sequence[Grant], demand: Demand, outside: Mapping[str, int]) -> bool:
    """Return whether `grants` would block the demand even if all other leases had ended."""
    held: list[tuple[ClaimNames, int]] = []
    cpus = set(demand.cpu_pool)
    for grant in grants:
        if grant.device_scopes[-1] == demand.device_scope:
            held += [(device_grant.claim_names, device_grant.units) for device_grant in grant.devices]
        if grant.cpu_scopes[-1] == demand.cpu_scope:
            cpus.difference_update(grant.cpus)
    return not Availability(_TakenOrReserved(lambda _: 0, held), cpus, outside).suffices(demand)


def _reserve(earlier_demand: Demand, own_demand: Demand, available: Availability) -> Availability:
    """Return what is available after reserving devices and CPUs for one earlier waiter."""
    reserved = [(option.claim_names, WHOLE_DEVICE) for option in earlier_demand.options]
    if earlier_demand.device_count and (choice := _least_useful(earlier_demand, own_demand, available)):
        reserved = [(option.claim_names, option.units) for option in choice]
    reserved_cpus = sorted(
        earlier_demand.cpu_pool & available.cpus, key=lambda cpu: (cpu in own_demand.cpu_pool, cpu)
    )
    return Availability(
        _TakenOrReserved(available.taken, reserved),
        available.cpus - set(reserved_cpus[: earlier_demand.cpu_count]),
        available.outside,
    )


def _least_useful(earlier_demand: Demand, own_demand: Demand, available: Availability) -> list[DeviceOption]:
    """Choose free devices for an earlier waiter, preferring devices that our own request cannot use.

    The list is empty if too few devices are free for the waiter.
    """
    useful = {option.claim_name for option in own_demand.options if available.can_use(own_demand, option)}
    if earlier_demand.legal_sets:
        bits = sum(1 << n for n, option in enumerate(earlier_demand.options) if option.claim_name in useful)
        masks = available.fitting_sets(earlier_demand)
        return earlier_demand.members(min(masks, key=lambda mask: (mask & bits).bit_count(), default=0))
    choices = [
        sorted(group, key=lambda option: option.claim_name in useful)[: earlier_demand.device_count]
        for group in available.fitting(earlier_demand)
    ]
    return min(choices, key=lambda options: sum(each.claim_name in useful for each in options), default=[])


class _TakenOrReserved:
    """An `Availability.taken` function that also counts reserved units as taken.

    Reserved units are counted under the names that the waiter's claim would lock, so a reserved share also
    counts against the other devices of its memory group. If `base` is a `_TakenOrReserved` too, the two are
    merged, so that a long queue does not build a deep chain of calls.
    """

    def __init__(self, base: Callable[[ClaimNames], int], reserved: Iterable[tuple[ClaimNames, int]]) -> None:
        self._reserved: dict[str, int] = dict(base._reserved) if isinstance(base, _TakenOrReserved) else {}
        self._base: Callable[[ClaimNames], int] = base._base if isinstance(base, _TakenOrReserved) else base
        for claim_names, units in reserved:
            for name in claim_names.locked:
                self._reserved[name] = self._reserved.get(name, 0) + units

    def __call__(self, claim_names: ClaimNames) -> int:
        return self._base(claim_names) + max([self._reserved.get(name, 0) for name in claim_names.checked])
