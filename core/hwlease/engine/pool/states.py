"""Devices' states as a request from this process would meet them."""

from __future__ import annotations

import attrs

from hwlease.engine.placement.candidates import as_seen_from
from hwlease.engine.store.directory import Store
from hwlease.engine.store.model import Seat
from hwlease.engine.store.nesting import Nest
from hwlease.engine.store.occupancy import Occupancy
from hwlease.engine.store.ranges import SPAN
from hwlease.framework.inventory import Inventory
from hwlease.records import State


def with_leases(inventory: Inventory, store: Store, nest: Nest) -> Inventory:
    """Inside a lease, its own devices are `free` until a nested lease takes them."""
    devices = []
    with store.claims() as claims:
        enclosure = nest.enclosure(claims)
        taken = Occupancy(claims, enclosure.device_scopes[-1])
        for device in as_seen_from(enclosure, inventory.devices):
            state: State = device.state
            if state != "hidden" and (units := taken(Seat.of(device))):
                state = "leased" if units == SPAN else "shared"
            devices.append(device if state == device.state else attrs.evolve(device, state=state))
    ranks = {backend.name: rank for rank, backend in enumerate(inventory.backends)}
    return attrs.evolve(inventory, devices=tuple(sorted(devices, key=lambda d: (ranks[d.backend], d.index))))
