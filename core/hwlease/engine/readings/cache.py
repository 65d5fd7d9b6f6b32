"""The latest reading of the hardware, which is taken again only when a caller needs a newer one."""

from __future__ import annotations

import os
import threading
import time
from typing import NamedTuple

import attrs

from hwlease._base.waits import Sleep, Wait, blocks_its_thread, start_now
from hwlease.framework.discovery import discover_all, needs_probe
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions
from hwlease.host import probe_timeout

_SHARED_READING_POLL_S = 0.01


class Reading(NamedTuple):
    """An inventory, with the monotonic times at which reading it began and ended."""

    inventory: Inventory
    began: float
    ended: float


class InventoryCache:
    """The latest inventory of some backends' devices (None means all), with the host's CPUs and sensors."""

    def __init__(
        self, plugins: Plugins, probes: ProbeCache, backends: tuple[str, ...] | None, topology: bool = True
    ) -> None:
        self.plugins, self._probes, self._backends = plugins, probes, backends
        self._options = ReadOptions(sensors=True, links=True, topology=topology)
        asked = [
            each for each in plugins.implementing("enumerate") if backends is None or each.name in backends
        ]
        self.has_real_hardware = any(map(needs_probe, asked))
        """If this is false, as with the simulator, nothing can change and the first reading stays true."""
        self.latest: Reading | None = None
        self._started_early: Wait[Inventory] | None = None
        self._reader: tuple[int, int, float] | None = None
        """While a reading is under way, this holds the pid and the thread that take it, and its deadline."""

    @classmethod
    def fixed(cls, plugins: Plugins, probes: ProbeCache, inventory: Inventory) -> InventoryCache:
        """Return a cache that never reads the hardware, and always gives this inventory."""
        cache = cls(plugins, probes, backends=())
        cache.latest = Reading(inventory, began=0, ended=time.monotonic())
        return cache

    def start_reading(self) -> None:
        """Start the probes of the first reading now. The caller must ask for that reading straight after."""
        if self.has_real_hardware:
            self._started_early = start_now(self._read())

    def reading(self, since: float) -> Wait[Reading]:
        """Wait for a reading that began at or after `since`. Callers that ask at the same time share one."""
        while self.latest is None or (self.has_real_hardware and self.latest.began < since):
            if self._can_wait_for_other_reader():
                yield Sleep((), _SHARED_READING_POLL_S)
                continue
            began = time.monotonic()
            started, self._started_early = self._started_early, None
            try:
                self._reader = os.getpid(), threading.get_ident(), began + probe_timeout(self.plugins.environ)
                inventory = yield from started or self._read()
                self.latest = Reading(inventory, began, time.monotonic())
            finally:
                self._reader = None
        return self.latest

    def _can_wait_for_other_reader(self) -> bool:
        if (reader := self._reader) is None:
            return False
        pid, thread, deadline = reader
        # A blocking `acquire` inside an event loop would stop the very task whose reading it waits for.
        would_block_reader = thread == threading.get_ident() and blocks_its_thread()
        return pid == os.getpid() and time.monotonic() < deadline and not would_block_reader

    def _read(self) -> Wait[Inventory]:
        """Read the devices. The CPUs, sensors and links are read again only if the set of devices changed."""
        if self.latest:
            earlier, devices_only = self.latest.inventory, ReadOptions(topology=False)
            inventory = yield from discover_all(self.plugins, self._probes, devices_only, self._backends)
            if _identities(inventory) == _identities(earlier):
                return attrs.evolve(
                    inventory, cpus=earlier.cpus, sensors=earlier.sensors, links=earlier.links
                )
        return (yield from discover_all(self.plugins, self._probes, self._options, self._backends))


def _identities(inventory: Inventory) -> list[tuple[str, int]]:
    return [(device.key, device.index) for device in inventory.devices]
