"""A cache of requests' candidates, so that repeated attempts do not resolve the same request again."""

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

    def get(
        self, request: Request, inventory: Inventory, parents: ParentLeases, plugins: Plugins
    ) -> Candidates:
        """Return what `resolve` would. Like it, this raises `Unsatisfiable`."""
        key = request.cache_key, parents.ids
        if (entry := self._entries.get(key)) is None or entry[0] is not inventory:
            if len(self._entries) > _MOST_REMEMBERED:
                self._entries.clear()
            entry = self._entries[key] = inventory, resolve(request, inventory, parents, plugins)
        return entry[1]
