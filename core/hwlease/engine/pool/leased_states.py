"""Marking the devices of an inventory that leases hold."""

from __future__ import annotations

import attrs

from hwlease.engine.placement.candidates import as_seen_from
from hwlease.engine.placement.shares import claim_names_for
from hwlease.engine.store.directory import Store
from hwlease.engine.store.nesting import ParentLookup
from hwlease.engine.store.occupancy import Occupancy
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.inventory import Inventory
from hwlease.records import State


def mark_leased(inventory: Inventory, store: Store, parent_lookup: ParentLookup) -> Inventory:
    """Return the inventory with leased devices marked `leased` or `shared`, sorted by backend and index.

    The states are those that a request from this process would find. Inside a lease, that lease's own devices
    are `free` until a nested lease takes them.
    """
    devices = []
    with store.claims(inventory=inventory) as claims:
        parents = parent_lookup.find(claims)
        taken = Occupancy(claims, parents.device_scopes[-1])
        for device in as_seen_from(parents, inventory.devices):
            state: State = device.state
            if state != "hidden" and (units := taken(claim_names_for(device, is_share=False))):
                state = "leased" if units == WHOLE_DEVICE else "shared"
            devices.append(device if state == device.state else attrs.evolve(device, state=state))
    return in_order(attrs.evolve(inventory, devices=tuple(devices)))


def in_order(inventory: Inventory) -> Inventory:
    """Return the inventory with its devices sorted by the backend's priority, and then by index."""
    ranks = {backend.name: rank for rank, backend in enumerate(inventory.backends)}
    devices = sorted(inventory.devices, key=lambda device: (ranks[device.backend], device.index))
    return attrs.evolve(inventory, devices=tuple(devices))
