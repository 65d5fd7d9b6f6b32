"""Choosing the devices and sensors of a Meter, and those of a window that measures only some of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from hwlease.engine.affinity.partition import leased_cpus
from hwlease.engine.energy.outsiders import LeaseMembers
from hwlease.engine.energy.plan import SensorPlan, plan
from hwlease.engine.readings.hardware import Hardware
from hwlease.errors import UsageError
from hwlease.framework.inventory import FAULTY
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

DeviceNames = Iterable[Device | str | int]


class MeterPlan:
    """The devices that a Meter measures, and their sensors. The constructor reads the hardware.

    A device that should be measured but was not found is listed in the result's `missing`.
    """

    def __init__(self, hardware: Hardware, devices: DeviceNames | None) -> None:
        plugins = self._plugins = hardware.plugins
        setting = os.environ.get("HWLEASE_DEVICES")
        leased = None if setting is None else [key for key in setting.split(",") if key]
        requested = leased if devices is None else _as_list(devices)
        inventory = hardware.read(ReadOptions(sensors=True), only=() if requested == [] else None)
        absent: list[tuple[str, str]] = []
        if devices is not None:
            chosen = [_find_device(inventory.devices, each) for each in requested or ()]
        elif leased is not None:
            chosen = [device for device in inventory.devices if device.key in leased]
            found = {device.key for device in chosen}
            absent = [(f"device {key}", "no plugin found it") for key in leased if key not in found]
        else:
            chosen = [device for device in inventory.devices if device.state != "hidden"]
            if not all(device.integrated for device in inventory.devices):
                # On a host that has cards, an integrated GPU is measured only if the caller names it, just as
                # it is leased only on request.
                chosen = [device for device in chosen if not device.integrated]
            absent = [
                (f"{backend.name} devices", backend.detail)
                for backend in inventory.backends
                if backend.status in FAULTY
                and backend.name in plugins.detected
                and plugins.loaded[backend.name].implements("enumerate")
            ]
        is_share = any(map(os.environ.get, ("HWLEASE_MEMORY_MIB", "HWLEASE_MEMORY_FRACTION")))
        exclusive = not is_share and all(device.key in (leased or ()) for device in chosen)
        members = LeaseMembers(os.getpid(), os.environ.get("HWLEASE_ID"))
        cpus = leased_cpus(os.environ)
        planned = plan(plugins, inventory, chosen, exclusive, cpus, has_outsider=members.share_with_outsider)
        self.sensors = planned._replace(uncovered=(*planned.uncovered, *absent), lease_id=members.lease_id)
        self._inventory, self._devices = inventory, {device.key: device for device in chosen}

    def sensors_for(self, devices: DeviceNames) -> SensorPlan:
        """Return the plan of a window over some of the meter's devices. The hardware is not read."""
        chosen = [self._measured_device(each) for each in _as_list(devices)]
        # The work on the meter's other devices uses the same CPUs, so a package is not this window's alone.
        cpus = self.sensors.cpus if {device.key for device in chosen} == set(self._devices) else ()
        planned = plan(self._plugins, self._inventory, chosen, True, cpus, has_outsider=lambda _: False)
        shared = [sensor for sensor in planned.scopes if self.sensors.scopes[sensor] == "shared"]
        return planned._replace(scopes={**planned.scopes, **dict.fromkeys(shared, "shared")})

    def _measured_device(self, given: Device | str | int) -> Device:
        measured = list(self._devices.values())
        device = _find_device(measured if _matches(measured, given) else self._inventory.devices, given)
        if device.key not in self._devices:
            raise UsageError(
                f"this Meter does not measure {device.backend} device {device.index}; "
                "include it in Meter(devices=...)"
            )
        return device


def _as_list(devices: DeviceNames) -> list[Device | str | int]:
    if isinstance(devices, str) or not isinstance(devices, Iterable):
        raise UsageError(f"devices= takes a list of devices, keys or indices, not {devices!r:.80}")
    return list(devices)


def _matches(devices: Sequence[Device], given: Device | str | int) -> list[Device]:
    name = given.key if isinstance(given, Device) else given
    found = [device for device in devices if name in (device.key, device.index)]
    # If a card and another vendor's integrated GPU have the same index, the index means the card.
    return [device for device in found if not device.integrated] or found


def _find_device(devices: Sequence[Device], given: Device | str | int) -> Device:
    matches = _matches(devices, given)
    if len(matches) == 1:
        return matches[0]
    if matches:
        keys = ", ".join(device.key for device in matches)
        raise UsageError(f"several devices have the index {given}; give one of their keys: {keys}")
    name = given.key if isinstance(given, Device) else given
    raise UsageError(f"there is no device {name!r:.80} to measure; `hwlease ls` lists the devices")
