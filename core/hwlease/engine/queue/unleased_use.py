"""The use of a device that no lease has declared: that of outside processes, and that beyond a share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hwlease._base.container_pids import is_local_process
from hwlease._base.procfs import ancestors
from hwlease.engine.store.model import HOST, ClaimNames, LeaseRecord
from hwlease.engine.store.owner_pids import is_owner
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.devices import memory_shows_use, working_pids
from hwlease.records import Device


class UnleasedUse(NamedTuple):
    """The memory of a device that is in use although no lease has claimed it."""

    outside_mib: int | None = None
    """What processes outside any lease use, or None if there are none. They make the device busy."""
    excess_mib: int = 0
    """What the device's shares use beyond their sizes. It only leaves less room for further shares."""


def leases_of(pid: int, leases: Sequence[LeaseRecord]) -> list[LeaseRecord]:
    """Return the leases of a process, or else those of its nearest ancestor that has any.

    A process has the leases that it acquired, which may be many, and the one that its `HWLEASE_ID` names.
    """
    by_id = {lease.owner.id: lease for lease in leases}
    for member in (pid, *ancestors(pid)):
        named = [by_id[each] for each in _lease_ids_in_environment(member) if each in by_id]
        if found := [lease for lease in leases if is_owner(member, lease.owner)] + named:
            return found
    return []


def _lease_ids_in_environment(pid: int) -> Iterator[str]:
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = file.read().split(b"\0")
    except OSError:
        # The process has ended, or it belongs to another user.
        return
    for entry in entries:
        if entry.startswith(b"HWLEASE_ID="):
            yield entry.removeprefix(b"HWLEASE_ID=").decode(errors="replace")


def unleased_use(
    device: Device,
    claim_names: ClaimNames,
    taken: int,
    leases: Callable[[], Sequence[LeaseRecord]],
    has_unrecorded_shares: bool,
) -> UnleasedUse:
    """Return what is used on a busy device beyond the `taken` units that leases hold on it.

    `leases` is called only if needed, because it reads every lease's record. A container with its own store
    leaves no record here, so if it holds a share, a process without a known lease may be its job.
    """
    if taken >= WHOLE_DEVICE:
        return UnleasedUse()
    pids = working_pids(device)
    if taken == 0 or device.busy_reason or (device.pids_fault and not memory_shows_use(device)):
        return UnleasedUse(_comparable(device, _mib_of(device, () if memory_shows_use(device) else pids)))
    # A process that cannot be looked up is most likely a share's own, so only its memory counts.
    owners = _owners(device, leases)
    outsiders = [pid for pid in pids if owners.get(pid) == [] and not has_unrecorded_shares]
    outside_mib = _mib_of(device, outsiders) if outsiders else 0
    excess_mib = max(
        _excess_by_process(device, claim_names, HOST, owners, leases),
        _excess_of_device(device, taken + outside_mib),
    )
    return UnleasedUse(
        _comparable(device, outside_mib) if outsiders else None, _comparable(device, excess_mib)
    )


def nested_excess_mib(
    device: Device,
    claim_names: ClaimNames,
    taken: int,
    parent: LeaseRecord,
    leases: Callable[[], Sequence[LeaseRecord]],
) -> int:
    """Return what the shares inside a parent lease use beyond the `taken` units that they hold."""
    if not 0 < taken < WHOLE_DEVICE:
        return 0
    excess_mib = _excess_by_process(device, claim_names, parent.owner.id, _owners(device, leases), leases)
    # If the parent is itself a share, the device's total includes the use of its neighbours.
    if not parent.grant.is_share:
        excess_mib = max(excess_mib, _excess_of_device(device, taken))
    return _comparable(device, excess_mib)


def _owners(device: Device, leases: Callable[[], Sequence[LeaseRecord]]) -> dict[int, list[LeaseRecord]]:
    """Return the leases of each of the device's processes that can be looked up here."""
    pids = (pid for pid in working_pids(device) if is_local_process(pid, device.files))
    return {pid: leases_of(pid, leases()) for pid in pids}


def _excess_by_process(
    device: Device,
    claim_names: ClaimNames,
    scope: str,
    owners: dict[int, list[LeaseRecord]],
    leases: Callable[[], Sequence[LeaseRecord]],
) -> int:
    """Add up what each share in a scope uses beyond its size. One share's spare room is not another's."""
    used: Counter[frozenset[str]] = Counter()
    for pid, own in owners.items():
        if ids := frozenset(filter(None, (_outermost_id(lease, scope) for lease in own))):
            used[ids] += device.pid_memory_mib.get(pid, 0)
    if not used:
        return 0
    declared: Counter[str | None] = Counter()
    live_ids = {lease.owner.id for lease in leases()}
    for lease in leases():
        # A nested lease is part of its parent's size, for as long as the parent lasts.
        drawn_from = lease.grant.device_scopes[-1]
        if drawn_from == scope or drawn_from not in live_ids:
            held = (each.units for each in lease.grant.devices if each.claim_names.overlaps(claim_names))
            declared[_outermost_id(lease, scope)] += sum(held)
    return sum(max(0, mib - sum(declared[each] for each in ids)) for ids, mib in used.items())


def _outermost_id(lease: LeaseRecord, scope: str) -> str | None:
    """Return the id of the lease directly inside a scope that this lease is, or is nested in."""
    chain = (*lease.grant.device_scopes, lease.owner.id)
    return chain[chain.index(scope) + 1] if scope in chain[:-1] else None


def _excess_of_device(device: Device, explained_mib: int) -> int:
    """Return the device's use beyond `explained_mib`, unless it is no more than an idle device shows."""
    if not memory_shows_use(device):
        return max(0, sum(device.pid_memory_mib.get(pid, 0) for pid in working_pids(device)) - explained_mib)
    excess_mib = (device.memory_used_mib or 0) - explained_mib
    return excess_mib if excess_mib > device.idle_memory_mib else 0


def _mib_of(device: Device, pids: Sequence[int]) -> int:
    """Return the memory of these processes if the driver gives it, or else the most that it could be."""
    if pids and all(pid in device.pid_memory_mib for pid in pids):
        return sum(device.pid_memory_mib[pid] for pid in pids)
    return WHOLE_DEVICE if device.memory_used_mib is None else device.memory_used_mib


def _comparable(device: Device, mib: int) -> int:
    """Return the MiB, or 0 on a device of unknown size, whose shares are fractions and not MiB."""
    return mib if device.memory_total_mib else 0
