"""The excess of a device's shares: a job that leased 10 GiB and uses 25 GiB has an excess of 15 GiB."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from hwlease.engine.store.model import ClaimNames, LeaseRecord
from hwlease.framework.devices import memory_shows_use, working_pids
from hwlease.records import Device

Owners = Mapping[int, Sequence[LeaseRecord]]
"""The leases of each process on a device, by pid. Processes that cannot be looked up here are left out."""


def share_sizes(claim_names: ClaimNames, scope: str, leases: Sequence[LeaseRecord]) -> dict[str, int]:
    """Return the MiB of each share of a device, by lease id and oldest first.

    Only the shares that are taken from `scope` (the host or a parent lease) count.
    """
    sizes: Counter[str] = Counter()
    live_ids = {lease.owner.id for lease in leases}
    for lease in leases:
        # A nested lease's memory is included in its parent's size, so count the nested lease only once its
        # parent has ended.
        drawn_from = lease.grant.device_scopes[-1]
        if (drawn_from == scope or drawn_from not in live_ids) and (name := _outermost_id(lease, scope)):
            held = (each.units for each in lease.grant.devices if each.claim_names.overlaps(claim_names))
            sizes[name] += sum(held)
    return {name: mib for name, mib in sizes.items() if mib}


def _outermost_id(lease: LeaseRecord, scope: str) -> str | None:
    """Return the id of the lease, or of its ancestor, that was taken directly from `scope`, if any was."""
    chain = (*lease.grant.device_scopes, lease.owner.id)
    return chain[chain.index(scope) + 1] if scope in chain[:-1] else None


def excess_by_process(device: Device, scope: str, owners: Owners, sizes: Mapping[str, int]) -> int:
    """Add up the MiB that each share's processes use beyond its size, even if other shares use less."""
    used: Counter[frozenset[str]] = Counter()
    for pid, leases in owners.items():
        if ids := frozenset(filter(None, (_outermost_id(lease, scope) for lease in leases))):
            used[ids] += device.pid_memory_mib.get(pid, 0)
    return sum(max(0, mib - sum(sizes.get(each, 0) for each in ids)) for ids, mib in used.items())


def excess_by_total(device: Device, taken: int, outside_mib: int, owners: Owners, sizes: list[int]) -> int:
    """Estimate the excess from the device's total use. `sizes` is the MiB of each share, oldest first.

    The total does not say which share uses the memory. Once the total proves that some share exceeds its
    size, assume that the newest shares have not allocated anything yet. Otherwise granting a new share would
    raise the allowed total and hide part of the excess, which would make room for yet another share.
    """
    pids = working_pids(device)
    listed_mib = sum(device.pid_memory_mib.get(pid, 0) for pid in pids)
    used_mib, idle_mib = listed_mib, 0
    if memory_shows_use(device):
        used_mib, idle_mib = device.memory_used_mib or 0, device.idle_memory_mib

    if not pids or used_mib > listed_mib + idle_mib:
        # The driver's list of processes is incomplete, so all the shares may be using their memory.
        allowed_mib, unstarted = taken, sizes[1:]
    elif all(pid in owners for pid in pids):
        # Every process is known, so `excess_by_process` already accounts for shares that have not started.
        allowed_mib, unstarted = taken, []
    else:
        # Each process belongs to one share, so N processes may together use at most the N largest shares.
        allowed_mib, unstarted = taken - sum(sorted(sizes, reverse=True)[len(pids) :]), sizes[len(pids) :]
    if used_mib - outside_mib <= allowed_mib + idle_mib:
        return 0
    return max(0, used_mib - outside_mib + sum(unstarted) - taken)
