"""The JSON records of leases and waiters, in format 1 (docs/reference/store.md).

Other releases read these records, so every key is spelled out here and none comes from a Python name. Any
user can write a record, so every value is checked when it is read.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hwlease._base.json_types import expect, expect_or_none
from hwlease._base.procfs import namespace, own_pid, pid_namespace, read_process
from hwlease._base.units import format_cpu_list, parse_cpu_list
from hwlease.engine.store.directory import LEASE, PRIVATE, REQUEST, Store
from hwlease.engine.store.model import (
    ClaimNames,
    Demand,
    DeviceGrant,
    DeviceOption,
    Grant,
    LeaseRecord,
    Owner,
    WaiterRecord,
)
from hwlease.engine.store.public_command import public_command

T = TypeVar("T")

LONGEST_COMMAND = 8192
_BYTES_FOR_LEGAL_SETS = 256 * 1024
# This is in the year 6325. A much later time would overflow `datetime` when `status` shows it.
_LAST_DATE = 2.0**37


def abridged(command: Sequence[str]) -> tuple[str, ...]:
    """Cut a command to about `LONGEST_COMMAND` characters, so that its record stays small enough to read."""
    words, remaining = [], LONGEST_COMMAND
    for word in command:
        words.append(word if len(word) < remaining else f"{word[:remaining]}…")
        if (remaining := remaining - len(word) - 1) < 0:
            break
    return tuple(words)


def lease_text(owner: Owner, since: float, until: float | None, grant: Grant) -> str:
    """Return the contents of a lease's record."""
    unsized = [each.key for each in grant.devices if each.is_unsized]
    return json.dumps(
        {
            "id": owner.id,
            "since": since,
            "until": until,
            "name": owner.name,
            "pid": owner.pid,
            "command": public_command(owner.command),
            "backend": grant.backend,
            "devices": [
                [each.key, _claim_names_fields(each.claim_names), each.ranges] for each in grant.devices
            ],
            "device_scopes": grant.device_scopes,
            "cpus": format_cpu_list(grant.cpus),
            "cpu_scopes": grant.cpu_scopes,
            **({"unsized": unsized} if unsized else {}),
            **({"batch": owner.batch} if owner.batch else {}),
            **_container_fields(),
        }
    )


def _container_fields() -> dict[str, Any]:
    """In a container, return the keys by which other PID namespaces can recognise this process."""
    if (name := pid_namespace()) is None:
        return {}
    process = read_process(own_pid())
    return {"pid_namespace": name, "start_ticks": process and process.start_ticks}


def private_text(owner: Owner, deadline: float | None = None) -> str | None:
    """Return the contents of a record's private file, or None if it would add nothing to the record.

    `deadline` is the end of a lease's time limit on the monotonic clock, so changing the date cannot move it.
    The time namespace is stored too, because monotonic times from different namespaces cannot be compared.
    """
    if deadline is not None:
        return json.dumps({"command": owner.command, "deadline": deadline, "clock": namespace("time")})
    return None if owner.command == public_command(owner.command) else json.dumps({"command": owner.command})


def read_command(store: Store, record: LeaseRecord | WaiterRecord) -> tuple[str, ...]:
    """Return the whole command if this user may read it, or else only its program and script."""
    name = (LEASE if isinstance(record, LeaseRecord) else REQUEST) + record.owner.id
    return read_private_command(store, name, record.uid) or record.owner.command


def read_private_command(store: Store, name: str, uid: int) -> tuple[str, ...]:
    """Return the command in a record's private file, or nothing if this user cannot read it."""
    try:
        return _texts(_read_private(store, name, uid)["command"])
    except (KeyError, TypeError, ValueError):
        return ()


def read_deadline(store: Store, record: LeaseRecord) -> float | None:
    """Return the monotonic time at which a lease expires, or None if it has no readable private deadline."""
    private = _read_private(store, LEASE + record.owner.id, record.uid)
    try:
        return _date(private["deadline"]) if private["clock"] == namespace("time") else None
    except (KeyError, TypeError, ValueError):
        return None


def _read_private(store: Store, name: str, owner_uid: int) -> dict[str, Any]:
    fields, uid = store.read(PRIVATE + name) or ({}, None)
    return fields if uid == owner_uid else {}


