"""What leases hold right now, asked of the kernel; and claiming what they do not."""

from __future__ import annotations

from collections.abc import Iterable

from hwlease._base.units import runs_of
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Placement
from hwlease.engine.store import ranges
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.model import CPUS, ClaimNames, DeviceGrant, Grant, lease_marker, scoped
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


def grant_for(placement: Placement, candidates: Candidates, claims: Claims) -> Grant | None:
    """The very units to claim; None if those of a share have just been taken."""
    parents = candidates.parents
    devices, scopes = [], parents.device_scopes
    for option, device in zip(placement.options, placement.devices, strict=True):
        units: ranges.Ranges | None = WHOLE_RANGE
        if option.need_mib is not None:
            bounds = ranges.first(candidates.bounds[option.claim_name], option.capacity_mib) or ()
            units = ranges.first(
                claims.unclaimed(scoped(scopes[-1], option.claim_names.checked), bounds), option.need_mib
            )
        if units is None:
            return None
        devices.append(DeviceGrant(device.key, option.claim_names, units))
    backend = placement.devices[0].backend if placement.devices else None
    return Grant(backend, tuple(devices), scopes, placement.cpus, parents.cpu_scopes)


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
