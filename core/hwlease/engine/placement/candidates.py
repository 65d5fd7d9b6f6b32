"""Resolving a request into the devices and CPUs that this host could ever give it, free or not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from hwlease._base.units import Share
from hwlease.engine.placement.device_choice import LinkScores, link_scores
from hwlease.engine.placement.request import Request
from hwlease.engine.placement.shares import Candidate, can_be_divided, held_by_parent, make_candidate
from hwlease.engine.store.model import ClaimNames, Demand, DeviceOption, LeaseRecord, ParentLeases
from hwlease.engine.store.ranges import Ranges
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Cpus, Device

if TYPE_CHECKING:
    from hwlease.engine.placement.refusals import Obstacle


class Candidates(NamedTuple):
    """A request's demand, with everything else that is needed to choose among its devices and CPUs."""

    demand: Demand
    parents: ParentLeases
    devices: dict[str, Device]
    """The devices by their claim names, in the order in which a job gets them."""
    bounds: dict[str, Ranges]
    """The units of each device that may be claimed. Inside a lease, they are those that it holds."""
    cpu_sharing_devices: Sequence[Device]
    """The devices among which `--cpus auto` divides the CPUs."""
    cpus: Cpus
    auto_cpus: bool
    scores: LinkScores
    busy: Sequence[ClaimNames]
    """The devices that the driver shows in use, whether by a lease or by another process."""
    by_preference: Sequence[DeviceOption] | None
    """The devices from the highest index down, or None if anything but the index affects the choice."""


def as_seen_from(parents: ParentLeases, devices: Sequence[Device]) -> Sequence[Device]:
    """Return the devices with the states that they have inside the parent lease, if there is one.

    Devices outside that lease are hidden. Its own are never busy, because their user is the parent job.
    """
    if parents.devices is None:
        return devices
    seen = []
    for device in devices:
        if held_by_parent(parents.devices, device) is None:
            device = attrs.evolve(device, state="hidden")
        elif device.state == "busy":
            device = attrs.evolve(device, state="free")
        seen.append(device)
    return seen


def resolve(request: Request, inventory: Inventory, parents: ParentLeases, plugins: Plugins) -> Candidates:
    """Return a request's candidates. `request.backend` must be a backend's own name, and not an alias.

    Raises `Unsatisfiable` if this host can never grant the request, and `UsageError` if its device list is
    ambiguous.
    """
    devices = [d for d in as_seen_from(parents, inventory.devices) if request.backend in (None, d.backend)]
    parent = parents.devices
    cpu_sharing_devices = [
        device for device in inventory.devices if not parent or held_by_parent(parent, device)
    ]
    count, groups, bounds = 0, [], {}
    if request.wants_devices:
        _require_a_backend(request, devices, inventory, parent, plugins)
        if request.device_ids:
            from hwlease.engine.placement.device_list import find_listed

            devices = find_listed(request.device_ids, devices, inventory, plugins)
        if request.exclude:
            from hwlease.engine.placement.device_list import is_listed

            devices = [device for device in devices if not is_listed(device, request.exclude, plugins)]
        count = (len(devices) or 1) if request.devices is None else request.devices
        groups = _groups(request, count, devices, parent, inventory, plugins)
        bounds = {option.claim_name: ranges for group in groups for _, option, ranges in group}
    pool = frozenset(inventory.cpus.allowed)
    if parents.cpus:
        pool &= frozenset(parents.cpus.grant.cpus)
    if request.cpus == "auto" and pool:
        # The devices are not chosen yet, so estimate from the last ones. `place` counts again once it has
        # chosen.
        likely = groups[0][-count:] if groups else []
        cpu_count = auto_cpu_count(
            inventory.cpus,
            pool,
            [each.device for each in likely],
            [each.option for each in likely],
            cpu_sharing_devices,
        )
    else:
        cpu_count = 1 if request.cpus == "auto" else request.cpus
    if cpu_count > len(pool):
        from hwlease.engine.placement import refusals

        raise refusals.too_few_cpus(cpu_count, pool, parents.cpus is not None)
    demand = Demand(
        device_count=count,
        groups=tuple(tuple(option for _, option, _ in group) for group in groups),
        device_scope=parents.device_scopes[-1],
        cpu_count=cpu_count,
        cpu_pool=pool if cpu_count else frozenset(),
        cpu_scope=parents.cpu_scopes[-1],
        allow_busy="busy" in request.allow,
        may_backfill=request.may_backfill,
    )
    by_claim_name = {option.claim_name: device for group in groups for device, option, _ in group}
    return Candidates(
        demand=demand,
        parents=parents,
        devices=by_claim_name,
        bounds=bounds,
        cpu_sharing_devices=cpu_sharing_devices,
        cpus=inventory.cpus,
        auto_cpus=request.cpus == "auto",
        scores=link_scores(inventory.links),
        busy=[
            option.claim_names
            for option in demand.options
            if by_claim_name[option.claim_name].state == "busy"
        ],
        by_preference=None if inventory.links or request.allow else _by_preference(demand, by_claim_name),
    )


