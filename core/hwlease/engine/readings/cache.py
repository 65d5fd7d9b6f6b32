"""The latest look at the hardware, taken again only when someone needs a newer one."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

import attrs

from hwlease._base.children import Forker
from hwlease._base.waits import Sleep, Wait, blocks_its_thread, start_now
from hwlease.framework.discovery import discover_all, needs_probe
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.probing import ReadOptions
from hwlease.host import probe_timeout

_ANOTHERS_SCAN_POLL_S = 0.01


class Reading:
    def __init__(self, inventory: Inventory, began: float) -> None:
        self.inventory = inventory
        self.began, self.ended = began, time.monotonic()
        self.derived: dict[Any, Any] = {}
        """Whatever callers have worked out from this reading alone."""


class Survey:
    """The devices of some backends (None: of all), with the host's CPUs and sensors."""

    def __init__(
        self, plugins: Plugins, forker: Forker, backends: tuple[str, ...] | None, topology: bool = True
    ) -> None:
        self.plugins, self._forker, self._backends = plugins, forker, backends
        self._options = ReadOptions(sensors=True, links=True, topology=topology)
        asked = [
            plugin
            for plugin in plugins.implementing("enumerate")
            if backends is None or plugin.name in backends
        ]
        self.changes = any(map(needs_probe, asked))
        """False when there is no real hardware, so that the first reading holds for good."""
        self.latest: Reading | None = None
        self._begun: Wait[Inventory] | None = None
        self._scanning: tuple[int, int, float] | None = None

    @classmethod
    def fixed(cls, plugins: Plugins, forker: Forker, inventory: Inventory) -> Survey:
        """One that never looks, and always gives what the caller has found."""
        survey = cls(plugins, forker, backends=())
        survey.latest = Reading(inventory, began=0)
        return survey

    def begin(self) -> None:
        """Set the drivers to work on the first reading, which the caller is about to ask for."""
        if self.changes:
            self._begun = start_now(self._scan())

    def reading(self, since: float) -> Wait[Reading]:
        """One that began at or after `since`. Many threads or tasks that ask at once share a scan."""
        while self.latest is None or (self.changes and self.latest.began < since):
            if self._can_await_anothers_scan():
                yield Sleep((), _ANOTHERS_SCAN_POLL_S)
                continue
            now = time.monotonic()
            self._scanning = os.getpid(), threading.get_ident(), now + probe_timeout(self.plugins.environ)
            scanning, self._begun = self._begun, None
            try:
                self.latest = Reading((yield from scanning or self._scan()), now)
            finally:
                self._scanning = None
        return self.latest

    def _can_await_anothers_scan(self) -> bool:
        if (scanning := self._scanning) is None:
            return False
        pid, thread, deadline = scanning
        would_stall_it = thread == threading.get_ident() and blocks_its_thread()
        return pid == os.getpid() and time.monotonic() < deadline and not would_stall_it

    def _scan(self) -> Wait[Inventory]:
        """CPUs, sensors and links are asked for again only when the devices are no longer the same."""
        if self.latest:
            earlier = self.latest.inventory
            inventory = yield from discover_all(
                self.plugins, self._forker, ReadOptions(topology=False), self._backends
            )
            if _identities(inventory) == _identities(earlier):
                return attrs.evolve(
                    inventory, cpus=earlier.cpus, sensors=earlier.sensors, links=earlier.links
                )
        return (yield from discover_all(self.plugins, self._forker, self._options, self._backends))


def _identities(inventory: Inventory) -> list[tuple[str, int]]:
    return [(device.key, device.index) for device in inventory.devices]
