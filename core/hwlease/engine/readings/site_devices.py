"""Applying the site's `hwlease_adjust_devices` hooks to an inventory.

Each process runs the hooks on its own copy of a shared reading. So the shared reading holds only what the
driver said, and a change in the site's policy takes effect without a new reading.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from hwlease.framework import site_hooks, validation
from hwlease.framework.devices import driver_state, why_busy
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Device

_IDENTITY = ("backend", "key", "index", "visible_id", "uuid", "pci", "part", "memory_group")
"""The fields that a hook may not change, because claims and a job's variables are made from them."""


def adjust_devices(plugins: Plugins, inventory: Inventory) -> Inventory:
    """Return the inventory with the hooks' changes, or the same object if the hooks change nothing."""
    devices = inventory.devices
    for plugin in plugins.implementing("adjust_devices") if devices else ():
        accept = partial(accept_devices, plugin.name, devices)
        answer = site_hooks.ask(plugin, "adjust_devices", accept, plugins.environ, devices=list(devices))
        devices = devices if answer is None else answer
    if devices == inventory.devices:
        return inventory
    kept = {(device.backend, device.index) for device in devices}
    return inventory.replace(
        devices=devices,
        links=tuple(k for k in inventory.links if {(k.backend, k.a), (k.backend, k.b)} <= kept),
        sensors=tuple(
            sensor
            for sensor in inventory.sensors
            if not sensor.devices or any((sensor.backend, index) in kept for index in sensor.devices)
        ),
    )


def accept_devices(plugin: str, given: Sequence[Device], answer: Any) -> tuple[Device, ...]:
    """Validate a hook's answer. Return its devices in the order of `given`, with their `state` corrected."""
    if answer is None:
        return tuple(given)
    originals, accepted = {device.key: device for device in given}, {}
    for device in validation.devices(answer):
        if (original := originals.get(device.key)) is None:
            raise ValueError(f"it gave a device {device.index} that it was not given; use device.replace")
        if device is not original:
            if changed := [name for name in _IDENTITY if getattr(device, name) != getattr(original, name)]:
                raise ValueError(f"it changed the {changed[0]} of device {original.index}, which must stay")
            device = _with_state(plugin, original, device)
        accepted[device.key] = device
    return tuple(accepted[device.key] for device in given if device.key in accepted)


def _with_state(plugin: str, original: Device, device: Device) -> Device:
    """Make a device's fields agree, as when a hook set `state="unhealthy"` but not `healthy=False`."""
    marked = device.state if device.state != original.state else None
    if marked == "unhealthy" or device.healthy is False:
        device = device.replace(healthy=False, fault=device.fault or f"marked so by the {plugin} plugin")
    elif marked == "busy" and not why_busy(device):
        device = device.replace(busy_reason=f"marked busy by the {plugin} plugin")
    return device.replace(state="hidden" if "hidden" in (original.state, marked) else driver_state(device))
