"""Which sensors speak for a job, and measuring it. Every launch imports this, and little more."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hwlease.engine.energy.result import Energy, Outcomes, Scope, SensorEnergy
from hwlease.framework.inventory import FAULTY

if TYPE_CHECKING:
    from hwlease._base.entry_points import EntryPoint
    from hwlease.framework.inventory import Inventory
    from hwlease.framework.manager import Plugins
    from hwlease.records import Device, Sensor


class SensorPlan(NamedTuple):
    scopes: Mapping[Sensor, Scope]
    uncovered: tuple[tuple[str, str], ...]
    """The parts that have no sensor, each with the reason."""
    entry_points: Mapping[str, EntryPoint]
    """The plugins of the sensors, by backend."""
    environ: Mapping[str, str]

    @property
    def readable(self) -> list[Sensor]:
        return [sensor for sensor in self.scopes if sensor.fault is None]

    def energy(self, outcomes: Outcomes) -> Energy:
        """The result, given the outcome of each readable sensor."""
        sensors = []
        for sensor, scope in self.scopes.items():
            joules, fault = outcomes.get((sensor.backend, sensor.id)) or (None, _unreadable(sensor))
            sensors.append(
                SensorEnergy(
                    sensor.id,
                    sensor.name,
                    joules,
                    sensor.in_total,
                    sensor.method,
                    scope,
                    sensor.backend,
                    fault,
                )
            )
        return Energy.of(sensors, self.uncovered)


def _unreadable(sensor: Sensor) -> str:
    return f"{sensor.fault}; `hwlease doctor` shows the fix" if sensor.fix else str(sensor.fault)


def plan(
    plugins: Plugins, inventory: Inventory, devices: Sequence[Device], exclusive: bool, cpus: Collection[int]
) -> SensorPlan:
    """Pick the sensors of these devices and of the host itself. `cpus` are the leased ones, if any."""
    keys, held = {device.key for device in devices}, set(cpus)
    ours = {(device.backend, device.index) for device in devices}
    # Slices share their card's index, so a card with one slice outside the lease is in both sets.
    others = {(device.backend, device.index) for device in inventory.devices if device.key not in keys}
    others |= {
        (device.backend, device.index) for device in devices if _has_unseen_siblings(inventory, device)
    }
    scopes: dict[Sensor, Scope] = {}
    for sensor in inventory.sensors:
        covered = {(sensor.backend, index) for index in sensor.devices}
        if covered & ours:
            scopes[sensor] = "lease" if exclusive and covered <= ours - others else "shared"
        elif not covered:
            scopes[sensor] = "lease" if _holds_package(inventory, sensor.package, held) else "shared"
    return SensorPlan(
        scopes=scopes,
        uncovered=_uncovered(plugins, inventory, devices, [sensor for sensor in scopes if sensor.in_total]),
        entry_points={sensor.backend: plugins.loaded[sensor.backend].entry_point for sensor in scopes},
        environ=dict(plugins.environ) if scopes else {},
    )


def _has_unseen_siblings(inventory: Inventory, device: Device) -> bool:
    """A container is often given one slice of a card, and is shown nothing of the rest."""
    return device.part is not None and sum(other.pci == device.pci for other in inventory.devices) == 1


def _holds_package(inventory: Inventory, package: int | None, held: set[int]) -> bool:
    # A CPU whose package is unknown may be in this one.
    members = {cpu.id for cpu in inventory.cpus.layout if cpu.package in (package, None)}
    return package is not None and bool(members) and members <= held


def _uncovered(
    plugins: Plugins, inventory: Inventory, devices: Sequence[Device], counted: Sequence[Sensor]
) -> tuple[tuple[str, str], ...]:
    covered = {(sensor.backend, index) for sensor in counted for index in sensor.devices}
    parts = [
        (f"{device.backend} device {device.index}", "no sensor for this device")
        for device in devices
        if (device.backend, device.index) not in covered and not plugins.simulated
    ]
    if all(sensor.devices for sensor in counted):
        failures = (
            f"the {backend.name} plugin failed: {backend.detail}"
            for backend in inventory.backends
            if backend.status in FAULTY and _only_measures(plugins, backend.name)
        )
        parts.append(("CPU packages", next(failures, "no sensor found")))
    return tuple(dict.fromkeys(parts))


def _only_measures(plugins: Plugins, backend: str) -> bool:
    plugin = plugins.loaded.get(backend)
    return plugin is not None and plugin.implements("energy") and not plugin.implements("enumerate")
