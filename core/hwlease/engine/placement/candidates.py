"""Resolving a request into the devices and CPUs that this host could ever give it, free or not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from hwlease._base.units import Share
from hwlease.engine.placement.availability import most_at_once
from hwlease.engine.placement.request import Request, default_backend
from hwlease.engine.placement.shares import Candidate, can_be_divided, held_by_parent, make_candidate
from hwlease.engine.store.model import ClaimNames, Demand, DeviceOption, LeaseRecord, ParentLeases
from hwlease.engine.store.ranges import Ranges
from hwlease.errors import Unsatisfiable
from hwlease.framework.device_choice import LinkScores, link_scores, load
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Cpus, Device

if TYPE_CHECKING:
    from hwlease.engine.placement.refusals import Obstacle, Rejection
    from hwlease.framework.legal_sets import Orders


class Candidates(NamedTuple):
    """A request's demand, with everything else that is needed to choose among its devices and CPUs."""

    request: Request
    """The request, with the backend that `HWLEASE_BACKEND` gave it, if any."""
    plugins: Plugins
    demand: Demand
    parents: ParentLeases
    devices: dict[str, Device]
    """The suitable devices by claim name. A job gets them in this order, unless they form a legal set."""
    orders: Orders
    """For each of the demand's legal sets, the order in which a job gets its devices."""
    bounds: dict[str, Ranges]
    """The lock ranges that may be claimed on each device: the whole device, or a parent lease's share."""
    cpu_sharing_devices: Sequence[Device]
    """The devices among which `--cpus auto` divides the CPUs."""
    cpus: Cpus
    scores: LinkScores
    busy: Sequence[ClaimNames]
    """The devices that the driver shows in use, whether by a lease or by another process."""
    by_preference: Sequence[DeviceOption] | None
    """The devices from best to worst, or None if the choice depends on more than utilization and index."""
    rejected: Sequence[Rejection]
    """The devices that the request could not have even if they were free."""
    notes: Sequence[str]
    """What the user should be told about the choice of devices, once they are granted."""


