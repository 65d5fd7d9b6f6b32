"""Memory use that no lease covers: by processes outside hwlease, and by jobs that exceed their share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hwlease._base.container_pids import is_local_process
from hwlease._base.procfs import read_process
from hwlease.engine.queue.excess import Owners, excess_by_process, excess_by_total, share_sizes
from hwlease.engine.store.model import HOST, ClaimNames, LeaseRecord
from hwlease.engine.store.owner_pids import is_owner
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.devices import memory_shows_use, working_pids
from hwlease.records import Device


class UnleasedUse(NamedTuple):
    """The memory of a device that is in use although no lease has claimed it."""

    outside_mib: int | None = None
    """The MiB of processes that have no lease, or None if there are none. They make the device busy."""
    excess_mib: int = 0
    """The MiB that shares use beyond their sizes. This leaves less room, but the device is not busy."""


def leases_of(pid: int, leases: Sequence[LeaseRecord]) -> list[LeaseRecord]:
    """Return the leases of a process or, if it has none, the leases of its nearest ancestor that has any.

    A process's leases are those that it acquired itself, and the lease that its `HWLEASE_ID` names.
    """
    by_id = {lease.owner.id: lease for lease in leases}
    while process := read_process(pid):
        named = [by_id[each] for each in _lease_ids_in_environment(pid) if each in by_id]
        if found := [lease for lease in leases if is_owner(process, lease.owner)] + named:
            return found
        pid = process.parent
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

    `leases` is called only if needed, because it reads every lease's record. `has_unrecorded_shares` says
    that a container with its own store holds a share of the device. That share has no record here, so a
    process without a known lease may belong to it and does not count as an outsider.
    """
    if taken >= WHOLE_DEVICE:
        return UnleasedUse()
    pids = working_pids(device)
    if taken == 0 or device.busy_reason or (device.pids_fault and not memory_shows_use(device)):
        return UnleasedUse(_comparable(device, _mib_of(device, () if memory_shows_use(device) else pids)))
    # A process that we cannot look up, as in another container, probably belongs to one of the shares. So it
    # does not make the device busy, although its memory counts towards the excess.
    owners, sizes = _owners(device, leases()), share_sizes(claim_names, HOST, leases())
    outsiders = [pid for pid in pids if owners.get(pid) == [] and not has_unrecorded_shares]
    outside_mib = _mib_of(device, outsiders) if outsiders else 0
    excess_mib = max(
        excess_by_process(device, HOST, owners, sizes),
        excess_by_total(device, taken, outside_mib, owners, list(sizes.values())),
    )
    return UnleasedUse(
        _comparable(device, outside_mib) if outsiders else None, _comparable(device, excess_mib)
    )


def nested_excess_mib(
    device: Device,
    claim_names: ClaimNames,
    taken: int,
    parent: LeaseRecord,
    leases: Sequence[LeaseRecord],
) -> int:
    """Return what the shares inside a parent lease use beyond the `taken` units that they hold."""
    owners, sizes = _owners(device, leases), share_sizes(claim_names, parent.owner.id, leases)
    excess_mib = excess_by_process(device, parent.owner.id, owners, sizes)
    # Use the device's total only if the parent holds the whole device. Otherwise it includes others' jobs.
    if not parent.grant.is_share:
        excess_mib = max(excess_mib, excess_by_total(device, taken, 0, owners, list(sizes.values())))
    return _comparable(device, excess_mib)


def _owners(device: Device, leases: Sequence[LeaseRecord]) -> Owners:
    pids = (pid for pid in working_pids(device) if is_local_process(pid, device.files))
    return {pid: leases_of(pid, leases) for pid in pids}


def _mib_of(device: Device, pids: Sequence[int]) -> int:
    """Return the MiB that these processes use. If the driver does not say, blame them for all used memory."""
    if pids and all(pid in device.pid_memory_mib for pid in pids):
        return sum(device.pid_memory_mib[pid] for pid in pids)
    return WHOLE_DEVICE if device.memory_used_mib is None else device.memory_used_mib


def _comparable(device: Device, mib: int) -> int:
    """Return `mib`, or 0 on a device of unknown size, whose shares are percentages and cannot be compared."""
    return mib if device.memory_total_mib else 0
