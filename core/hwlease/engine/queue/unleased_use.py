"""Telling the processes on a device that belong to leases from those that do not."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from hwlease._base.procfs import ancestors
from hwlease.engine.store.format1 import LeaseRecord
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.devices import working_pids
from hwlease.records import Device

_FIRST_PID_NAMESPACE = "pid:[4026531836]"


def sees_host_pids() -> bool:
    """Drivers report the host's pids, which mean nothing, or something else, in a container."""
    try:
        return os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE
    except OSError:
        return False


def is_visible(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def leases_of(pid: int, holders: Sequence[LeaseRecord]) -> list[LeaseRecord]:
    """The leases that a process may belong to: several where it, or its scheduler, holds many."""
    by_id = {holder.owner.id: holder for holder in holders}
    for member in (pid, *ancestors(pid)):
        named = [by_id[each] for each in _lease_ids_in_environment(member) if each in by_id]
        if found := [holder for holder in holders if holder.owner.pid == member] + named:
            return found
    return []


def _lease_ids_in_environment(pid: int) -> Iterator[str]:
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = file.read().split(b"\0")
    except OSError:  # another user's
        return
    yield from (entry[11:].decode(errors="replace") for entry in entries if entry.startswith(b"HWLEASE_ID="))


def outside_mib(device: Device, taken: int, holders: Callable[[], Sequence[LeaseRecord]]) -> int | None:
    """The memory that outside processes use on a device that looks busy; None if there are none.

    `taken` is what leases hold of it. Memory that is not known is taken to be all of it.
    """
    used, pids = device.memory_used_mib, working_pids(device)
    if taken >= WHOLE_DEVICE:
        return None
    if taken == 0 or device.busy_reason:
        if used is None and pids and device.pid_memory_mib.keys() >= set(pids):
            return sum(device.pid_memory_mib.values())
        return WHOLE_DEVICE if used is None else used
    unexplained = max(0, (used or 0) - device.idle_memory_mib - taken)
    living = holders() if pids else ()
    strangers = [pid for pid in pids if is_visible(pid) and not leases_of(pid, living)]
    if strangers:
        return max(
            unexplained, sum(device.pid_memory_mib.get(pid, used or WHOLE_DEVICE) for pid in strangers)
        )
    if pids and all(map(is_visible, pids)):
        return None
    return unexplained or None
