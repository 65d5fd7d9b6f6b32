"""The latest reading of the hardware, which is taken again only when a caller needs newer data."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hwlease._base.waits import Sleep, Wait, start_now
from hwlease.framework.discovery import Outcome, discover_all, needs_probe, read_through_probe
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import Plugin
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions, identities

if TYPE_CHECKING:
    from hwlease.engine.readings.shared import SharedBackend, SharedReading

_ASK_FOR_EXTRAS_AGAIN_S = 60
"""If reading the sensors or links (a reading's "extras") fails twice in a row, retry only after this long."""


class Reading(NamedTuple):
    """An inventory, with the monotonic times at which reading it began and ended."""

    inventory: Inventory
    began: float
    ended: float
    recent_until: float = math.inf
    """The monotonic time until which a waiter may be granted a freed device on the basis of this reading."""
    running_pids: frozenset[int] = frozenset()
    """The pids on the devices that were in /proc after the reading. We can tell when these processes end."""
    lacks_extras: bool = False
    """Whether sensors or links are missing because a driver failed."""
    took_s: float = 0.0
    """How long the slowest driver took."""
    overdue: tuple[str, ...] = ()
    """The backends that count as failed only because the request could not wait any longer."""

    @property
    def is_recent(self) -> bool:
        return time.monotonic() < self.recent_until

    def without_ended_processes(self) -> Reading:
        """Return the reading without the processes that have ended since it was taken."""
        if not (ended := {pid for pid in self.running_pids if not os.path.exists(f"/proc/{pid}")}):
            return self
        from hwlease.engine.readings.ended_processes import without_processes

        inventory = without_processes(self.inventory, ended)
        return self._replace(inventory=inventory, running_pids=self.running_pids - ended)


class Reader:
    """Reads the host through the plugins, and shares drivers' answers with this user's other processes."""

    def __init__(self, plugins: Plugins, probes: ProbeCache) -> None:
        self.plugins, self._probes = plugins, probes
        self._shared: dict[str, SharedBackend] = {}

    def read(
        self,
        options: ReadOptions,
        only: Collection[str] | None,
        since: float,
        recent: bool = False,
        limit_s: float | None = None,
    ) -> Wait[Reading]:
        """Wait for a reading that began at or after `since`. With `recent`, a slightly older one is accepted.

        `limit_s` is what is left of the request's wait limit, which `wait_limit.py` applies to each driver.
        """
        parts: list[SharedReading] = []
        overdue: list[str] = []

        def read_driver(plugin: Plugin) -> Wait[Outcome]:
            backend, environ = self._shared_backend(plugin), self.plugins.environ
            read = partial(read_through_probe, plugin, environ, self._probes, on_answer=backend.note_answer)
            reading = backend.reading(options, since, read, recent)
            if limit_s is not None:
                from hwlease.engine.readings.wait_limit import within_limit

                reading = within_limit(reading, backend, limit_s)
            parts.append(part := (yield from reading))
            if part.is_overdue:
                overdue.append(plugin.name)
            return part.outcome

        inventory = yield from discover_all(self.plugins, self._probes, options, only, read_driver)
        if not parts:
            return Reading(inventory, time.monotonic(), time.monotonic())
        return Reading(
            inventory,
            began=min(part.began for part in parts),
            ended=max(part.ended for part in parts),
            recent_until=min(part.recent_until for part in parts),
            running_pids=frozenset().union(*(part.running_pids for part in parts)),
            took_s=max(part.took_s for part in parts),
            lacks_extras=any(part.lacks_extras for part in parts),
            overdue=tuple(overdue),
        )

    def _shared_backend(self, plugin: Plugin) -> SharedBackend:
        if plugin.name not in self._shared:
            from hwlease.engine.readings.shared import SharedBackend

            self._shared[plugin.name] = SharedBackend(plugin.entry_point, self.plugins.environ)
        return self._shared[plugin.name]


class InventoryCache:
    """The latest inventory of some backends' devices (None means all), with the host's CPUs and sensors."""

    def __init__(self, reader: Reader, backends: tuple[str, ...] | None, topology: bool = True) -> None:
        self.plugins, self._reader, self._backends = reader.plugins, reader, backends
        self._options = ReadOptions(sensors=True, links=True, topology=topology)
        asked = [
            each
            for each in self.plugins.implementing("enumerate")
            if backends is None or each.name in backends
        ]
        self._is_adjusted = bool(asked and self.plugins.implementing("adjust_devices"))
        self.has_real_hardware = self._is_adjusted or any(map(needs_probe, asked))
        """Whether the devices can change. The simulator's cannot, so its first reading is used for ever.

        Devices count as real if a `hwlease_adjust_devices` hook exists, since it can change them at any time.
        """
        self._latest: Reading | None = None
        """The latest reading, before the site's `hwlease_adjust_devices` hooks are applied."""
        self._last_adjusted: tuple[Inventory, Inventory] | None = None
        """The last inventory that was passed to the site's hooks, and the inventory that they returned."""
        self.last_granted: Reading | None = None
        """The latest reading that led to a grant. If the driver fails, a batch waits for those devices."""
        self._with_extras: Inventory | None = None
        """The latest inventory that included sensors and links. Later readings copy them from here."""
        self._extras_until = math.inf
        """The time at which to read the sensors and links again, if some were missing."""
        self._started_early: Wait[Reading] | None = None

    @classmethod
    def fixed(cls, reader: Reader, inventory: Inventory) -> InventoryCache:
        """Return a cache that never reads the hardware, and always gives this inventory."""
        cache = cls(reader, backends=())
        cache._latest = Reading(inventory, began=0, ended=time.monotonic())
        return cache

    @property
    def latest(self) -> Reading | None:
        """The latest reading, however old, without ended processes and with the site's hooks applied."""
        if self._latest and self._latest.running_pids:
            self._latest = self._latest.without_ended_processes()
        return self._adjusted(self._latest) if self._latest and self._is_adjusted else self._latest

    def _adjusted(self, reading: Reading) -> Reading:
        from hwlease.engine.readings.site_devices import adjust_devices

        given, last = reading.inventory, self._last_adjusted
        inventory = adjust_devices(self.plugins, given)
        # If nothing has changed, return the same object as last time. `CandidateCache` compares inventories
        # by identity, and would otherwise resolve every request again.
        if last and last[0] is given and last[1].devices == inventory.devices:
            inventory = last[1]
        self._last_adjusted = given, inventory
        return reading._replace(inventory=inventory)

    def start_reading(self, limit_s: float | None) -> None:
        """Start the probes now, so that they run while the caller does other work. Call `reading` next."""

        def first_reading() -> Wait[Reading]:
            reading = yield from self._read(time.monotonic(), recent=False, limit_s=limit_s)
            # `start_now` needs this generator to yield at least one `Sleep`. `_read` yields none if it can
            # use another process's reading at once, so add a sleep of zero seconds.
            yield Sleep((), 0)
            return reading

        if self.has_real_hardware:
            self._started_early = start_now(first_reading())

    def reading(self, since: float, recent: bool = False, limit_s: float | None = None) -> Wait[Reading]:
        """Return the latest reading if it began at or after `since`, or else do what `Reader.read` does."""
        # Even with `recent`, do not return an older reading of ours. Another process may have saved a newer
        # reading, which `Reader.read` finds without asking the driver.
        is_new_enough = self._latest and (not self.has_real_hardware or self._latest.began >= since)
        if is_new_enough and (latest := self.latest):
            return latest
        started, self._started_early = self._started_early, None
        reading = yield from started or self._read(since, recent, limit_s)
        reading = self._latest = reading.without_ended_processes()
        return self._adjusted(reading) if self._is_adjusted else reading

    def _read(self, since: float, recent: bool, limit_s: float | None) -> Wait[Reading]:
        """Read the devices. CPUs, sensors and links are reread only if devices changed or a read failed."""
        read = partial(self._reader.read, only=self._backends, since=since, recent=recent, limit_s=limit_s)
        if (earlier := self._with_extras) and earlier.devices and time.monotonic() < self._extras_until:
            reading = yield from read(ReadOptions(topology=False))
            inventory = reading.inventory
            # Compare only the backends that answered. A failed backend lists no devices, but its sensors and
            # links must be kept for when it recovers.
            answered = {device.backend for device in inventory.devices}
            before = [device for device in earlier.devices if device.backend in answered]
            if identities(inventory.devices) == identities(before):
                extras = {"cpus": earlier.cpus, "sensors": earlier.sensors, "links": earlier.links}
                return reading._replace(inventory=inventory.replace(**extras))
        reading = yield from read(self._options)
        self._with_extras = reading.inventory
        pause_s = 0 if self._extras_until == math.inf else _ASK_FOR_EXTRAS_AGAIN_S
        self._extras_until = time.monotonic() + pause_s if reading.lacks_extras else math.inf
        return reading
