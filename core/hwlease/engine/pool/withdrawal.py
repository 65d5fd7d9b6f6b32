"""Finding out whether the site has taken a lease's device out of use, as `hwlease lab drain` does."""

from __future__ import annotations

from hwlease.engine.pool.lease import Lease
from hwlease.engine.readings.site_devices import adjust_devices


def has_withdrawn_device(lease: Lease) -> bool:
    """Return whether the site's hooks now drop or mark a device of the lease. No driver is asked."""
    before = lease._inventory
    now = adjust_devices(lease._hardware.plugins, before)
    states_before, states_now = ({each.key: each.state for each in one.devices} for one in (before, now))
    return any(states_now.get(device.key) != states_before[device.key] for device in lease.devices)
