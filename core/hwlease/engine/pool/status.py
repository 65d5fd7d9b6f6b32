"""Who holds what, and who waits and why. Looking takes nothing and holds up nobody."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import attrs

from hwlease._base.units import format_cpu_list
from hwlease.engine.queue.unleased_use import is_visible, leases_of, sees_host_pids
from hwlease.engine.store import queue_entries
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import LeaseRecord, read_waiter, user_name
from hwlease.engine.store.held_grant import holder_ids, living_holders
from hwlease.engine.store.model import HOST, ClaimNames
from hwlease.engine.store.occupancy import Occupancy, free_cpus
from hwlease.framework.devices import working_pids
from hwlease.framework.inventory import Inventory
from hwlease.records import Device

_GRANT_IN_FLIGHT_S = 0.05


@attrs.frozen(kw_only=True)
class HeldLease:
    """Claims whose record has been deleted appear as one lease with no `id`, `user`, `pid` or `since`."""

    id: str | None = None
    name: str | None = None
    user: str | None = None
    pid: int | None = None
    command: tuple[str, ...] = ()
    devices: tuple[str, ...]
    memory_mib: int | None = None
    cpus: tuple[int, ...]
    since: datetime | None = None
    until: datetime | None = None
    parent: str | None = None


@attrs.frozen(kw_only=True)
class WaitingRequest:
    id: str
    place: int
    name: str | None
    user: str
    pid: int
    command: tuple[str, ...]
    request: dict[str, Any]
    since: datetime
    reason: str


@attrs.frozen(kw_only=True)
class StrayProcess:
    """A process on a device that no lease gave it. hwlease never signals one."""

    device: str
    pid: int
    host_pid: bool
    """The pid is the host's, and cannot be looked up in this container."""
    user: str | None
    command: tuple[str, ...]
    memory_mib: int | None
    lease: str | None
    """The lease of the job that it belongs to, which does not include this device."""
    on_leased_device: bool


@attrs.frozen(kw_only=True)
class Status:
    leases: tuple[HeldLease, ...]
    waiting: tuple[WaitingRequest, ...]
    outside: tuple[StrayProcess, ...]

    def to_dict(self) -> dict[str, Any]:
        """The status as `hwlease status --json` prints it."""
        return {"schema": 1} | {
            part: list(map(_plain, getattr(self, part))) for part in attrs.fields_dict(Status)
        }


def _plain(record: Any) -> dict[str, Any]:
    fields = attrs.asdict(record, recurse=False)
    for name, value in fields.items():
        if name == "cpus":
            fields[name] = format_cpu_list(value) or None
        elif isinstance(value, datetime):
            fields[name] = value.isoformat(timespec="seconds")
        elif isinstance(value, tuple):
            fields[name] = list(value)
    return fields


def read_status(store: Store, inventory: Inventory) -> Status:
    with store.claims() as claims:
        holders = living_holders(store, claims, holder_ids(store.names()))
        if unrecorded := _unrecorded(claims, holders, inventory):
            time.sleep(_GRANT_IN_FLIGHT_S)
            holders = living_holders(store, claims, holder_ids(store.names()))
            unrecorded = _unrecorded(claims, holders, inventory, among=unrecorded)
    leases = [_lease(holder, inventory.devices) for holder in holders] + [unrecorded] * bool(unrecorded)
    strays = [stray for device in inventory.devices for stray in _strays(device, holders, unrecorded)]
    return Status(leases=tuple(filter(None, leases)), waiting=tuple(_waiting(store)), outside=tuple(strays))