def demand_fields(demand: Demand) -> dict[str, Any]:
    """Return the `want` object of a waiter's record."""
    groups, legal_sets = (
        _legal_sets_fields(demand) if demand.legal_sets and demand.groups else (demand.groups, {})
    )
    # The order of the keys is part of the format, since a digest of this JSON goes into a file name.
    return {
        "device_count": demand.device_count,
        "groups": [
            [
                [_claim_names_fields(option.claim_names), option.capacity_mib, option.need_mib]
                for option in group
            ]
            for group in groups
        ],
        "device_scope": demand.device_scope,
        "cpu_count": demand.cpu_count,
        "cpu_pool": format_cpu_list(demand.cpu_pool),
        "cpu_scope": demand.cpu_scope,
        "allow_busy": demand.allow_busy,
        "may_backfill": demand.may_backfill,
        **legal_sets,
    }


def _legal_sets_fields(demand: Demand) -> tuple[Sequence[Sequence[DeviceOption]], dict[str, Any]]:
    """Return the `groups` of a waiter that has legal sets, and the keys that describe those sets.

    Earlier releases read only `groups`, but listing every legal set there could make the record too large. So
    `groups` has sets that do not overlap, and then each remaining device alone: the sets 0+1, 1+2 become the
    groups 0+1 and 2. An earlier release then leaves the waiter a whole legal set, or else every device.

    `legal_sets` holds the sets as bit masks, and `bits` gives the bit of each device in `groups`. The waiter
    needs only one set, so if there are too many to write, an evenly spaced selection is enough.
    """
    options, covered = list(demand.options), 0
    bits: list[list[int]] = []
    for mask in demand.legal_sets:
        if not mask & covered:
            bits.append([bit for bit in range(mask.bit_length()) if mask >> bit & 1])
            covered |= mask
    bits += [[bit] for bit in range(len(options)) if not covered >> bit & 1]
    step = 1 + len(demand.legal_sets) * (len(options) // 4 + 5) // _BYTES_FOR_LEGAL_SETS
    return [[options[bit] for bit in group] for group in bits], {
        "bits": [bit for group in bits for bit in group],
        "legal_sets": [f"{mask:x}" for mask in demand.legal_sets[::step]],
    }


def _claim_names_fields(claim_names: ClaimNames) -> list[tuple[str, ...]]:
    return [claim_names.locked, claim_names.checked]


def waiter_text(waiter: WaiterRecord) -> str:
    """Return the contents of a waiter's record."""
    return json.dumps(
        {
            "want": demand_fields(waiter.demand),
            "request": waiter.request,
            "reason": waiter.reason,
            "hopeless": waiter.blocked_from_outside,
            "blockers": waiter.leases_at_arrival,
            **owner_fields(waiter.owner),
            **({"gives_way": True} if waiter.gives_way else {}),
        }
    )


def owner_fields(owner: Owner) -> dict[str, Any]:
    """Return the keys of a waiter's or a batch's record that describe the process behind it."""
    return {
        "id": owner.id,
        "name": owner.name,
        "pid": owner.pid,
        "command": public_command(owner.command),
        "since": owner.since,
        **({"batch": owner.batch} if owner.batch else {}),
        **_container_fields(),
    }


def read_lease(store: Store, lease_id: str) -> LeaseRecord | None:
    """Return a lease's record, or None if it is missing or damaged."""
    return read_record(store, LEASE, lease_id, _parse_lease)


def read_waiter(store: Store, request_id: str) -> WaiterRecord | None:
    """Return a waiter's record, or None if it is missing or damaged."""
    return read_record(store, REQUEST, request_id, _parse_waiter)


def waiter_version(store: Store, request_id: str) -> object:
    """Return a value that changes whenever a waiter's record is written."""
    status = store.stat(REQUEST + request_id)
    return (status.st_ino, status.st_mtime_ns) if status else ()


def read_record(store: Store, prefix: str, record_id: str, parse: Callable[[Any, Owner, int], T]) -> T | None:
    """Read a record and return `parse(json, owner, uid)`, or None if the record is missing or damaged."""
    if not (found := store.read(prefix + record_id)):
        return None
    record, uid = found
    try:
        owner = Owner(
            id=record_id,
            name=expect_or_none(str, record["name"]),
            pid=_count(record["pid"]),
            command=_texts(record["command"]),
            since=_date(record["since"]),
            pid_namespace=expect_or_none(str, record.get("pid_namespace")),
            start_ticks=expect_or_none(int, record.get("start_ticks")),
            batch=expect_or_none(str, record.get("batch")),
        )
        return parse(record, owner, uid)
    except (KeyError, IndexError, TypeError, ValueError):
        return None


def _parse_lease(record: Any, owner: Owner, uid: int) -> LeaseRecord:
    devices = tuple(
        DeviceGrant(
            key=expect(str, key),
            claim_names=_claim_names(claim_names),
            ranges=[(_count(start), _count(end)) for start, end in ranges],
            is_unsized=key in expect(list, record.get("unsized", [])),
        )
        for key, claim_names, ranges in record["devices"]
    )
    grant = Grant(
        backend=expect_or_none(str, record["backend"]),
        devices=devices,
        device_scopes=_nonempty_texts(record["device_scopes"]),
        cpus=parse_cpu_list(expect(str, record["cpus"])),
        cpu_scopes=_nonempty_texts(record["cpu_scopes"]),
    )
    until = None if record["until"] is None else _date(record["until"])
    return LeaseRecord(owner=owner, uid=uid, until=until, grant=grant)


def _parse_waiter(record: Any, owner: Owner, uid: int) -> WaiterRecord:
    fields = record["want"]
    demand = Demand(
        device_count=_count(fields["device_count"]),
        groups=tuple(tuple(map(_device_option, group)) for group in fields["groups"]),
        device_scope=expect(str, fields["device_scope"]),
        cpu_count=_count(fields["cpu_count"]),
        cpu_pool=frozenset(parse_cpu_list(expect(str, fields["cpu_pool"]))),
        cpu_scope=expect(str, fields["cpu_scope"]),
        allow_busy=bool(fields["allow_busy"]),
        may_backfill=bool(fields["may_backfill"]),
    )
    if "legal_sets" in fields:
        demand = _with_legal_sets(demand, fields)
    request = expect(dict, record["request"])
    # `status --json` prints this object, so treat NaN in it as damage: NaN is not valid JSON.
    json.dumps(request, allow_nan=False)
    return WaiterRecord(
        owner=owner,
        uid=uid,
        demand=demand,
        request=request,
        reason=expect(str, record["reason"]),
        blocked_from_outside=bool(record["hopeless"]),
        leases_at_arrival=_texts(record["blockers"]),
        gives_way=record.get("gives_way") is True,
    )


def _with_legal_sets(demand: Demand, fields: Any) -> Demand:
    by_bit = dict(zip(map(_count, fields["bits"]), demand.options, strict=True))
    options = tuple(by_bit[bit] for bit in range(len(by_bit)))
    masks = tuple(int(text, 16) for text in _nonempty_texts(fields["legal_sets"]))
    if any(mask >> len(options) or mask.bit_count() != demand.device_count for mask in masks):
        raise ValueError(masks)
    return demand._replace(groups=(options,), legal_sets=masks)


def _device_option(fields: Any) -> DeviceOption:
    claim_names, capacity_mib, need_mib = fields
    return DeviceOption(
        claim_names=_claim_names(claim_names),
        capacity_mib=_count(capacity_mib),
        need_mib=None if need_mib is None else _count(need_mib),
    )


def _count(value: Any) -> int:
    if not 0 <= expect(int, value) < 2**63:
        raise ValueError(value)
    return int(value)


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(expect(str, value) for value in expect(list, values))


def _nonempty_texts(values: Any) -> tuple[str, ...]:
    if not values:
        raise ValueError(values)
    return _texts(values)


def _claim_names(pair: Any) -> ClaimNames:
    locked, checked = pair
    return ClaimNames(locked=_nonempty_texts(locked), checked=_nonempty_texts(checked))


def _date(value: Any) -> float:
    if not 0 <= value < _LAST_DATE:
        raise ValueError(value)
    return float(value)
