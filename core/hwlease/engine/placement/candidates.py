"""Which devices and CPUs a request could ever be given; or why this host cannot grant it at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from hwlease._base.units import Share, format_cpu_list, format_mib, plural
from hwlease.engine.placement.device_choice import LinkScores, link_scores
from hwlease.engine.placement.request import Request
from hwlease.engine.store.format1 import Holder
from hwlease.engine.store.model import Option, Seat, Want
from hwlease.engine.store.nesting import Enclosure
from hwlease.engine.store.ranges import SPAN, WHOLE, Ranges, size
from hwlease.errors import Unsatisfiable, UsageError
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Roster
from hwlease.records import Cpus, Device

_HIDDEN = "hidden by an inherited mask"


class Candidates(NamedTuple):
    want: Want
    enclosure: Enclosure
    devices: dict[str, Device]
    """By the name of their seat, in the order that a job gets them."""
    bounds: dict[str, Ranges]
    """The units of each that may be claimed."""
    peers: Sequence[Device]
    """The devices among which `--cpus auto` divides the CPUs."""
    cpus: Cpus
    auto_cpus: bool
    scores: LinkScores
    busy: Sequence[Seat]
    """Those that the driver shows in use, by a lease or not."""
    by_preference: Sequence[Option] | None
    """Set when nothing but the index tells them apart, so that the first few free ones are the best."""


class _Entry(NamedTuple):
    device: Device
    option: Option
    bounds: Ranges


def as_seen_from(enclosure: Enclosure, devices: Sequence[Device]) -> Sequence[Device]:
    """Inside a lease, other devices are hidden, and its own are never busy: that is the job itself."""
    if enclosure.devices is None:
        return devices
    seen = []
    for device in devices:
        if _parents_part(enclosure.devices, device) is None:
            device = attrs.evolve(device, state="hidden")
        elif device.state == "busy":
            device = attrs.evolve(device, state="free")
        seen.append(device)
    return seen


def _parents_part(parent: Holder, device: Device) -> Ranges | None:
    seat = Seat.of(device)
    portions = parent.grant.portions
    return next((portion.ranges for portion in portions if portion.seat.overlaps(seat)), None)


def resolve(request: Request, inventory: Inventory, enclosure: Enclosure, roster: Roster) -> Candidates:
    """`request.backend` is a backend's own name by now. Raises `Unsatisfiable`."""
    devices = [d for d in as_seen_from(enclosure, inventory.devices) if request.backend in (None, d.backend)]
    parent = enclosure.devices
    peers = [device for device in inventory.devices if not parent or _parents_part(parent, device)]
    count, groups, bounds = 0, [], {}
    if request.wants_devices:
        _require_a_backend(request, devices, inventory, parent, roster)
        if request.device_ids:
            devices = _named(request.device_ids, devices, inventory)
        count = len(devices) if request.devices is None else request.devices
        groups = _groups(request, count, devices, parent, inventory, roster)
        bounds = {option.seat.name: ranges for group in groups for _, option, ranges in group}
    pool = frozenset(inventory.cpus.allowed)
    if enclosure.cpus:
        pool &= frozenset(enclosure.cpus.grant.cpus)
    if request.cpus == "auto" and pool:
        likely = groups[0][-count:] if groups else []
        cpu_count = auto_cpu_count(
            inventory.cpus, pool, [e.device for e in likely], [e.option for e in likely], peers
        )
    else:
        cpu_count = 1 if request.cpus == "auto" else request.cpus
    if cpu_count > len(pool):
        where = "the enclosing lease has" if enclosure.cpus else "this process may use"
        raise Unsatisfiable(
            f"asked for {plural(cpu_count, 'CPU')}, but {where} only {len(pool)} ({format_cpu_list(pool)}); "
            "ask for fewer"
        )
    want = Want(
        device_count=count,
        groups=tuple(tuple(option for _, option, _ in group) for group in groups),
        device_scope=enclosure.device_scopes[-1],
        cpu_count=cpu_count,
        cpu_pool=pool if cpu_count else frozenset(),
        cpu_scope=enclosure.cpu_scopes[-1],
        allow_busy="busy" in request.allow,
        may_backfill=request.may_backfill,
    )
    by_seat = {option.seat.name: device for group in groups for device, option, _ in group}
    return Candidates(
        want=want,
        enclosure=enclosure,
        devices=by_seat,
        bounds=bounds,
        peers=peers,
        cpus=inventory.cpus,
        auto_cpus=request.cpus == "auto",
        scores=link_scores(inventory.links),
        busy=[option.seat for option in want.options if by_seat[option.seat.name].state == "busy"],
        by_preference=None if inventory.links or request.allow else _by_preference(want, by_seat),
    )


def _by_preference(want: Want, devices: dict[str, Device]) -> list[Option] | None:
    if len(want.groups) != 1 or any(option.need_mib is not None for option in want.options):
        return None
    return sorted(want.options, key=lambda option: devices[option.seat.name].index)[::-1]


def auto_cpu_count(
    cpus: Cpus,
    pool: frozenset[int],
    devices: Sequence[Device],
    options: Sequence[Option],
    peers: Sequence[Device],
) -> int:
    """The devices' even part of the CPUs; for a share of them, that share of it."""
    from hwlease.engine.placement.cpu_choice import auto_count

    count = auto_count(cpus, pool, devices, peers)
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
    request: Request, devices: Sequence[Device], inventory: Inventory, parent: Holder | None, roster: Roster
) -> None:
    theirs = parent.grant.backend if parent else None
    if devices and theirs is None:
        return
    from hwlease.framework import advice as hints

    if theirs and theirs not in roster.detected and request.backend in (None, theirs):
        advice = "keep HWLEASE_SIMULATE set" if theirs == "sim" else hints.install_advice(theirs)
        reason = roster.idle[theirs].detail if theirs in roster.idle else advice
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
    raise Unsatisfiable(f"no accelerator was found. {hints.no_devices_advice(roster)}")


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
    parent: Holder | None,
    inventory: Inventory,
    roster: Roster,
) -> list[list[_Entry]]:
    share = Share(request.memory) if request.memory else None
    models: dict[object, list[_Entry]] = {}
    obstacles: Counter[str] = Counter()
    for device in devices:
        bounds = (_parents_part(parent, device) if parent else None) or WHOLE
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
    if obstacles[_HIDDEN] and (masks := roster.inherited_masks()):
        advice = f"This process was started with {masks}. {advice}"
    raise Unsatisfiable(f"{'; '.join(parts)}. {advice}")


def _option(device: Device, bounds_size: int, share: Share | None) -> Option:
    total = device.memory_total_mib or 0
    capacity = min(total, SPAN - 1) if bounds_size == SPAN else bounds_size
    if share:
        return Option(Seat.of(device), capacity, share.mib_of(total))
    return Option(Seat.of(device), capacity, None if bounds_size == SPAN else bounds_size)


def _obstacle(device: Device, option: Option, request: Request, parent: Holder | None) -> str | None:
    if device.state == "hidden":
        return _HIDDEN
    if device.state == "unhealthy" and "unhealthy" not in request.allow:
        return f"unhealthy ({device.fault or 'no reason given'})"
    if request.memory and device.memory_total_mib is None:
        return "of unknown memory, so not to be shared"
    if not option.fits(0):
        return f"too small for {format_mib(option.units)}, with {format_mib(option.capacity_mib)}"
    return None
