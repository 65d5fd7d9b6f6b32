"""Which sensors speak for a job, and measuring it. Every launch imports this, and little more."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from hwlease.engine.energy.result import Energy, Scope, SensorEnergy
from hwlease.framework.inventory import FAULTY

if TYPE_CHECKING:
    from hwlease._base.children import Forker
    from hwlease.engine.energy.sampler import Sampler, Snapshot
    from hwlease.framework.inventory import Inventory
    from hwlease.framework.loader import PluginRef
    from hwlease.framework.manager import Plugins
    from hwlease.records import Device, Sensor

Outcome = tuple[float | None, str | None]
"""A sensor's joules, and what is wrong with them."""
Outcomes = Mapping[tuple[str, str], Outcome]
"""By backend and sensor id."""

START_TIMEOUT_S = 0.25
"""The longest that a job waits for its counters' first readings."""
END_TIMEOUT_S = 0.5


class SensorPlan(NamedTuple):
    scopes: Mapping[Sensor, Scope]
    uncovered: tuple[tuple[str, str], ...]
    """The parts that have no sensor, each with the reason."""
    plugin_refs: Mapping[str, PluginRef]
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
        plugin_refs={sensor.backend: plugins.loaded[sensor.backend].ref for sensor in scopes},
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
    return plugin is not None and plugin.has("energy") and not plugin.has("enumerate")


class JobMeter:
    """One job's energy. Nothing here raises, or waits long for a sensor.

    Every sensor is read in a probe, files too: a thread that is stuck in a driver would keep the launcher
    from exiting. The probes are forked at once, and no thread exists before `start()`.
    """

    def __init__(self, plan: SensorPlan, forker: Forker) -> None:
        self._plan = plan
        self._sampler: Sampler | None = None
        self._start: Snapshot | None = None
        self._failure = "the job did not start"
        if plan.readable:
            try:
                from hwlease.engine.energy import sampler

                self._sampler = sampler.Sampler(plan, forker)
            except Exception as error:
                self._failure = f"the meter did not start: {error}"

    def start(self) -> None:
        if self._sampler:
            try:
                self._sampler.start()
                self._start = self._sampler.snapshot(START_TIMEOUT_S, await_power=False)
            except Exception as error:
                self._failure = f"the meter did not start: {error}"

    def finish(self) -> Energy:
        sampler, self._sampler = self._sampler, None
        try:
            if sampler and self._start:
                return self._plan.energy(sampler.between(self._start, sampler.snapshot(END_TIMEOUT_S)))
        except Exception as error:
            self._failure = f"the meter failed: {error}"
        finally:
            if sampler:
                with suppress(Exception):
                    sampler.close()
        return self._plan.energy({(s.backend, s.id): (None, self._failure) for s in self._plan.readable})
