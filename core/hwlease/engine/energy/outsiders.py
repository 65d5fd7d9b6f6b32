"""Finding the devices that a process outside the lease uses. Their energy is not the lease's own."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from hwlease._base.procfs import ancestors, sees_host_pids
from hwlease.framework.devices import working_pids
from hwlease.framework.plugin import PluginFailure
from hwlease.records import Device

SHORTEST_PAUSE_S = 2.0
PAUSE_PER_SECOND_OF_LISTING = 200
"""Listing the devices can take a second with a vendor's tool. This keeps it to 0.5% of a job's time."""


class LeaseMembers(NamedTuple):
    """What tells the processes of a lease from all others."""

    pid: int
    """This process and its descendants belong to the lease."""
    lease_id: str | None
    """So do the processes whose `HWLEASE_ID` is this, and their descendants."""

    def share_with_outsider(self, device: Device) -> bool:
        """Return whether a process that does not belong to the lease is at work on a device."""
        return any(map(self._is_outsider, working_pids(device)))

    def _is_outsider(self, pid: int) -> bool:
        if not os.path.exists(f"/proc/{pid}"):
            # On the host, `hidepid` hides only other users' processes. In a container the driver gives the
            # host's pids, so even the lease's own processes cannot be looked up.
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
        self, members: LeaseMembers, indices: set[int], list_devices: Callable[[], Sequence[Device]]
    ) -> None:
        self._members, self._indices, self._list_devices = members, indices, list_devices
        self._due = time.monotonic() + SHORTEST_PAUSE_S / 2

    def look_if_due(self) -> set[int] | None:
        """Return the indices of the devices that have an outside process, or None if it did not look."""
        began, found = time.monotonic(), None
        if began < self._due or not self._indices:
            return None
        with suppress(PluginFailure, OSError):
            suspected = self._with_outsiders(self._indices)
            # One of the lease's own processes may have ended just after the driver listed it, so look twice.
            found = suspected and self._with_outsiders(suspected)
        ended = time.monotonic()
        self._due = ended + max(SHORTEST_PAUSE_S, PAUSE_PER_SECOND_OF_LISTING * (ended - began))
        return found

    def _with_outsiders(self, indices: set[int]) -> set[int]:
        devices = (device for device in self._list_devices() if device.index in indices)
        return {device.index for device in devices if self._members.share_with_outsider(device)}
