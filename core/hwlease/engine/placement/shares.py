"""How much of a device there is to lease, and how much of it a request would take."""

from typing import NamedTuple

from hwlease._base.units import Share, format_mib
from hwlease.engine.store.model import ClaimNames, DeviceOption, LeaseRecord
from hwlease.engine.store.ranges import UNSIZED_UNITS, WHOLE_DEVICE, WHOLE_RANGE, Ranges, size
from hwlease.records import Device


class Candidate(NamedTuple):
    """A device, the amount of it that a request would take, and the lock ranges that may be claimed."""

    device: Device
    option: DeviceOption
    bounds: Ranges


def held_by_parent(parent: LeaseRecord, device: Device) -> Ranges | None:
    """Return the lock ranges of a device that the parent lease holds, or None if it lacks the device."""
    claim_names = ClaimNames.of(device)
    devices = parent.grant.devices
    return next(
        (device_grant.ranges for device_grant in devices if device_grant.claim_names.overlaps(claim_names)),
        None,
    )


def make_candidate(device: Device, share: Share | None, parent: LeaseRecord | None) -> Candidate:
    """Work out how much of a device there is to lease, and how much of it a request would take."""
    bounds = (held_by_parent(parent, device) if parent else None) or WHOLE_RANGE
    total_mib, units = device.memory_total_mib or UNSIZED_UNITS, size(bounds)
    if units == WHOLE_DEVICE:
        # Shares must add up to less than `WHOLE_DEVICE`, or they would look like an exclusive lease.
        capacity_mib = min(total_mib, WHOLE_DEVICE - 1) if share or device.memory_total_mib else 0
        need_mib = None
    else:
        # The parent lease holds a share, so a request for the whole device gets all of that share.
        capacity_mib, need_mib = units, units
    if share:
        need_mib = share.mib_of(total_mib)
    if need_mib is not None and not device.shareable:
        # The device allows only one process. Shrinking its capacity to this share makes every share claim the
        # device's first units, so any two shares collide.
        capacity_mib = min(capacity_mib, need_mib)
    claim_names = claim_names_for(device, is_share=need_mib is not None)
    if units < WHOLE_DEVICE:
        # Inside a parent's share, do not check the other devices of the memory group. The parent already has
        # separate memory on each of its devices, so nested shares of two of them cannot conflict.
        claim_names = claim_names._replace(checked=ClaimNames.of(device).checked)
    return Candidate(device, DeviceOption(claim_names, capacity_mib, need_mib), bounds)


def claim_names_for(device: Device, *, is_share: bool) -> ClaimNames:
    """Return the names under which a share of a device, or the whole of it, is claimed."""
    claim_names = ClaimNames.of(device)
    return claim_names.in_memory_group(device.memory_group, is_share) if device.memory_group else claim_names


def can_be_divided(device: Device, share: Share) -> bool:
    """Return whether a share can be sized. `20G` needs a device of known size, but `25%` does not."""
    return bool(device.memory_total_mib) or share.is_percentage


def fraction_of(device: Device, units: int) -> float:
    """Return a share as a fraction of its device, rounded down so that it never exceeds the share."""
    return units * 10_000 // (device.memory_total_mib or UNSIZED_UNITS) / 10_000


def describe_units(device: Device, units: int) -> str:
    """Return an amount of a device as text such as `20 GiB`, or `25%` if the device's size is unknown."""
    return format_mib(units) if device.memory_total_mib else f"{units * 100 / UNSIZED_UNITS:g}%"
