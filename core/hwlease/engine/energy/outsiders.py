"""Finding the devices that a process outside the lease uses. Their energy is not the lease's own."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from hwlease._base.procfs import ancestors, sees_host_pids
from hwlease.framework.devices import working_pids
from hwlease.framework.plugin import PluginFailure
from hwlease.records import Device

if TYPE_CHECKING:
    from hwlease.engine.readings.shared import SharedReading

SHORTEST_PAUSE_S = 2.0
_OLDEST_READING_S = 10
"""A check uses another job's reading of the devices if that is no older than this."""
PAUSE_PER_SECOND_OF_LISTING = 200
"""The pause between checks, as a multiple of the time that one listing of the devices takes.

A vendor's tool can take a second. This factor limits the listing to 0.5% of a job's time.
"""


class LeaseMembers(NamedTuple):
    """What tells the processes of a lease from all others."""

    pid: int
    """The process with this pid belongs to the lease, and so do its descendants."""
    lease_id: str | None
    """Processes that have this `HWLEASE_ID` belong to the lease too, with their descendants."""

    def share_with_outsider(self, device: Device) -> bool:
        """Return whether a process that does not belong to the lease is at work on a device."""
        return any(self._is_outsider(pid, device) for pid in working_pids(device))

    def _is_outsider(self, pid: int, device: Device) -> bool:
        from hwlease._base.container_pids import is_local_process

        if not is_local_process(pid, device.files):
            # The process cannot be looked up. On the host that means another user's process, which `hidepid`
            # hides. In a container it means nothing, since the driver gives the host's pids even for the
            # lease's own processes.
            return sees_host_pids()
        lineage = [pid, *ancestors(pid)]
        return self.pid not in lineage and not any(map(self._has_lease_id, lineage))

    def _has_lease_id(self, pid: int) -> bool:
        if not self.lease_id:
            return False
        import psutil

        try:
            return psutil.Process(pid).environ().get("HWLEASE_ID") == self.lease_id
        except psutil.Error:
            return False


class OutsiderWatch:
    """Lists one backend's devices from time to time, to notice outside processes that arrive during a job."""

    def __init__(
        self,
        members: LeaseMembers,
        addresses: Mapping[int, str | None],
        read: Callable[[float], SharedReading],
    ) -> None:
        """`addresses` has the PCI address of each device to watch, by the index that it had at the start.

        `read` returns a reading that began at or after a monotonic time. Other jobs may have taken it.
        """
        self._members, self._addresses, self._read = members, addresses, read
        self._checked_at, self._pause_s = time.monotonic(), SHORTEST_PAUSE_S / 2

    def check_if_due(self) -> set[int] | None:
        """Return the indices of the devices that have an outside process, or None if no check was made."""
        if time.monotonic() < self._checked_at + self._pause_s or not self._addresses:
            return None
        found, self._pause_s = None, SHORTEST_PAUSE_S
        with suppress(PluginFailure, OSError):
            suspected = self._with_outsiders(
                set(self._addresses), max(self._checked_at, time.monotonic() - _OLDEST_READING_S)
            )
            # A process of the lease that ended just after the driver listed it looks like an outsider. So
            # confirm a suspicion with a second reading.
            found = suspected and self._with_outsiders(suspected, time.monotonic())
        self._checked_at = time.monotonic()
        return found

    def _with_outsiders(self, indices: set[int], since: float) -> set[int]:
        reading = self._read(since)
        self._pause_s = max(SHORTEST_PAUSE_S, PAUSE_PER_SECOND_OF_LISTING * reading.took_s)
        if isinstance(reading.outcome, PluginFailure):
            raise reading.outcome
        devices = reading.outcome.devices
        return {
            index
            for index in indices
            if any(map(self._members.share_with_outsider, self._devices_that_had(index, devices)))
        }

    def _devices_that_had(self, index: int, devices: Sequence[Device]) -> list[Device]:
        """Return the card that had `index` at the start, and its slices.

        Indices shift when an earlier card drops off the bus. The card is then found by its PCI address.
        """
        address = self._addresses[index]
        unmoved = [
            each for each in devices if each.index == index and (not address or each.pci in (address, None))
        ]
        return unmoved or [each for each in devices if address and each.pci == address]
