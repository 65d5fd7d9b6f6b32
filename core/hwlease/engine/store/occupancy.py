"""What leases hold right now, asked of the kernel; and claiming what they do not."""

from __future__ import annotations

from collections.abc import Iterable

from hwlease._base.units import runs_of
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Placement
from hwlease.engine.store import ranges
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.model import CPUS, Grant, Portion, Seat, lease_flag, scoped
from hwlease.engine.store.nesting import Enclosure
from hwlease.engine.store.ranges import SPAN, WHOLE


class Occupancy:
    """The units of each device that others hold in one scope. Each device is asked about once, if at all."""

    def __init__(self, claims: Claims, scope: str) -> None:
        self._claims, self._scope = claims, scope
        self._known: dict[str, int] = {}

    def __call__(self, seat: Seat) -> int:
        taken = self._known.get(seat.name)
        if taken is None:
            free = self._claims.unclaimed(scoped(self._scope, seat.tests), WHOLE)
            taken = self._known[seat.name] = 0 if free is WHOLE else SPAN - ranges.size(free)
        return taken


def free_cpus(claims: Claims, scope: str, among: Iterable[int]) -> frozenset[int]:
    free = claims.unclaimed(scoped(scope, CPUS.tests), runs_of(among))
    return frozenset(cpu for start, end in free for cpu in range(start, end))


def grant_for(placement: Placement, candidates: Candidates, claims: Claims) -> Grant | None:
    """The very units to claim; None if those of a share have just been taken."""
    enclosure = candidates.enclosure
    portions, scopes = [], enclosure.device_scopes
    for option, device in zip(placement.options, placement.devices, strict=True):
        units: ranges.Ranges | None = WHOLE
        if option.need_mib is not None:
            bounds = ranges.first(candidates.bounds[option.seat.name], option.capacity_mib) or ()
            units = ranges.first(
                claims.unclaimed(scoped(scopes[-1], option.seat.tests), bounds), option.need_mib
            )
        if units is None:
            return None
        portions.append(Portion(device.key, option.seat, units))
    backend = placement.devices[0].backend if placement.devices else None
    return Grant(backend, tuple(portions), scopes, placement.cpus, enclosure.cpu_scopes)


def try_to_claim(claims: Claims, lease_id: str, grant: Grant, enclosure: Enclosure) -> bool:
    """All or nothing."""
    wanted = grant.claims()
    claims.raise_flag(lease_flag(lease_id))
    for scopes, seat, units in wanted:
        # The outer scopes too, so that a device in use stays taken even if the enclosing lease is released.
        for scope in scopes:
            claims.set(scoped(scope, seat.sets), units)
    for scopes, seat, units in wanted:
        if claims.unclaimed(scoped(scopes[-1], seat.tests), units) is not units:
            break
    else:
        if enclosure.stands(claims):
            return True
    claims.withdraw()
    return False