def as_seen_from(parents: ParentLeases, devices: Sequence[Device]) -> Sequence[Device]:
    """Return the devices with the states that they have inside the parent lease, if there is one.

    Devices outside that lease are hidden. The lease's devices are never busy: the parent job uses them.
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
    # A nested request ignores HWLEASE_BACKEND, because it can only get its parent lease's devices.
    if parents.devices or not (name := default_backend(request, plugins.environ)):
        return _resolve(request, inventory, parents, plugins)
    try:
        if not (backend := plugins.resolve(name)):
            from hwlease.framework.advice import unknown_backend

            raise Unsatisfiable(unknown_backend(plugins, name))
        return _resolve(request._replace(backend=backend), inventory, parents, plugins)
    except Unsatisfiable as refusal:
        from hwlease.engine.placement import refusals

        raise refusals.with_default_backend(refusal, name) from None


def _resolve(request: Request, inventory: Inventory, parents: ParentLeases, plugins: Plugins) -> Candidates:
    if any(device.integrated for device in inventory.devices):
        from hwlease.engine.placement.integrated import without_unwanted_integrated

        inventory = without_unwanted_integrated(request, inventory, plugins, parents.devices)
    devices = [d for d in as_seen_from(parents, inventory.devices) if request.backend in (None, d.backend)]
    parent = parents.devices
    count, groups = 0, []
    orders: Orders = {}
    rejected: Sequence[Rejection] = ()
    notes: Sequence[str] = ()
    if request.wants_devices:
        _require_a_backend(request, devices, inventory, parent, plugins)
        if request.device_ids:
            from hwlease.engine.placement.device_list import find_listed

            devices = find_listed(request.device_ids, devices, inventory, plugins)
        left_out, notes = _select(request, devices, inventory, parent, plugins)
        count = request.devices or sum(left_out.get(device.key) != "excluded" for device in devices) or 1
        suitable, rejected = _group_by_model(request, devices, left_out, parent, plugins)
        groups = [group for group in suitable if _has_enough(group, count)]
        if groups and plugins.limits_sets(backend := groups[0][0].device.backend):
            from hwlease.engine.placement.legal_choice import keep_legal
            from hwlease.framework.legal_sets import LegalSets

            groups, orders = keep_legal(LegalSets(plugins, inventory, backend), groups, count)
        if not groups:
            from hwlease.engine.placement import refusals

            raise refusals.too_few_devices(request, count, suitable, rejected, parent, inventory, plugins)
    by_claim_name = {option.claim_name: device for group in groups for device, option, _ in group}
    cpu_count, cpu_pool = 0, frozenset[int]()
    cpu_sharing_devices: Sequence[Device] = ()
    if request.cpus:
        from hwlease.engine.placement.cpu_demand import cpu_demand

        cpu_count, cpu_pool, cpu_sharing_devices = cpu_demand(
            request, count, groups, inventory, parents, plugins
        )
    demand = Demand(
        device_count=count,
        groups=tuple(tuple(option for _, option, _ in group) for group in groups),
        device_scope=parents.device_scopes[-1],
        cpu_count=cpu_count,
        cpu_pool=cpu_pool,
        cpu_scope=parents.cpu_scopes[-1],
        allow_busy="busy" in request.allow,
        may_backfill=request.may_backfill,
        legal_sets=tuple(orders),
    )
    return Candidates(
        request=request,
        plugins=plugins,
        demand=demand,
        parents=parents,
        devices=by_claim_name,
        orders=orders,
        bounds={option.claim_name: ranges for group in groups for _, option, ranges in group},
        cpu_sharing_devices=cpu_sharing_devices,
        cpus=inventory.cpus,
        scores=link_scores(inventory.links),
        busy=[
            option.claim_names
            for option in demand.options
            if by_claim_name[option.claim_name].state == "busy"
        ],
        by_preference=None if inventory.links or request.allow else _by_preference(demand, by_claim_name),
        rejected=rejected,
        notes=notes,
    )


def _select(
    request: Request,
    devices: Sequence[Device],
    inventory: Inventory,
    parent: LeaseRecord | None,
    plugins: Plugins,
) -> tuple[dict[str, Obstacle], list[str]]:
    """Return the reasons for leaving devices out, by device key, and the notes to show with the grant."""
    has_fault = any(backend.status in FAULTY for backend in inventory.backends)
    kinds = {(device.backend, device.memory_total_mib, device.integrated) for device in devices}
    if not request.conditions and not has_fault and len(kinds) == 1:
        return {}, []
    from hwlease.engine.placement.selection import Selection

    selection = Selection(request, devices, plugins)
    selection.narrow(inventory, is_nested=parent is not None)
    return selection.left_out, selection.notes


def _by_preference(demand: Demand, devices: dict[str, Device]) -> list[DeviceOption] | None:
    if (
        demand.legal_sets
        or len(demand.groups) != 1
        or any(option.need_mib is not None for option in demand.options)
    ):
        return None

    def merit(option: DeviceOption) -> tuple[int, int]:
        device = devices[option.claim_name]
        return -load(device), device.index

    return sorted(demand.options, key=merit)[::-1]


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


def _group_by_model(
    request: Request,
    devices: Sequence[Device],
    left_out: Mapping[str, Obstacle],
    parent: LeaseRecord | None,
    plugins: Plugins,
) -> tuple[list[list[Candidate]], list[Rejection]]:
    """Return the suitable devices grouped by model, and each other device with its obstacle."""
    by_model: dict[object, list[Candidate]] = {}
    rejected = []
    share = Share(request.memory) if request.memory else None
    backends = {device.backend for device in devices} if share else ()
    whole_only = {backend for backend in backends if not plugins.traits(backend).allows_shares}
    for device in devices:
        candidate = make_candidate(device, share, parent)
        obstacle = _find_obstacle(candidate, request, device.backend in whole_only)
        # If the device is too small for the share, say so. Any other reason would advise a flag such as
        # `--backend`, and the user who followed that advice would only be refused again.
        if obstacle != "too_small":
            obstacle = left_out.get(device.key, obstacle)
        if obstacle:
            rejected.append((obstacle, candidate))
        else:
            # A user who names the devices may mix models.
            model = None if request.device_ids else (device.backend, device.name)
            by_model.setdefault(model, []).append(candidate)
    return list(by_model.values()), rejected


def _has_enough(group: Sequence[Candidate], count: int) -> bool:
    """Return whether one lease could have `count` of the devices, allowing for memory that they share."""
    return count == 1 or most_at_once([each.option for each in group]) >= count


def _find_obstacle(candidate: Candidate, request: Request, refuses_share: bool) -> Obstacle | None:
    """Return why the request could not have this device even if it were free, or None if it could."""
    device = candidate.device
    if device.state == "hidden":
        return "hidden"
    if device.state == "unhealthy" and "unhealthy" not in request.allow:
        return "unhealthy"
    if refuses_share:
        return "whole_only"
    if request.memory and not can_be_divided(device, Share(request.memory)):
        return "unknown_memory"
    if not candidate.option.fits(0):
        return "too_small"
    return None
