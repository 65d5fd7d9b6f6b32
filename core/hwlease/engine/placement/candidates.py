"""Which devices and CPUs a request could ever be given; or why this host cannot grant it at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from hwlease._base.messages import plural
from hwlease._base.units import Share, format_cpu_list, format_mib
from hwlease.engine.placement.device_choice import LinkScores, link_scores
from hwlease.engine.placement.request import Request
from hwlease.engine.store.format1 import LeaseRecord
from hwlease.engine.store.model import ClaimNames, Demand, DeviceOption
from hwlease.engine.store.nesting import ParentLeases
from hwlease.engine.store.ranges import WHOLE_DEVICE, WHOLE_RANGE, Ranges, size
from hwlease.errors import Unsatisfiable, UsageError
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Cpus, Device

_HIDDEN = "hidden by an inherited mask"


class Candidates(NamedTuple):
    demand: Demand
    parents: ParentLeases
    devices: dict[str, Device]
    """By the name of their seat, in the order that a job gets them."""
    bounds: dict[str, Ranges]
    """The units of each that may be claimed."""
    cpu_sharing_devices: Sequence[Device]
    """The devices among which `--cpus auto` divides the CPUs."""
    cpus: Cpus
    auto_cpus: bool
    scores: LinkScores
    busy: Sequence[ClaimNames]
    """Those that the driver shows in use, by a lease or not."""
    by_preference: Sequence[DeviceOption] | None
    """Set when nothing but the index tells them apart, so that the first few free ones are the best."""


class _Entry(NamedTuple):
    device: Device
    option: DeviceOption
    bounds: Ranges


def as_seen_from(parents: ParentLeases, devices: Sequence[Device]) -> Sequence[Device]:
    """Inside a lease, other devices are hidden, and its own are never busy: that is the job itself."""
    if parents.devices is None:
        return devices
    seen = []
    for device in devices:
        if _parents_part(parents.devices, device) is None:
            device = attrs.evolve(device, state="hidden")
        elif device.state == "busy":
            device = attrs.evolve(device, state="free")
        seen.append(device)
    return seen


def _parents_part(parent: LeaseRecord, device: Device) -> Ranges | None:
    claim_names = ClaimNames.of(device)
    devices = parent.grant.devices
    return next(
        (device_grant.ranges for device_grant in devices if device_grant.claim_names.overlaps(claim_names)),
        None,
    )


def resolve(request: Request, inventory: Inventory, parents: ParentLeases, plugins: Plugins) -> Candidates:
    """`request.backend` is a backend's own name by now. Raises `Unsatisfiable`."""
    devices = [d for d in as_seen_from(parents, inventory.devices) if request.backend in (None, d.backend)]
    parent = parents.devices
    cpu_sharing_devices = [
        device for device in inventory.devices if not parent or _parents_part(parent, device)
    ]
    count, groups, bounds = 0, [], {}
    if request.wants_devices:
        _require_a_backend(request, devices, inventory, parent, plugins)
        if request.device_ids:
            devices = _named(request.device_ids, devices, inventory)
        count = len(devices) if request.devices is None else request.devices
        groups = _groups(request, count, devices, parent, inventory, plugins)
        bounds = {option.claim_name: ranges for group in groups for _, option, ranges in group}
    pool = frozenset(inventory.cpus.allowed)
    if parents.cpus:
        pool &= frozenset(parents.cpus.grant.cpus)
    if request.cpus == "auto" and pool:
        likely = groups[0][-count:] if groups else []
        cpu_count = auto_cpu_count(
            inventory.cpus, pool, [e.device for e in likely], [e.option for e in likely], cpu_sharing_devices
        )
    else:
        cpu_count = 1 if request.cpus == "auto" else request.cpus
    if cpu_count > len(pool):
        where = "the enclosing lease has" if parents.cpus else "this process may use"
        raise Unsatisfiable(
            f"asked for {plural(cpu_count, 'CPU')}, but {where} only {len(pool)} ({format_cpu_list(pool)}); "
            "ask for fewer"
        )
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
    """The devices' even part of the CPUs; for a share of them, that share of it."""
    from hwlease.engine.placement.cpu_choice import auto_count

    count = auto_count(cpus, pool, devices, cpu_sharing_devices)
    shares = (count * option.need_mib // option.capacity_mib for option in options if option.need_mib)
    return max(1, min(shares, default=count))


def _faults(inventory: Inventory, only: str | None) -> str:
    return " ".join(
        f"The {backend.name} backend {'failed' if backend.status == 'failed' else 'timed out'}: "
        f"{backend.detail.rstrip('.')}. Fix: {backend.fix}."
        for backend in inventory.backends
        if backend.status in FAULTY and only in (None, backend.name)
    )


def _require_a_backend(
    request: Request,
    devices: Sequence[Device],
    inventory: Inventory,
    parent: LeaseRecord | None,
    plugins: Plugins,
) -> None:
    theirs = parent.grant.backend if parent else None
    if devices and theirs is None:
        return
    from hwlease.framework.advice import install_advice, no_devices_advice

    if theirs and theirs not in plugins.detected and request.backend in (None, theirs):
        advice = "keep HWLEASE_SIMULATE set" if theirs == "sim" else install_advice(theirs)
        reason = plugins.inactive[theirs].detail if theirs in plugins.inactive else advice
        raise Unsatisfiable(
            f"the enclosing lease holds {theirs} devices, which cannot be seen here: {reason}"
        )
    if devices:
        return
    if faults := _faults(inventory, request.backend):
        raise Unsatisfiable(f"no device can be leased. {faults}")
    if request.backend:
        [detail] = [backend.detail for backend in inventory.backends if backend.name == request.backend]
        raise Unsatisfiable(f"the {request.backend} backend has no devices: {detail}; see `hwlease ls`")
    raise Unsatisfiable(f"no accelerator was found. {no_devices_advice(plugins)}")


def _named(ids: Sequence[str], devices: Sequence[Device], inventory: Inventory) -> list[Device]:
    matches = {entry: [device for device in devices if _is_called(device, entry)] for entry in ids}
    for entry, found in matches.items():
        if not found:
            indices = format_cpu_list(device.index for device in devices)
            message = f"there is no device {entry!r}; this host has {indices} (see `hwlease ls`)"
            raise Unsatisfiable(f"{message}. {_faults(inventory, None)}".rstrip(". "))
    backends = set.intersection(*({device.backend for device in found} for found in matches.values()))
    if not backends:
        raise Unsatisfiable(f"devices {','.join(ids)} are of different vendors, and a lease holds only one's")
    if len(backends) > 1:
        raise UsageError(
            f"{' and '.join(sorted(backends))} each have a device {ids[0]}; name the backend too"
        )
    keys = []
    for entry, found in matches.items():
        own = [device for device in found if device.backend in backends]
        if len(own) > 1 and not entry.isdecimal():
            raise UsageError(f"{entry!r} fits {len(own)} devices; give more of the UUID")
        keys += [device.key for device in own]
    if len(set(keys)) < len(keys):
        raise UsageError(f"the device list {','.join(ids)} names a device twice")
    return [device for device in devices if device.key in keys]


def _is_called(device: Device, entry: str) -> bool:
    if entry.isdecimal() and len(entry) < 8:
        return int(entry) == device.index
    entry, uuid = entry.lower(), (device.uuid or "").lower()
    return entry in (device.key.lower(), device.pci) or (len(entry) >= 8 and uuid.startswith(entry))


def _groups(
    request: Request,
    count: int,
    devices: Sequence[Device],
    parent: LeaseRecord | None,
    inventory: Inventory,
    plugins: Plugins,
) -> list[list[_Entry]]:
    share = Share(request.memory) if request.memory else None
    models: dict[object, list[_Entry]] = {}
    obstacles: Counter[str] = Counter()
    for device in devices:
        bounds = (_parents_part(parent, device) if parent else None) or WHOLE_RANGE
        option = _option(device, size(bounds), share)
        if obstacle := _obstacle(device, option, request, parent):
            obstacles[obstacle] += parent is None or device.state != "hidden"
        else:
            model = None if request.device_ids else (device.backend, device.name)
            models.setdefault(model, []).append(_Entry(device, option, bounds))
    if groups := [group for group in models.values() if len(group) >= count]:
        return groups
    usable = [f"{len(group)} {group[0].device.backend} ({group[0].device.name})" for group in models.values()]
    where = "the enclosing lease" if parent else "the device list" if request.device_ids else "this host"
    parts = [
        f"asked for {plural(count, 'device')}, but {where} offers {' and '.join(usable) or 'none'}",
        *(["one lease takes one model, unless the devices are named"] if len(usable) > 1 else []),
        *(f"{n} {'is' if n == 1 else 'are'} {obstacle}" for obstacle, n in obstacles.items() if n),
    ]
    advice = _faults(inventory, request.backend) or "Ask for less; `hwlease ls` shows what is here."
    if obstacles[_HIDDEN] and (masks := plugins.inherited_masks()):
        advice = f"This process was started with {masks}. {advice}"
    raise Unsatisfiable(f"{'; '.join(parts)}. {advice}")


def _option(device: Device, bounds_size: int, share: Share | None) -> DeviceOption:
    total = device.memory_total_mib or 0
    capacity = min(total, WHOLE_DEVICE - 1) if bounds_size == WHOLE_DEVICE else bounds_size
    if share:
        return DeviceOption(ClaimNames.of(device), capacity, share.mib_of(total))
    return DeviceOption(ClaimNames.of(device), capacity, None if bounds_size == WHOLE_DEVICE else bounds_size)


def _obstacle(
    device: Device, option: DeviceOption, request: Request, parent: LeaseRecord | None
) -> str | None:
    if device.state == "hidden":
        return _HIDDEN
    if device.state == "unhealthy" and "unhealthy" not in request.allow:
        return f"unhealthy ({device.fault or 'no reason given'})"
    if request.memory and device.memory_total_mib is None:
        return "of unknown memory, so not to be shared"
    if not option.fits(0):
        return f"too small for {format_mib(option.units)}, with {format_mib(option.capacity_mib)}"
    return None
