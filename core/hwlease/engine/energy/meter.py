"""`Meter`, which measures the energy of any part of a Python program."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from hwlease._base.linux import require_linux
from hwlease.engine.affinity.partition import leased_cpus
from hwlease.engine.energy.outsiders import LeaseMembers
from hwlease.engine.energy.plan import SensorPlan, plan
from hwlease.engine.energy.shared_sampler import SharedSampler
from hwlease.engine.energy.window import Window
from hwlease.engine.readings.hardware import Hardware
from hwlease.errors import UsageError
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device


class Meter:
    """Reads the energy sensors of the CPU packages and of some devices, for windows to measure with.

    A background thread reads the sensors until `close()` or the end of the `with` block, so a counter may
    wrap any number of times during a window. A sensor that is absent or unreadable raises no error:
    the window reports it in `missing`.

    Args:
        devices: The devices to measure, as `Device` records, keys or indices. The default is the devices of
            this process's lease or, without a lease, all visible devices.
        plugins: Modules to load as plugins, besides the installed ones.

    Raises:
        UsageError: `devices` is not a list, names an unknown device, or has an index that several devices
            share.
    """

    def __init__(
        self, *, devices: Iterable[Device | str | int] | None = None, plugins: Sequence[str] = ()
    ) -> None:
        require_linux("Meter")
        if devices is not None and (isinstance(devices, str) or not isinstance(devices, Iterable)):
            raise UsageError(f"devices= takes a list of devices, keys or indices, not {devices!r}")
        self._hardware = Hardware(plugins)
        try:
            sensor_plan = _plan_sensors(self._hardware, devices)
        finally:
            # End the fork server now. It starts again only if a sensor must be read in a probe.
            self._hardware.close()
        self._shared = SharedSampler(sensor_plan, self._hardware.probes)
        self._shared.start()

    def window(self, name: str | None = None) -> Window:
        """Return a new window. Enter it with `with`, or decorate a function with it.

        Args:
            name: A label, which appears in the window's `to_dict()` and `repr()`.

        Raises:
            UsageError: The method was used as a decorator without its parentheses.
        """
        if callable(name):
            raise UsageError("write `@meter.window()`, with the parentheses")
        return Window(self._shared, name)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The CPU's `model`, `vendor` and `flags`, or an empty dict if they are unknown.

        The first use on a host takes about a second. After that the answer comes from a cache.
        """
        from hwlease.engine.readings.cpu_model import read_cpu_model

        return read_cpu_model(wait=True) or {}

    def close(self) -> None:
        """Stop reading the sensors. Windows keep their figures, and one that is still open is incomplete."""
        with self._shared.lock:
            self._shared.close()
            self._hardware.close()

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _plan_sensors(hardware: Hardware, devices: Iterable[Device | str | int] | None) -> SensorPlan:
    """Choose the sensors to read. A device that should be measured but was not found counts as uncovered."""
    plugins = hardware.plugins
    setting = os.environ.get("HWLEASE_DEVICES")
    leased = None if setting is None else [key for key in setting.split(",") if key]
    requested = leased if devices is None else list(devices)
    inventory = hardware.read(ReadOptions(sensors=True), only=() if requested == [] else None)
    absent: list[tuple[str, str]] = []
    if devices is not None:
        chosen = [_find_device(inventory, each) for each in requested or ()]
    elif leased is not None:
        chosen = [device for device in inventory.devices if device.key in leased]
        found = {device.key for device in chosen}
        absent = [(f"device {key}", "no plugin found it") for key in leased if key not in found]
    else:
        chosen = [device for device in inventory.devices if device.state != "hidden"]
        absent = [
            (f"{backend.name} devices", backend.detail)
            for backend in inventory.backends
            if backend.status in FAULTY
            and backend.name in plugins.detected
            and plugins.loaded[backend.name].implements("enumerate")
        ]
    exclusive = not os.environ.get("HWLEASE_MEMORY_FRACTION") and all(d.key in (leased or ()) for d in chosen)
    members = LeaseMembers(os.getpid(), os.environ.get("HWLEASE_ID"))
    cpus = leased_cpus(os.environ)
    planned = plan(plugins, inventory, chosen, exclusive, cpus, has_outsider=members.share_with_outsider)
    return planned._replace(uncovered=(*planned.uncovered, *absent), lease_id=members.lease_id)


def _find_device(inventory: Inventory, given: Device | str | int) -> Device:
    name = given.key if isinstance(given, Device) else given
    matches = [device for device in inventory.devices if name in (device.key, device.index)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        keys = ", ".join(device.key for device in matches)
        raise UsageError(f"several devices have the index {name}; give one of their keys: {keys}")
    raise UsageError(f"there is no device {name!r:.80} to measure; `hwlease ls` lists the devices")
