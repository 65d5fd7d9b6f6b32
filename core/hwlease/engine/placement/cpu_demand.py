"""How many CPUs a request needs, and which CPUs it may have. Only a request for CPUs imports this module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hwlease.engine.placement.cpu_choice import auto_count
from hwlease.engine.placement.request import Request
from hwlease.engine.placement.shares import Candidate, held_by_parent
from hwlease.engine.store.model import DeviceOption, LeaseRecord, ParentLeases
from hwlease.framework.devices import main_devices
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Cpus, Device


class CpuDemand(NamedTuple):
    """The number of CPUs that a request needs, and the CPUs from which they may be chosen."""

    needed: int
    pool: frozenset[int]
    sharing_devices: Sequence[Device]
    """The devices among which `--cpus auto` divides the CPUs."""


def cpu_demand(
    request: Request,
    device_count: int,
    groups: Sequence[Sequence[Candidate]],
    inventory: Inventory,
    parents: ParentLeases,
    plugins: Plugins,
) -> CpuDemand:
    """Return the CPUs for a request whose devices come from one of `groups`. Raises `Unsatisfiable`."""
    wanted = [each.device for group in groups for each in group]
    sharing_devices = _sharing_devices(wanted, inventory, parents.devices, plugins)
    pool = frozenset(inventory.cpus.allowed)
    if parents.cpus:
        pool &= frozenset(parents.cpus.grant.cpus)
    if request.cpus == "auto" and pool:
        # The devices are not chosen yet, so estimate with the highest indices, which `place` prefers. `place`
        # counts again once it has chosen.
        likely = groups[0][-device_count:] if groups else []
        devices, options = [each.device for each in likely], [each.option for each in likely]
        needed = auto_cpu_count(inventory.cpus, pool, devices, options, sharing_devices)
    else:
        needed = 1 if request.cpus == "auto" else request.cpus
    if needed > len(pool):
        from hwlease.engine.placement import refusals

        raise refusals.too_few_cpus(needed, pool, parents.cpus is not None)
    return CpuDemand(needed, pool, sharing_devices)


def auto_cpu_count(
    cpus: Cpus,
    pool: frozenset[int],
    devices: Sequence[Device],
    options: Sequence[DeviceOption],
    sharing_devices: Sequence[Device],
) -> int:
    """Return how many CPUs `--cpus auto` gives these devices. A 25% share gets a quarter as many."""
    count = auto_count(cpus, pool, devices, sharing_devices)
    shares = (count * option.need_mib // option.capacity_mib for option in options if option.need_mib)
    return max(1, min(shares, default=count))


def _sharing_devices(
    wanted: Sequence[Device], inventory: Inventory, parent: LeaseRecord | None, plugins: Plugins
) -> list[Device]:
    """Return the devices among which `--cpus auto` divides the CPUs.

    A display card or an integrated GPU counts only if it is among the `wanted` devices.
    """
    if parent:
        return [device for device in inventory.devices if held_by_parent(parent, device)]
    keys = {device.key for device in (*main_devices(inventory.devices, plugins.traits), *wanted)}
    return [device for device in inventory.devices if device.key in keys]
