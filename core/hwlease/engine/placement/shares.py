"""How much of a device there is to lease, and how much of it a request would take."""

from __future__ import annotations

from typing import NamedTuple

from hwlease._base.units import Share
from hwlease.engine.store.model import ClaimNames, DeviceOption, LeaseRecord
from hwlease.engine.store.ranges import WHOLE_DEVICE, WHOLE_RANGE, Ranges, size
from hwlease.records import Device


class Candidate(NamedTuple):
    """One device, what a request would take of it, and the units of it that may be claimed."""

    device: Device
    option: DeviceOption
    bounds: Ranges


def held_by_parent(parent: LeaseRecord, device: Device) -> Ranges | None:
    """Return the units of a device that the parent lease holds, or None if it holds none."""
    claim_names = ClaimNames.of(device)
    devices = parent.grant.devices
    return next(
        (device_grant.ranges for device_grant in devices if device_grant.claim_names.overlaps(claim_names)),
        None,
    )


def make_candidate(device: Device, share: Share | None, parent: LeaseRecord | None) -> Candidate:
    """Work out how much of a device there is to lease, and how much of it a request would take."""
    bounds = (held_by_parent(parent, device) if parent else None) or WHOLE_RANGE
    total_mib, units = device.memory_total_mib or 0, size(bounds)
    if units == WHOLE_DEVICE:
        # Shares stay below `WHOLE_DEVICE` units, because that many would look like an exclusive lease.
        capacity_mib, need_mib = min(total_mib, WHOLE_DEVICE - 1), None
    else:
        # The parent lease holds a share, so a request for the whole device gets all of that share.
        capacity_mib, need_mib = units, units
    if share:
        need_mib = share.mib_of(total_mib)
    return Candidate(device, DeviceOption(ClaimNames.of(device), capacity_mib, need_mib), bounds)


def can_be_divided(device: Device, share: Share) -> bool:
    """Return whether enough is known of a device's memory to give out this share of it."""
    return device.memory_total_mib is not None
