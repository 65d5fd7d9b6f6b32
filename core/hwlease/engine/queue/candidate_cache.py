"""A cache of the devices and CPUs that suit each request, so that a retry need not work them out again."""

from __future__ import annotations

from hwlease.engine.placement.candidates import Candidates, resolve
from hwlease.engine.placement.request import Request
from hwlease.engine.store.model import ParentLeases
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins

_MOST_REMEMBERED = 256


class CandidateCache:
    """The candidates of recent requests. An entry is used only with the inventory that it was made from."""

    def __init__(self) -> None:
        self._entries: dict[object, tuple[Inventory, Candidates]] = {}
        self._only_on_request: set[tuple[str | None, str | None, str]] = set()
        """The devices that were left out because they must be asked for by name, such as a display card.

        Each entry holds the request's backend, the request's model and the device's key.
        """

    def get(
        self, request: Request, inventory: Inventory, parents: ParentLeases, plugins: Plugins
    ) -> Candidates:
        """Return what `resolve` would. Like it, this raises `Unsatisfiable`."""
        key = request.cache_key, parents.ids
        if (entry := self._entries.get(key)) is None or entry[0] is not inventory:
            if len(self._entries) > _MOST_REMEMBERED:
                self._entries.clear()
            candidates = resolve(request, inventory, parents, plugins)
            if not request.device_ids and not parents.devices:
                self._keep_to_main_devices(candidates)
            entry = self._entries[key] = inventory, candidates
        return entry[1]

    def _keep_to_main_devices(self, candidates: Candidates) -> None:
        """Raise `Unsatisfiable` if a waiter or a batch would move to a display card or an integrated GPU.

        Such devices are chosen by default only on a host that has no others. When the main cards vanish or
        stop reporting their memory, `resolve` sees such a host, so remember what it left out before.
        """
        backend, model = candidates.request.backend, candidates.request.model
        for obstacle, candidate in candidates.rejected:
            if obstacle == "only_on_request":
                self._only_on_request.add((backend, model, candidate.device.key))
        devices = candidates.devices.values()
        if devices and all((backend, model, device.key) in self._only_on_request for device in devices):
            from hwlease.engine.placement.refusals import main_devices_lost

            raise main_devices_lost(next(iter(devices)))
