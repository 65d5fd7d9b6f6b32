"""Telling the processes on a device that belong to leases from those that do not."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from hwlease._base.procfs import ancestors
from hwlease.engine.store.model import LeaseRecord
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.devices import working_pids
from hwlease.records import Device


def is_visible(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def leases_of(pid: int, leases: Sequence[LeaseRecord]) -> list[LeaseRecord]:
    """Return the leases of a process, or else those of its nearest ancestor that has any.

    A process has the leases that it acquired, which may be many, and the one that its `HWLEASE_ID` names.
    """
    by_id = {lease.owner.id: lease for lease in leases}
    for member in (pid, *ancestors(pid)):
        named = [by_id[each] for each in _lease_ids_in_environment(member) if each in by_id]
        if found := [lease for lease in leases if lease.owner.pid == member] + named:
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


def outside_mib(device: Device, taken: int, leases: Callable[[], Sequence[LeaseRecord]]) -> int | None:
    """Return the MiB that processes outside any lease use on a busy device, or None if there are none.

    `taken` is the number of units that leases hold on it. An unknown amount counts as the whole device.
    `leases` is called only if needed, because it reads every lease's record.
    """
    used, pids = device.memory_used_mib, working_pids(device)
    if taken >= WHOLE_DEVICE:
        return None
    if taken == 0 or device.busy_reason:
        if used is None and pids and device.pid_memory_mib.keys() >= set(pids):
            return sum(device.pid_memory_mib.values())
        return WHOLE_DEVICE if used is None else used
    # Leases hold shares of the device. If its processes cannot all be looked up, only the memory beyond those
    # shares counts as outside use.
    unexplained = max(0, (used or 0) - device.idle_memory_mib - taken)
    live_leases = leases() if pids else ()
    unleased_pids = [pid for pid in pids if is_visible(pid) and not leases_of(pid, live_leases)]
    if unleased_pids:
        return max(
            unexplained, sum(device.pid_memory_mib.get(pid, used or WHOLE_DEVICE) for pid in unleased_pids)
        )
    if pids and all(map(is_visible, pids)):
        return None
    return unexplained or None
