"""The status of a host: its leases, its queue and its stray processes. Reading it takes no lock."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

import attrs

from hwlease._base.container_pids import is_local_process
from hwlease._base.procfs import sees_host_pids
from hwlease._base.units import format_cpu_list
from hwlease.engine.placement.shares import fraction_of
from hwlease.engine.queue.unleased_use import leases_of
from hwlease.engine.store import queue_entries
from hwlease.engine.store.batches import BatchRecord, read_batch_command, read_batches
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.deferred import read_deferred
from hwlease.engine.store.directory import Store, user_name
from hwlease.engine.store.format1 import read_command, read_deadline, read_waiter
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.model import HOST, ClaimNames, DeviceGrant, LeaseRecord, WaiterRecord
from hwlease.engine.store.occupancy import Occupancy, free_cpus
from hwlease.engine.store.owner_pids import local_pid
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.devices import working_pids
from hwlease.framework.inventory import Inventory
from hwlease.records import Device

_GRANT_IN_FLIGHT_S = 0.05
"""A new lease sets its claims just before it writes its record, so we wait this long for the record."""


@attrs.frozen(kw_only=True)
class HeldLease:
    """A lease that some process holds, as `Pool.status` lists it.

    Claims whose records have been deleted appear as one lease with no `id`, `user`, `pid` or `since`. A
    device that is held in a container with its own store also appears as a lease without these fields.
    """

    id: str | None = None
    name: str | None = None
    user: str | None = None
    pid: int | None = None
    """The lease holder's pid in the caller's PID namespace, or None if it cannot be seen from there."""
    command: tuple[str, ...] = ()
    """The whole command of your own lease, and only the program and script of another user's."""
    devices: tuple[str, ...]
    """The keys of the lease's devices."""
    memory_mib: int | None = None
    """The share of each device, or None if they are held whole or the size of one is unknown."""
    memory_fraction: float | None = None
    """The share as a fraction of each device, or None if they are held whole or cannot be seen from here."""
    cpus: tuple[int, ...]
    since: datetime | None = None
    until: datetime | None = None
    """When the lease's time limit ends, if it has one."""
    overdue: bool = False
    """Whether the time limit has passed. The lease's jobs are stopped, but a program may still hold it."""
    parent: str | None = None
    """The id of the parent lease, if this one is nested."""
    batch: str | None = None
    """The id of the batch that the lease belongs to, if any."""


@attrs.frozen(kw_only=True)
class WaitingRequest:
    """A request in the queue, as `Pool.status` lists it."""

    id: str
    place: int
    """The position in the queue, from 1."""
    name: str | None
    user: str
    pid: int | None
    """The waiting process's pid in the caller's PID namespace, or None if it cannot be seen from there."""
    command: tuple[str, ...]
    request: dict[str, Any]
    """The number of `devices`, and the other options that the user gave."""
    since: datetime
    reason: str
    """Why the request has not been granted yet."""
    batch: str | None = None
    """The id of the batch that the request belongs to, if any."""


@attrs.frozen(kw_only=True)
class RunningBatch:
    """An `hwlease batch`, as `Pool.status` lists it."""

    id: str
    name: str | None
    user: str
    pid: int | None
    command: tuple[str, ...]
    """The command with its placeholders, or the name of the file. Other users see no arguments."""
    since: datetime
    total: int
    succeeded: int
    failed: int
    running: int
    to_run: int
    """The jobs that have yet to start, including the one in the queue."""


@attrs.frozen(kw_only=True)
class StrayProcess:
    """A process that uses a device without a lease on it. hwlease never signals such a process."""

    device: str
    pid: int
    host_pid: bool
    """Whether the pid may be the host's, and so cannot be looked up in this container."""
    user: str | None
    command: tuple[str, ...]
    memory_mib: int | None
    lease: str | None
    """The id of the process's lease, if it belongs to a job that leased other devices."""
    on_leased_device: bool


