"""Devices' states as a request from this process would meet them."""

from __future__ import annotations

import attrs

from hwlease.engine.placement.candidates import as_seen_from
from hwlease.engine.store.directory import Store
from hwlease.engine.store.model import ClaimNames
from hwlease.engine.store.nesting import ParentLookup
from hwlease.engine.store.occupancy import Occupancy
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.inventory import Inventory
from hwlease.records import State


def mark_leased(inventory: Inventory, store: Store, parent_lookup: ParentLookup) -> Inventory:
    """Inside a lease, its own devices are `free` until a nested lease takes them."""
    devices = []
    with store.claims() as claims:
        parents = parent_lookup.find(claims)
        taken = Occupancy(claims, parents.device_scopes[-1])
        for device in as_seen_from(parents, inventory.devices):
            state: State = device.state
            if state != "hidden" and (units := taken(ClaimNames.of(device))):
                state = "leased" if units == WHOLE_DEVICE else "shared"
            devices.append(device if state == device.state else attrs.evolve(device, state=state))
    ranks = {backend.name: rank for rank, backend in enumerate(inventory.backends)}
    return attrs.evolve(inventory, devices=tuple(sorted(devices, key=lambda d: (ranks[d.backend], d.index))))
