"""Energy of any stretch of a Python program."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.linux import require_linux
from hwlease.engine.affinity.partition import leased_cpus
from hwlease.engine.energy.plan import SensorPlan, plan
from hwlease.engine.energy.sampler import Sampler
from hwlease.engine.energy.window import Window
from hwlease.engine.readings.hardware import Hardware
from hwlease.errors import UsageError
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

FIRST_READING_TIMEOUT_S = 5

_meters: weakref.WeakSet[Meter] = weakref.WeakSet()


class Meter:
    """Reads the sensors in the background until `close()`, so that a window of any length is measured.

    It covers the CPU packages and `devices`, given as records, keys or indices. The default is the devices
    of this process's lease, or without a lease all that are visible.
    """

    def __init__(
        self, *, devices: Iterable[Device | str | int] | None = None, plugins: Sequence[str] = ()
    ) -> None:
        require_linux("Meter")
        if devices is not None and (isinstance(devices, str) or not isinstance(devices, Iterable)):
            raise UsageError(f"devices= takes a list of devices, keys or indices, not {devices!r}")
        self._hardware = Hardware(plugins)
        try:
            self._plan = _plan(self._hardware, devices)
        finally:
            self._hardware.close()  # a meter that needs no probe keeps no helper
        self._lock = threading.RLock()
        self._closed = False
        self._sampler: Sampler | None = None
        _meters.add(self)
        self._start()

    def _start(self) -> Sampler:
        if self._closed:
            raise UsageError("this Meter is closed; open windows inside its `with` block")
        sampler = self._sampler = Sampler(self._plan, self._hardware.probes, long_lived=True)
        weakref.finalize(self, sampler.stop).atexit = False
        sampler.start()
        sampler.snapshot(FIRST_READING_TIMEOUT_S)
        return sampler

    def window(self, name: str | None = None) -> Window:
        """A stretch to measure: enter it with `with`, or decorate a function with it."""
        if callable(name):
            raise UsageError("write `@meter.window()`, with the parentheses")
        return Window(self, name)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The CPU's model. The first use on a host takes a second or so; after that it is cached."""
        from hwlease.engine.readings.cpu_model import read_cpu_model

        return read_cpu_model(wait=True) or {}

    def close(self) -> None:
        with self._lock:
            sampler, self._sampler, self._closed = self._sampler, None, True
            if sampler:
                sampler.close()
            self._hardware.close()

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _start_afresh_in_child() -> None:
    """A child has neither the thread nor the descriptors, so its first window starts a sampler of its own."""
    for meter in _meters:
        meter._lock = threading.RLock()
        if meter._sampler:
            meter._sampler.disown()
        meter._sampler = None


register_own_fork_hooks(child=_start_afresh_in_child)


def _plan(hardware: Hardware, devices: Iterable[Device | str | int] | None) -> SensorPlan:
    plugins = hardware.plugins
    setting = os.environ.get("HWLEASE_DEVICES")
    leased = None if setting is None else [key for key in setting.split(",") if key]
    wanted = leased if devices is None else list(devices)
    inventory = hardware.read(ReadOptions(sensors=True), only=() if wanted == [] else None)
    absent: list[tuple[str, str]] = []
    if devices is not None:
        chosen = [_named(inventory, each) for each in wanted or ()]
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
    exclusive = not os.environ.get("HWLEASE_MEMORY_MIB") and all(d.key in (leased or ()) for d in chosen)
    planned = plan(plugins, inventory, chosen, exclusive, leased_cpus(os.environ))
    return planned._replace(uncovered=(*planned.uncovered, *absent))


def _named(inventory: Inventory, wanted: Device | str | int) -> Device:
    name = wanted.key if isinstance(wanted, Device) else wanted
    matches = [device for device in inventory.devices if name in (device.key, device.index)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        keys = ", ".join(device.key for device in matches)
        raise UsageError(f"several devices have the index {name}; give one of their keys: {keys}")
    raise UsageError(f"there is no device {name!r:.80} to measure; `hwlease ls` lists the devices")
