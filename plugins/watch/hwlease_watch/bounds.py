"""Finding a job that is over its share, or on a device outside its lease."""

from __future__ import annotations

from collections.abc import Iterator

import hwlease
from hwlease import Device, DeviceUse, JobReading, LeaseInfo
from hwlease_watch.attribution import is_simulated, label


class Bounds:
    """Compares a job with its lease. Only the processes that are known to be the job's own count."""

    def __init__(self, lease: LeaseInfo) -> None:
        self._lease = lease
        self._last_seen: set[tuple[str, str]] = set()
        self._reported_kinds: set[str] = set()

    def new_breaches(self, reading: JobReading) -> list[str]:
        """Return a description of each breach of the lease that two readings in a row show.

        There are two kinds of breach: using more than the share, and using a device outside the lease. Each
        kind is reported only once for a job.
        """
        seen, confirmed = set(), []
        for kind, device, description in self._breaches(reading):
            seen.add((kind, device.key))
            if (kind, device.key) in self._last_seen and kind not in self._reported_kinds:
                self._reported_kinds.add(kind)
                confirmed.append(description)
        self._last_seen = seen
        return confirmed

    def _breaches(self, reading: JobReading) -> Iterator[tuple[str, Device, str]]:
        for use in reading.devices:
            share_mib, used_mib = self._share_mib(use.device), use.job_memory_mib
            if share_mib and used_mib and used_mib > share_mib:
                share, used = map(hwlease.toolkit.format_mib, (share_mib, used_mib))
                if used == share:
                    used = f"{used_mib - share_mib} MiB more"
                yield "share", use.device, f"over its share of {share} on {label(use.device)}, with {used}"
        for use in reading.outside:
            if _is_at_work(use, reading):
                yield "outside", use.device, f"on {label(use.device)}, which is outside its lease"

    def doubts(self, reading: JobReading) -> Iterator[str]:
        """Yield each reason why this reading cannot show whether the job keeps to its lease.

        Each is worded to follow "cannot judge" in a warning.
        """
        if reading.fault:
            yield "whether the job keeps to its lease while the driver fails"
            return
        for use in (each for each in reading.devices if not is_simulated(each.device)):
            name = label(use.device)
            if use.job_pids is None:
                yield f"whether the job keeps to its lease while its processes on {name} cannot be identified"
            elif self._lease.memory_fraction and (
                use.job_memory_mib is None or not self._share_mib(use.device)
            ):
                yield f"whether the job keeps to its share, as {name} gives too few figures for memory"

    def _share_mib(self, device: Device) -> int | None:
        """Return the size of the job's share, or None if it has the whole device or the size is unknown."""
        lease = self._lease
        if lease.memory_fraction and not lease.memory_mib and device.memory_total_mib:
            return int(lease.memory_fraction * device.memory_total_mib)
        return lease.memory_mib


def _is_at_work(outside: DeviceUse, reading: JobReading) -> bool:
    """Return whether the job uses a device outside its lease, and is not merely listed there."""
    pids = set(outside.job_pids or ()) - set(outside.device.passive_pids)
    if outside.job_memory_mib is None:
        # WSL2 gives no memory figures for processes, and lists every process on every GPU. So without a
        # figure, a process that is also listed on a leased device is no evidence of work on this one.
        pids -= {pid for use in reading.devices for pid in use.device.pids}
    return bool(pids) and outside.job_memory_mib != 0
