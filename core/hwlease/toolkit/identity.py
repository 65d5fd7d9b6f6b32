"""Telling cards apart where a driver repeats a UUID or changes their indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest

from hwlease.records import Device, Sensor


def without_repeated_uuids(devices: Sequence[Device]) -> list[Device]:
    """Return the devices, with `uuid` set to None wherever several of them report the same UUID."""
    counts = Counter(device.uuid for device in devices)
    return [device if counts[device.uuid] == 1 else device.replace(uuid=None) for device in devices]


def current_indices(sensor: Sensor, address_at: Callable[[int], str | None]) -> list[int]:
    """Return the indices that a sensor's devices have now, leaving out those that have gone.

    When a card drops off the bus, the later cards may get lower indices (seen on Iluvatar's BI-V100 with
    driver 3.0.1). So a device is recognised by its PCI address, and by its index only if that is unknown.

    Args:
        sensor: A sensor that `hwlease_read_energy` was given.
        address_at: A function that returns the PCI address of the card that has an index now, or None.
    """
    found = []
    for original, address in zip_longest(sensor.devices, sensor.addresses):
        matches = (index for index in range(original, -1, -1) if not address or address_at(index) == address)
        if (index := next(matches, None)) is not None:
            found.append(index)
        elif address_at(original) is None:
            found.append(original)
    return found


def watts_by_sensor(sensors: Sequence[Sensor], devices: Sequence[Device]) -> dict[str, float]:
    """Return each sampled sensor's watts by its id, from the first of its devices that reports power.

    Args:
        sensors: The sensors that `hwlease_read_energy` was given.
        devices: The devices as they are now. Only `index`, `pci` and `power_w` are used.
    """
    addresses = {device.index: device.pci for device in devices}
    watts = {device.index: device.power_w for device in devices}
    return {
        sensor.id: power
        for sensor in sensors
        if sensor.method == "sampled"
        and (power := next(filter(None, map(watts.get, current_indices(sensor, addresses.get))), None))
    }