@attrs.frozen(kw_only=True)
class Status:
    """The leases, the queue, the batches and the stray processes of a host at one moment."""

    leases: tuple[HeldLease, ...]
    waiting: tuple[WaitingRequest, ...]
    outside: tuple[StrayProcess, ...]
    batches: tuple[RunningBatch, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the status as `hwlease status --json` prints it."""
        return {"schema": 1} | {
            part: list(map(_to_json, getattr(self, part))) for part in attrs.fields_dict(Status)
        }


def _to_json(record: Any) -> dict[str, Any]:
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
    """Read the leases and the queue from the store, and find the stray processes in the inventory."""
    with store.claims(inventory=inventory) as claims:
        records = read_live_leases(store, claims)
        if unrecorded := _unrecorded(claims, records, inventory):
            time.sleep(_GRANT_IN_FLIGHT_S)
            records = read_live_leases(store, claims)
            unrecorded = _unrecorded(claims, records, inventory, among=unrecorded)
        nameless = [*filter(None, [unrecorded]), *_in_other_containers(claims, inventory)]
    leases = [*(_held_lease(store, record, inventory.devices) for record in records), *nameless]
    # Skip the devices of leases that have no record, since their jobs would be listed as stray processes.
    skipped = {key for lease in nameless for key in lease.devices}
    devices = (device for device in inventory.devices if device.key not in skipped)
    strays = [stray for device in devices for stray in _stray_processes(device, records)]
    return Status(
        leases=tuple(leases),
        waiting=tuple(_waiting_requests(store)),
        outside=tuple(strays),
        batches=tuple(_running_batch(store, record) for record in read_batches(store)),
    )


def _date(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def _holds(record: LeaseRecord, device: Device) -> bool:
    claim_names = ClaimNames.of(device)
    return any(device_grant.claim_names.overlaps(claim_names) for device_grant in record.grant.devices)


def _held_lease(store: Store, record: LeaseRecord, devices: Sequence[Device]) -> HeldLease:
    owner, grant = record.owner, record.grant
    # Show this inventory's keys. The holder may know a device by another key, for example if it read the
    # vendor's tool and we read the library.
    by_name = {name: device for device in devices for name in ClaimNames.of(device).locked}
    known = [(held, _device_of(held, by_name)) for held in grant.devices]
    fractions = (fraction_of(device, held.units) for held, device in known if device and grant.memory_mib)
    return HeldLease(
        id=owner.id,
        name=owner.name,
        user=user_name(record.uid),
        pid=local_pid(owner),
        command=read_command(store, record),
        devices=tuple((device or held).key for held, device in known),
        memory_mib=grant.memory_mib,
        memory_fraction=min(fractions, default=grant.unsized_fraction),
        cpus=grant.cpus,
        since=_date(owner.since),
        until=None if record.until is None else _date(record.until),
        overdue=_is_overdue(store, record),
        parent=grant.parent,
        batch=owner.batch,
    )


def _is_overdue(store: Store, record: LeaseRecord) -> bool:
    if record.until is None:
        return False
    # Prefer the monotonic deadline, which stays right when the clock is set. Only the lease's user has it.
    deadline = read_deadline(store, record)
    return time.time() > record.until if deadline is None else time.monotonic() > deadline


def _device_of(held: DeviceGrant, by_name: Mapping[str, Device]) -> Device | None:
    names = held.claim_names.stable or held.claim_names.locked
    return next((by_name[name] for name in names if name in by_name), None)


def _unrecorded(
    claims: Claims, records: Sequence[LeaseRecord], inventory: Inventory, among: HeldLease | None = None
) -> HeldLease | None:
    """Return the devices and CPUs that are claimed but in no record. `among` limits which are checked."""
    taken = Occupancy(claims, HOST)
    recorded = {
        name
        for record in records
        for device_grant in record.grant.devices
        for name in device_grant.claim_names.locked
    }
    names_by_key = {
        device.key: ClaimNames.of(device)
        for device in inventory.devices
        if not among or device.key in among.devices
    }
    devices = tuple(
        key
        for key, claim_names in names_by_key.items()
        if recorded.isdisjoint(claim_names.checked)
        and taken(claim_names) > claims.units_in_other_containers(claim_names.checked)
    )
    cpus = set(among.cpus if among else (cpu.id for cpu in inventory.cpus.layout))
    cpus.difference_update(*(record.grant.cpus for record in records))
    cpus -= free_cpus(claims, HOST, cpus)
    return HeldLease(devices=devices, cpus=tuple(sorted(cpus))) if devices or cpus else None


def _in_other_containers(claims: Claims, inventory: Inventory) -> Iterator[HeldLease]:
    """Yield one lease for each device that containers with their own store hold, whole or in shares."""
    for device in inventory.devices:
        if units := claims.units_in_other_containers(ClaimNames.of(device).checked):
            is_share = units < WHOLE_DEVICE
            yield HeldLease(
                name="(in another container)",
                devices=(device.key,),
                memory_mib=units if is_share and device.memory_total_mib else None,
                memory_fraction=fraction_of(device, units) if is_share else None,
                cpus=(),
            )


def _waiting_requests(store: Store) -> list[WaitingRequest]:
    """Return the queue, and after it the requests that will join it once other jobs have succeeded."""
    deferred = read_deferred(store)
    listed: list[WaitingRequest] = []
    first_by_demand: dict[str, WaitingRequest] = {}
    for entry in queue_entries.read_queue(store):
        if not (fifo := queue_entries.watch(store, entry)):
            continue
        suspended = queue_entries.is_suspended(fifo)
        fifo.close()
        if not (waiter := read_waiter(store, entry.id)):
            continue
        # Among waiters with the same demand only the first retries, so only its reason is up to date.
        first = first_by_demand.get(entry.demand_digest)
        reason = f"{first.reason}; {first.id} asked the same first" if first else waiter.reason
        reason = "stopped; others pass it until it is continued" if suspended else reason
        listed.append(_waiting_request(store, waiter, len(listed) + 1, reason))
        if not suspended:
            first_by_demand.setdefault(entry.demand_digest, listed[-1])
    queued = {each.id for each in listed}
    for waiter in deferred:
        if waiter.owner.id not in queued:
            listed.append(_waiting_request(store, waiter, len(listed) + 1, waiter.reason))
    return listed


def _waiting_request(store: Store, waiter: WaiterRecord, place: int, reason: str) -> WaitingRequest:
    owner = waiter.owner
    return WaitingRequest(
        id=owner.id,
        place=place,
        name=owner.name,
        user=user_name(waiter.uid),
        pid=local_pid(owner),
        command=read_command(store, waiter),
        request=waiter.request,
        since=_date(owner.since),
        reason=reason,
        batch=owner.batch,
    )


def _running_batch(store: Store, record: BatchRecord) -> RunningBatch:
    return RunningBatch(
        id=record.owner.id,
        name=record.owner.name,
        user=user_name(record.uid),
        pid=local_pid(record.owner),
        command=read_batch_command(store, record),
        since=_date(record.owner.since),
        **record.counts._asdict(),
    )


def _stray_processes(device: Device, records: Sequence[LeaseRecord]) -> list[StrayProcess]:
    leased = any(_holds(record, device) for record in records)
    strays = []
    for pid in working_pids(device):
        visible = is_local_process(pid, device.files)
        own = leases_of(pid, records) if visible else []
        # In a container the driver may give the host's pids. So on a leased device, a pid that we cannot look
        # up is most likely the job's own.
        if any(_holds(record, device) for record in own) or (leased and not visible):
            continue
        user, command = _user_and_command(pid) if visible else (None, ())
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


def _user_and_command(pid: int) -> tuple[str | None, tuple[str, ...]]:
    import psutil

    try:
        known = psutil.Process(pid).as_dict(["username", "cmdline", "name"])
    except psutil.Error:
        return None, ()
    return known["username"], tuple(known["cmdline"] or filter(None, [known["name"]]))
