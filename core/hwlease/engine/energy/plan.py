"""Choosing the sensors that measure a job or a Meter.

Every launch imports this module, so it must not import the sampler, which a host without sensors never needs.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hwlease.engine.energy.result import Energy, Outcomes, Scope, SensorEnergy, SensorKey
from hwlease.framework.devices import why_busy
from hwlease.framework.inventory import FAULTY

if TYPE_CHECKING:
    from hwlease._base.entry_points import EntryPoint
    from hwlease.framework.inventory import Inventory
    from hwlease.framework.manager import Plugins
    from hwlease.records import Device, Sensor


class SensorPlan(NamedTuple):
    """The sensors to read, and what a probe needs to read them. It can be sent to another process."""

    scopes: Mapping[Sensor, Scope]
    """The sensors, each with whether it measures this lease alone or a part that others share."""
    uncovered: tuple[tuple[str, str], ...]
    """The parts that have no sensor, each with the reason."""
    entry_points: Mapping[str, EntryPoint]
    """The plugins of the sensors, by backend."""
    environ: Mapping[str, str]
    cpus: Collection[int]
    """The leased CPUs."""
    holder_pid: int
    """The process that made the plan. It and its descendants belong to the lease."""
    lease_id: str | None = None
    """For a Meter, the `HWLEASE_ID` of the lease's other processes, such as the other ranks of a job."""
    costly: Sequence[Sensor] = ()
    """The power sensors that are slow to read, as through a vendor's tool. All jobs share their samples."""

    @property
    def readable(self) -> list[Sensor]:
        return [sensor for sensor in self.scopes if sensor.fault is None]

    def energy(self, outcomes: Outcomes, used_from_outside: Collection[SensorKey] = ()) -> Energy:
        """Return the result from the sensors' outcomes. Those in `used_from_outside` count as shared."""
        sensors = []
        for sensor, scope in self.scopes.items():
            key = sensor.backend, sensor.id
            joules, fault = outcomes.get(key) or (None, _why_unreadable(sensor))
            sensors.append(
                SensorEnergy(
                    sensor.id,
                    sensor.name,
                    joules,
                    sensor.in_total,
                    sensor.method,
                    "shared" if key in used_from_outside else scope,
                    sensor.backend,
                    fault,
                )
            )
        return Energy.of(sensors, self.uncovered)


def _why_unreadable(sensor: Sensor) -> str:
    return f"{sensor.fault}; `hwlease doctor` shows the fix" if sensor.fix else str(sensor.fault)


def plan(
    plugins: Plugins,
    inventory: Inventory,
    devices: Sequence[Device],
    exclusive: bool,
    cpus: Collection[int],
    has_outsider: Callable[[Device], object] = why_busy,
) -> SensorPlan:
    """Choose the sensors of these devices and of the host itself.

    `exclusive` is false if other jobs may use the devices too, as with a share. `cpus` are the leased CPUs.
    `has_outsider` says whether a process outside the lease uses a device. By default any use counts,
    since a job that has not started cannot be the user.
    """
    keys, held = {device.key for device in devices}, set(cpus)
    ours = {(device.backend, device.index) for device in devices}
    others = {
        (device.backend, device.index)
        for device in inventory.devices
        if device.key not in keys or has_outsider(device) or _may_have_unseen_siblings(inventory, device)
    }
    scopes: dict[Sensor, Scope] = {}
    for sensor in inventory.sensors:
        covered = {(sensor.backend, index) for index in sensor.devices}
        if covered & ours:
            is_ours = exclusive and covered <= ours - others and not sensor.covers_unlisted
            scopes[sensor] = "lease" if is_ours else "shared"
        elif not covered:
            scopes[sensor] = "lease" if _holds_package(inventory, sensor.package, held) else "shared"
    return SensorPlan(
        scopes=scopes,
        uncovered=_uncovered_parts(
            plugins, inventory, devices, [sensor for sensor in scopes if sensor.in_total]
        ),
        entry_points={sensor.backend: plugins.loaded[sensor.backend].entry_point for sensor in scopes},
        environ=dict(plugins.environ) if scopes else {},
        cpus=cpus,
        holder_pid=os.getpid(),
        costly=[sensor for sensor in inventory.sensors if _is_costly(sensor)],
    )


def _is_costly(sensor: Sensor) -> bool:
    return sensor.method == "sampled" and sensor.interval_s >= 1 and not sensor.path and not sensor.fault


def _may_have_unseen_siblings(inventory: Inventory, device: Device) -> bool:
    """Return whether the device's card may have other parts, which a container is not shown.

    The answer is always yes for a slice: a card can be cut in many ways, so the visible slices never prove
    that there are no more. A card with several chips has two, so the answer is no if both are visible. The
    slices of a card all have the same index, whereas each chip has its own index.
    """
    if device.part is None:
        return False
    siblings = [other for other in inventory.devices if other.pci == device.pci and other.key != device.key]
    return not (device.pci and siblings) or any(other.index == device.index for other in siblings)


def _holds_package(inventory: Inventory, package: int | None, held: set[int]) -> bool:
    """Return whether the lease holds every CPU of a package."""
    # A CPU whose package is unknown might belong to this package, so the lease must hold it too.
    members = {cpu.id for cpu in inventory.cpus.layout if cpu.package in (package, None)}
    return package is not None and bool(members) and members <= held


def _uncovered_parts(
    plugins: Plugins, inventory: Inventory, devices: Sequence[Device], counted: Sequence[Sensor]
) -> tuple[tuple[str, str], ...]:
    """Return the parts that none of the `counted` sensors measures, each with the reason."""
    covered = {(sensor.backend, index) for sensor in counted for index in sensor.devices}
    parts = [
        (f"{device.backend} device {device.index}", "no sensor for this device")
        for device in devices
        if (device.backend, device.index) not in covered and not plugins.simulated
    ]
    if all(sensor.devices for sensor in counted):  # Only a sensor that names no device measures CPUs.
        failures = (
            f"the {backend.name} plugin failed: {backend.detail}"
            for backend in inventory.backends
            if backend.status in FAULTY and _is_energy_only_plugin(plugins, backend.name)
        )
        parts.append(("CPU packages", next(failures, "no sensor found")))
    return tuple(dict.fromkeys(parts))


def _is_energy_only_plugin(plugins: Plugins, backend: str) -> bool:
    plugin = plugins.loaded.get(backend)
    return plugin is not None and plugin.implements("energy") and not plugin.implements("enumerate")
