"""Asking the kernel what other leases hold, and claiming what is free."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hwlease._base.units import runs_of
from hwlease.engine.store import ranges
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.model import (
    CPUS,
    NO_PARENT,
    ClaimNames,
    DeviceGrant,
    DeviceOption,
    Grant,
    ParentLeases,
    job_marker,
    lease_marker,
    scoped,
)
from hwlease.engine.store.ranges import WHOLE_DEVICE, WHOLE_RANGE, Ranges


class Occupancy:
    """A function that returns how many units of a device other leases hold in one scope.

    It asks the kernel about a device on first use, and remembers the answer.
    """

    def __init__(self, claims: Claims, scope: str) -> None:
        self._claims, self._scope = claims, scope
        self._known: dict[tuple[str, ...], int] = {}

    def __call__(self, claim_names: ClaimNames) -> int:
        taken = self._known.get(claim_names.checked)
        if taken is None:
            free = self._claims.unclaimed(scoped(self._scope, claim_names.checked), WHOLE_RANGE)
            taken = self._known[claim_names.checked] = (
                0 if free is WHOLE_RANGE else WHOLE_DEVICE - ranges.size(free)
            )
        return taken


def free_cpus(claims: Claims, scope: str, among: Iterable[int]) -> frozenset[int]:
    """Return the CPUs in `among` that no other lease has taken from `scope` (the host or a parent lease)."""
    free = claims.unclaimed(scoped(scope, CPUS.checked), runs_of(among))
    return frozenset(cpu for start, end in free for cpu in range(start, end))


def free_share(
    claims: Claims,
    scope: str,
    option: DeviceOption,
    bounds: Ranges,
    planned: Sequence[DeviceGrant],
    unclaimed_use_mib: int,
) -> Ranges | None:
    """Return the lowest free units (MiB) within `bounds` that make up a share, or None if too few are free.

    `planned` is what the same lease is about to claim on other devices, which may use the same memory.
    `unclaimed_use_mib` is memory that processes use without a claim. The share must fit beside it.
    """
    usable = ranges.first(bounds, option.capacity_mib) or ()
    if memory := option.claim_names.shared_memory:
        for other in planned:
            if other.claim_names.shared_memory == memory:
                usable = ranges.without(usable, other.ranges)
    free = claims.unclaimed(scoped(scope, option.claim_names.checked), usable)
    return ranges.first(free, option.units) if ranges.size(free) >= option.units + unclaimed_use_mib else None


def lease_is_held(claims: Claims, lease_id: str) -> bool:
    """Return whether any process still holds the lease."""
    return claims.marker_is_locked(lease_marker(lease_id))


def lease_has_job(claims: Claims, lease_id: str) -> bool:
    """Return whether a keeper is supervising a job on the lease."""
    return claims.marker_is_locked(job_marker(lease_id))


def try_to_claim(claims: Claims, lease_id: str, grant: Grant, parents: ParentLeases) -> bool:
    """Claim the whole grant and return True, or claim nothing and return False.

    The claim fails if another process claims any of the same memory or CPUs, or if a parent lease has ended.
    """
    wanted = grant.claims()
    claims.lock_marker(lease_marker(lease_id))
    for scopes, claim_names, units in wanted:
        # Lock the outer scopes too, so that the device stays taken even if the parent lease is released.
        for scope in scopes:
            claims.set(scoped(scope, claim_names.locked), units)
    has_conflict = any(
        claims.unclaimed(scoped(scopes[-1], claim_names.checked), units) is not units
        for scopes, claim_names, units in wanted
    )
    if has_conflict or not _are_still_held(claims, parents):
        claims.withdraw()
        return False
    return True


def _are_still_held(claims: Claims, parents: ParentLeases) -> bool:
    return parents is NO_PARENT or all(lease_is_held(claims, each) for each in parents.ids if each)
