"""The message that tells a waiter why no device has room for its share of memory."""

from __future__ import annotations

from hwlease._base.units import format_mib
from hwlease.engine.placement.shares import describe_units
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.store.model import ClaimNames, DeviceOption


def describe_room(snapshot: StoreSnapshot) -> str:
    """Say how many devices have room for the request's share, and why the others have none."""
    demand, available, devices = snapshot.demand, snapshot.available, snapshot.candidates.devices
    usable = [[option for option in group if available.can_use(demand, option)] for group in demand.groups]
    count = max(len(available.fitting_together(group)) for group in usable)
    full = [option for option in demand.options if not available.can_use(demand, option)]

    def free_units(option: DeviceOption) -> int:
        used = available.taken(option.claim_names) + available.outside.get(option.claim_name, 0)
        return max(0, option.capacity_mib - used)

    text = f"{count} with room"
    if shareable := [option for option in full if devices[option.claim_name].shareable]:
        roomiest = max(shareable, key=free_units)
        most = describe_units(devices[roomiest.claim_name], free_units(roomiest))
        text += f", and at most {most} free on any other"
    if len(shareable) < len(full):
        text += ", as a device that allows one process takes only one share"
    if count < max(map(len, usable)) or any(_has_leased_sibling(snapshot, option) for option in full):
        text += ", counting all devices on one memory together"
    if excess_mib := max((snapshot.excess_mib.get(option.claim_name, 0) for option in full), default=0):
        text += f", with {format_mib(excess_mib)} in use beyond the shares on one device"
    return text


def _has_leased_sibling(snapshot: StoreSnapshot, option: DeviceOption) -> bool:
    taken, device = snapshot.unleased.taken, snapshot.candidates.devices[option.claim_name]
    return taken(option.claim_names) > taken(ClaimNames.of(device))
