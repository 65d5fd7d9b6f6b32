"""Deciding how much of what a device shows is the job's."""

from __future__ import annotations

from hwlease import Device, DeviceUse, LeaseInfo


def is_simulated(device: Device) -> bool:
    return device.backend == "sim"


def label(device: Device) -> str:
    """Return a name such as `cuda:0`, or `cuda:0/3.0` for a part of a card."""
    return f"{device.backend}:{device.index}" + ("" if device.part is None else f"/{device.part}")


class Attribution:
    """Knows which devices of a lease are shared, and so may show the load and memory of other jobs.

    On any other device everything counts as the job's, unless the job's own processes are listed there. The
    job may have asked a daemon to do its work, as with `docker run`, whose processes do not descend from it.
    """

    def __init__(self, lease: LeaseInfo) -> None:
        self._is_share = lease.memory_fraction is not None
        self._pids_at_grant = {each.key: set(each.pids) - set(each.passive_pids) for each in lease.devices}
        self._with_unseen_user = {
            each.key
            for each in lease.devices
            if not self._pids_at_grant[each.key] and (each.memory_used_mib or 0) > each.idle_memory_mib
        }
        """The devices that were in use at the grant by an unlisted process, as of another container."""

    def is_shared(self, device: Device) -> bool:
        # A whole device is shared too while it may have a process from before the grant (`--allow busy`).
        earlier = self._pids_at_grant[device.key]
        may_remain = bool(earlier and device.pids_fault) or not earlier.isdisjoint(device.pids)
        return self._is_share or may_remain or device.key in self._with_unseen_user

    def may_show_others_load(self, use: DeviceUse) -> bool:
        """Return whether the utilization may be another job's. Drivers give one figure for a whole device."""
        if use.device.key in self._with_unseen_user:
            return True
        return (self.is_shared(use.device) or bool(use.job_pids)) and use.other_pids != ()

    def memory_mib(self, use: DeviceUse) -> int | None:
        """Return the job's memory on a device, or None if that is unknown."""
        device = use.device
        if self.is_shared(device) or (use.job_pids and use.job_memory_mib is not None):
            return use.job_memory_mib
        is_hosts_ram = device.memory_total_mib and device.idle_memory_mib >= device.memory_total_mib
        return None if is_hosts_ram else device.memory_used_mib
