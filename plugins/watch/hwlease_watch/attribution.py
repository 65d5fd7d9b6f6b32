"""Deciding how much of a device's load and used memory belongs to the job."""

from __future__ import annotations

from hwlease import Device, DeviceUse, LeaseInfo


def is_simulated(device: Device) -> bool:
    return device.backend == "sim"


def label(device: Device) -> str:
    """Return a name such as `cuda:0`, or `cuda:0/3.0` for a part of a card."""
    return f"{device.backend}:{device.index}" + ("" if device.part is None else f"/{device.part}")


class Attribution:
    """Knows which devices of a lease are shared, and so may show the load and memory of other jobs.

    On a device that is not shared, the job is credited with what its own processes use if the driver lists
    them. Otherwise all of the device's load and memory count as the job's, because the job may have asked a
    daemon to do its work, as with `docker run`, and the daemon's processes do not descend from the job.
    """

    def __init__(self, lease: LeaseInfo) -> None:
        self._is_share = lease.memory_fraction is not None
        self._pids_at_grant = {each.key: set(each.pids) - set(each.passive_pids) for each in lease.devices}
        self._with_unseen_user = {
            each.key
            for each in lease.devices
            if not self._pids_at_grant[each.key] and (each.memory_used_mib or 0) > each.idle_memory_mib
        }
        """The keys of the devices that had memory in use, but no listed process, when they were leased.

        The user of that memory may be a process in another container.
        """

    def is_shared(self, device: Device) -> bool:
        # With `--allow busy`, even an exclusive lease can get a device that other processes are using. The
        # device counts as shared for as long as any of those processes may still be on it.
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