def _by_preference(demand: Demand, devices: dict[str, Device]) -> list[DeviceOption] | None:
    if len(demand.groups) != 1 or any(option.need_mib is not None for option in demand.options):
        return None
    return sorted(demand.options, key=lambda option: devices[option.claim_name].index)[::-1]


def auto_cpu_count(
    cpus: Cpus,
    pool: frozenset[int],
    devices: Sequence[Device],
    options: Sequence[DeviceOption],
    cpu_sharing_devices: Sequence[Device],
) -> int:
    """Return how many CPUs `--cpus auto` gives these devices. A share gets its fraction of that number."""
    from hwlease.engine.placement.cpu_choice import auto_count

    count = auto_count(cpus, pool, devices, cpu_sharing_devices)
    shares = (count * option.need_mib // option.capacity_mib for option in options if option.need_mib)
    return max(1, min(shares, default=count))


def _require_a_backend(
    request: Request,
    devices: Sequence[Device],
    inventory: Inventory,
    parent: LeaseRecord | None,
    plugins: Plugins,
) -> None:
    inherited = parent.grant.backend if parent else None
    if inherited and inherited not in plugins.detected and request.backend in (None, inherited):
        from hwlease.engine.placement import refusals

        raise refusals.parent_backend_missing(inherited, plugins)
    if not devices:
        from hwlease.engine.placement import refusals

        raise refusals.no_devices(request, inventory, plugins)


def _groups(
    request: Request,
    count: int,
    devices: Sequence[Device],
    parent: LeaseRecord | None,
    inventory: Inventory,
    plugins: Plugins,
) -> list[list[Candidate]]:
    """Group the suitable devices by model, and return the groups that have at least `count` of them."""
    by_model: dict[object, list[Candidate]] = {}
    rejected = []
    share = Share(request.memory) if request.memory else None
    for device in devices:
        candidate = make_candidate(device, share, parent)
        if obstacle := find_obstacle(candidate, request):
            rejected.append((obstacle, device, candidate.option))
        else:
            # A user who names the devices may mix models.
            model = None if request.device_ids else (device.backend, device.name)
            by_model.setdefault(model, []).append(candidate)
    if groups := [group for group in by_model.values() if len(group) >= count]:
        return groups
    from hwlease.engine.placement import refusals

    suitable = [[candidate.device for candidate in group] for group in by_model.values()]
    raise refusals.too_few_devices(request, count, suitable, rejected, parent is not None, inventory, plugins)


def find_obstacle(candidate: Candidate, request: Request) -> Obstacle | None:
    """Return why the request could not have this device even if it were free, or None if it could."""
    device = candidate.device
    if device.state == "hidden":
        return "hidden"
    if device.state == "unhealthy" and "unhealthy" not in request.allow:
        return "unhealthy"
    if request.memory and not can_be_divided(device, Share(request.memory)):
        return "unknown_memory"
    if not candidate.option.fits(0):
        return "too_small"
    return None
