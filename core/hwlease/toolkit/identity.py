"""Telling cards apart where a driver repeats a UUID or changes their indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hwlease.host import Host
from hwlease.records import Device


def without_repeated_uuids(devices: Sequence[Device]) -> list[Device]:
    """Return the devices without any UUID that several of them report, since it identifies none of them."""
    counts = Counter(device.uuid for device in devices)
    return [device if counts[device.uuid] == 1 else device.replace(uuid=None) for device in devices]


def by_original_index(host: Host, devices: Sequence[Device]) -> dict[int, Device]:
    """Return the devices by the index that each had at the first call with this host, for sampling power.

    When a card drops off the bus, the later cards may get lower indices (seen on Iluvatar's BI-V100 with
    driver 3.0.1). So a device is recognised by its PCI address, and by its index only if it has no address.
    """
    current = {device.pci or device.index: device for device in devices}
    if not (original := host.once(_original_indices)):
        original |= {key: device.index for key, device in current.items()}
    return {index: current[key] for key, index in original.items() if key in current}


def _original_indices(host: Host) -> dict[str | int, int]:
    """Create the map that `by_original_index` keeps through `host.once`."""
    return {}
