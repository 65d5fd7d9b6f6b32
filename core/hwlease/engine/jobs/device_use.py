"""Dividing the processes that a driver lists on a device into one job's and all others."""

from __future__ import annotations

import os
from collections.abc import Callable, Set
from contextlib import suppress
from itertools import takewhile

from hwlease._base.container_pids import is_local_process
from hwlease._base.procfs import ancestors, sees_host_pids
from hwlease.engine.store.directory import Store
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.model import ClaimNames, Grant
from hwlease.engine.store.owner_pids import local_pid
from hwlease.errors import Error
from hwlease.framework.devices import memory_shows_use, working_pids
from hwlease.records import Device
from hwlease.watching import DeviceUse


class JobProcesses:
    """Recognises a job's processes.

    A job's processes descend from its keeper, which adopts the job's orphans. The processes of other jobs
    that `--in` has put inside this job's lease count too, or a reservation would always look idle.
    `holders_inside` returns the pids of those jobs' launchers.
    """

    def __init__(self, keeper_pid: int, holders_inside: Callable[[], Set[int]] = frozenset) -> None:
        self._keeper_pid, self._holders_inside = keeper_pid, holders_inside
        self._seen_on: dict[str, tuple[int, ...]] = {}
        """The job's processes at the last reading, by the key of their device."""

    def use_of(self, device: Device) -> DeviceUse:
        own = tuple(pid for pid in device.pids if self._is_own(pid, device))
        others = tuple(pid for pid in working_pids(device) if pid not in own)
        self._seen_on[device.key] = own
        if device.pids_fault or not (own or _shows_that_job_is_absent(device, others)):
            return DeviceUse(device)
        sizes = [device.pid_memory_mib.get(pid) for pid in own]
        return DeviceUse(device, own, others, None if None in sizes else sum(filter(None, sizes)))

    def _is_own(self, pid: int, device: Device) -> bool:
        if not os.path.exists(f"/proc/{pid}"):
            # A shared reading may be a few seconds old, and still list a process that has ended.
            return pid in self._seen_on.get(device.key, ())
        lineage = [pid, *ancestors(pid)]
        if self._keeper_pid not in lineage[1:] and self._holders_inside().isdisjoint(lineage):
            return False
        # In a container the driver may report the host's pid, which can equal the pid of an unrelated process
        # here. So if the device's nodes exist here, check that the process has one of them open.
        return not any(map(os.path.exists, device.files)) or is_local_process(pid, device.files)

    def has_own_lease(self, use: DeviceUse, store: Store) -> bool:
        """Return whether all of the job's processes on a device run under leases that the job took on it."""
        holders, keeper_pid = _holders_of(store, use.device), self._keeper_pid

        def is_under_lease(pid: int) -> bool:
            # Ignore the keeper's ancestors. An ancestor may hold a parent lease that includes the device, but
            # this job may use only the devices of its own leases.
            lineage = takewhile(lambda each: each != keeper_pid, [pid, *ancestors(pid)])
            return not holders.isdisjoint(lineage) or not os.path.exists(f"/proc/{pid}")

        return all(map(is_under_lease, use.job_pids or ()))


def _holders_of(store: Store, device: Device) -> set[int]:
    """Return the pids of the processes that hold a lease on a device."""
    names = ClaimNames.of(device)
    return _holders(store, lambda grant: any(held.claim_names.overlaps(names) for held in grant.devices))


def holders_inside(store: Store, lease_id: str) -> set[int]:
    """Return the pids of this user's processes that hold nested leases on the devices of a lease."""
    return _holders(store, lambda grant: lease_id in grant.device_scopes)


def _holders(store: Store, is_wanted: Callable[[Grant], bool]) -> set[int]:
    with suppress(Error), store.claims() as claims:
        leases = (each for each in read_live_leases(store, claims) if is_wanted(each.grant))
        return {pid for each in leases if each.uid == os.geteuid() and (pid := local_pid(each.owner))}
    return set()


def _shows_that_job_is_absent(device: Device, others: tuple[int, ...]) -> bool:
    """Return whether a device that lists no process of the job really has none."""
    if others:
        # In a container the driver may give the host's pids, so an unknown pid may be a process of the job.
        return sees_host_pids() or all(is_local_process(pid, device.files) for pid in others)
    # Some drivers never list processes, so an empty list counts only if the memory is idle too.
    return memory_shows_use(device) and (device.memory_used_mib or 0) <= device.idle_memory_mib


def unread(device: Device) -> DeviceUse:
    """Return the entry for a leased device that is missing from a reading, with all measurements cleared."""
    measured = dict.fromkeys(("memory_used_mib", "utilization", "power_w", "temperature_c"))
    return DeviceUse(device.replace(**measured, pids=(), passive_pids=(), pid_memory_mib={}))