def _date(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def _holds(holder: LeaseRecord, device: Device) -> bool:
    claim_names = ClaimNames.of(device)
    return any(device_grant.claim_names.overlaps(claim_names) for device_grant in holder.grant.devices)


def _lease(holder: LeaseRecord, devices: Sequence[Device]) -> HeldLease:
    owner, grant = holder.owner, holder.grant
    # The holder may have read another source, which knows the same device by another key.
    keys = {name: device.key for device in devices for name in ClaimNames.of(device).locked[:-1]}
    return HeldLease(
        id=owner.id,
        name=owner.name,
        user=user_name(holder.uid),
        pid=owner.pid,
        command=tuple(owner.command),
        devices=tuple(
            next((keys[n] for n in p.claim_names.locked if n in keys), p.key) for p in grant.devices
        ),
        memory_mib=grant.memory_mib,
        cpus=grant.cpus,
        since=_date(owner.since),
        until=None if holder.until is None else _date(holder.until),
        parent=grant.parent,
    )


def _unrecorded(
    claims: Claims, holders: Sequence[LeaseRecord], inventory: Inventory, among: HeldLease | None = None
) -> HeldLease | None:
    taken = Occupancy(claims, HOST)
    recorded = {
        name
        for holder in holders
        for device_grant in holder.grant.devices
        for name in device_grant.claim_names.locked
    }
    seats = {
        device.key: ClaimNames.of(device)
        for device in inventory.devices
        if not among or device.key in among.devices
    }
    devices = tuple(
        key
        for key, claim_names in seats.items()
        if recorded.isdisjoint(claim_names.checked) and taken(claim_names)
    )
    cpus = set(among.cpus if among else (cpu.id for cpu in inventory.cpus.layout))
    cpus.difference_update(*(holder.grant.cpus for holder in holders))
    cpus -= free_cpus(claims, HOST, cpus)
    return HeldLease(devices=devices, cpus=tuple(sorted(cpus))) if devices or cpus else None


def _waiting(store: Store) -> list[WaitingRequest]:
    listed: list[WaitingRequest] = []
    firsts: dict[str, WaitingRequest] = {}
    for place in queue_entries.entries(store.names()):
        if not (fifo := queue_entries.watch(store, place)):
            continue
        stopped = queue_entries.is_suspended(fifo)
        fifo.close()
        if not (waiter := read_waiter(store, place.id)):
            continue
        # Only the first of those who ask the same keeps its reason up to date.
        first, owner = firsts.get(place.demand_digest), waiter.owner
        reason = f"{first.reason}; {first.id} asked the same first" if first else waiter.reason
        listed.append(
            WaitingRequest(
                id=owner.id,
                place=len(listed) + 1,
                name=owner.name,
                user=user_name(waiter.uid),
                pid=owner.pid,
                command=tuple(owner.command),
                request=waiter.request,
                since=_date(owner.since),
                reason="stopped; others pass it until it is continued" if stopped else reason,
            )
        )
        if not stopped:
            firsts.setdefault(place.demand_digest, listed[-1])
    return listed


def _strays(
    device: Device, holders: Sequence[LeaseRecord], unrecorded: HeldLease | None
) -> list[StrayProcess]:
    if unrecorded and device.key in unrecorded.devices:
        return []
    leased = any(_holds(holder, device) for holder in holders)
    strays = []
    for pid in working_pids(device):
        visible = is_visible(pid)
        own = leases_of(pid, holders) if visible else []
        # One that cannot be looked up on a leased device is most likely the job, under its host pid.
        if any(_holds(holder, device) for holder in own) or (leased and not visible):
            continue
        user, command = _describe(pid) if visible else (None, ())
        strays.append(
            StrayProcess(
                device=device.key,
                pid=pid,
                host_pid=not visible and not sees_host_pids(),
                user=user,
                command=command,
                memory_mib=device.pid_memory_mib.get(pid),
                lease=own[0].owner.id if own else None,
                on_leased_device=leased,
            )
        )
    return strays


def _describe(pid: int) -> tuple[str | None, tuple[str, ...]]:
    import psutil

    try:
        known = psutil.Process(pid).as_dict(["username", "cmdline", "name"])
    except psutil.Error:
        return None, ()
    return known["username"], tuple(known["cmdline"] or filter(None, [known["name"]]))
