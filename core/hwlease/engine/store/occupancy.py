"""What leases hold right now, asked of the kernel; and claiming what they do not."""

from __future__ import annotations

from collections.abc import Iterable

from hwlease._base.units import runs_of
from hwlease.engine.store import ranges
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.model import CPUS, ClaimNames, Grant, lease_marker, scoped
from hwlease.engine.store.nesting import ParentLeases
from hwlease.engine.store.ranges import WHOLE_DEVICE, WHOLE_RANGE


class Occupancy:
    """The units of each device that others hold in one scope. Each device is asked about once, if at all."""

    def __init__(self, claims: Claims, scope: str) -> None:
        self._claims, self._scope = claims, scope
        self._known: dict[str, int] = {}

    def __call__(self, claim_names: ClaimNames) -> int:
        taken = self._known.get(claim_names.name)
        if taken is None:
            free = self._claims.unclaimed(scoped(self._scope, claim_names.checked), WHOLE_RANGE)
            taken = self._known[claim_names.name] = (
                0 if free is WHOLE_RANGE else WHOLE_DEVICE - ranges.size(free)
            )
        return taken


def free_cpus(claims: Claims, scope: str, among: Iterable[int]) -> frozenset[int]:
    free = claims.unclaimed(scoped(scope, CPUS.checked), runs_of(among))
    return frozenset(cpu for start, end in free for cpu in range(start, end))


def try_to_claim(claims: Claims, lease_id: str, grant: Grant, parents: ParentLeases) -> bool:
    """All or nothing."""
    wanted = grant.claims()
    claims.lock_marker(lease_marker(lease_id))
    for scopes, claim_names, units in wanted:
        # The outer scopes too, so that a device in use stays taken even if the enclosing lease is released.
        for scope in scopes:
            claims.set(scoped(scope, claim_names.locked), units)
    for scopes, claim_names, units in wanted:
        if claims.unclaimed(scoped(scopes[-1], claim_names.checked), units) is not units:
            break
    else:
        if parents.still_held(claims):
            return True
    claims.withdraw()
    return False
