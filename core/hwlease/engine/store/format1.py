"""The records that holders and waiters post in the store, and reading others', which may be anything."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from hwlease._base.json_types import expect, expect_or_none
from hwlease._base.units import format_cpu_list, parse_cpu_list
from hwlease.engine.store.directory import LEASE, REQUEST, Store
from hwlease.engine.store.model import ClaimNames, Demand, DeviceGrant, DeviceOption, Grant

T = TypeVar("T")

LONGEST_COMMAND = 8192
_LAST_DATE = 2.0**37  # any later cannot be shown as a date


class Owner(NamedTuple):
    """Whose a lease or a request is. The user is not here: it is whoever owns the file."""

    id: str
    name: str | None
    pid: int
    command: tuple[str, ...]
    since: float


class LeaseRecord(NamedTuple):
    owner: Owner
    uid: int
    until: float | None
    grant: Grant


class WaiterRecord(NamedTuple):
    owner: Owner
    uid: int
    demand: Demand
    request: dict[str, Any]
    reason: str
    blocked_from_outside: bool
    """It could not be granted even if every lease ended."""
    leases_at_arrival: Sequence[str]
    """The leases that were there when it arrived."""


def abridged(command: Sequence[str]) -> tuple[str, ...]:
    words, room = [], LONGEST_COMMAND
    for word in command:
        words.append(word if len(word) < room else f"{word[:room]}…")
        if (room := room - len(word) - 1) < 0:
            break
    return tuple(words)


def holder_text(owner: Owner, since: float, until: float | None, grant: Grant) -> str:
    return json.dumps(
        {
            "id": owner.id,
            "since": since,
            "until": until,
            "name": owner.name,
            "pid": owner.pid,
            "command": owner.command,
            "backend": grant.backend,
            "devices": [
                [each.key, _claim_names_fields(each.claim_names), each.ranges] for each in grant.devices
            ],
            "device_scopes": grant.device_scopes,
            "cpus": format_cpu_list(grant.cpus),
            "cpu_scopes": grant.cpu_scopes,
        }
    )


def demand_fields(demand: Demand) -> dict[str, Any]:
    # The order of the keys is part of the format, since a digest of this JSON goes into a file name.
    return {
        "device_count": demand.device_count,
        "groups": [
            [
                [_claim_names_fields(option.claim_names), option.capacity_mib, option.need_mib]
                for option in group
            ]
            for group in demand.groups
        ],
        "device_scope": demand.device_scope,
        "cpu_count": demand.cpu_count,
        "cpu_pool": format_cpu_list(demand.cpu_pool),
        "cpu_scope": demand.cpu_scope,
        "allow_busy": demand.allow_busy,
        "may_backfill": demand.may_backfill,
    }


def _claim_names_fields(claim_names: ClaimNames) -> list[tuple[str, ...]]:
    return [claim_names.locked, claim_names.checked]


def waiter_text(waiter: WaiterRecord) -> str:
    return json.dumps(
        {
            "want": demand_fields(waiter.demand),
            "request": waiter.request,
            "reason": waiter.reason,
            "hopeless": waiter.blocked_from_outside,
            "blockers": waiter.leases_at_arrival,
            "id": waiter.owner.id,
            "name": waiter.owner.name,
            "pid": waiter.owner.pid,
            "command": waiter.owner.command,
            "since": waiter.owner.since,
        }
    )


def read_holder(store: Store, lease_id: str) -> LeaseRecord | None:
    return _read(store, LEASE, lease_id, _holder)


def read_waiter(store: Store, request_id: str) -> WaiterRecord | None:
    return _read(store, REQUEST, request_id, _waiter)


def _read(store: Store, prefix: str, own_id: str, parse: Callable[[Any, Owner, int], T]) -> T | None:
    if not (found := store.read(prefix + own_id)):
        return None
    record, uid = found
    try:
        name = expect_or_none(str, record["name"])
        owner = Owner(own_id, name, _count(record["pid"]), _texts(record["command"]), _date(record["since"]))
        return parse(record, owner, uid)
    except (KeyError, IndexError, TypeError, ValueError):
        return None


def _holder(record: Any, owner: Owner, uid: int) -> LeaseRecord:
    devices = tuple(
        DeviceGrant(
            expect(str, key),
            _claim_names(claim_names),
            [(_count(start), _count(end)) for start, end in ranges],
        )
        for key, claim_names, ranges in record["devices"]
    )
    grant = Grant(
        backend=expect_or_none(str, record["backend"]),
        devices=devices,
        device_scopes=_some_texts(record["device_scopes"]),
        cpus=parse_cpu_list(expect(str, record["cpus"])),
        cpu_scopes=_some_texts(record["cpu_scopes"]),
    )
    return LeaseRecord(owner, uid, None if record["until"] is None else _date(record["until"]), grant)


def _waiter(record: Any, owner: Owner, uid: int) -> WaiterRecord:
    fields = record["want"]
    demand = Demand(
        device_count=_count(fields["device_count"]),
        groups=tuple(
            tuple(
                DeviceOption(_claim_names(claim_names), _count(room), None if need is None else _count(need))
                for claim_names, room, need in group
            )
            for group in fields["groups"]
        ),
        device_scope=expect(str, fields["device_scope"]),
        cpu_count=_count(fields["cpu_count"]),
        cpu_pool=frozenset(parse_cpu_list(expect(str, fields["cpu_pool"]))),
        cpu_scope=expect(str, fields["cpu_scope"]),
        allow_busy=bool(fields["allow_busy"]),
        may_backfill=bool(fields["may_backfill"]),
    )
    request = expect(dict, record["request"])
    json.dumps(request, allow_nan=False)
    reason, leases_at_arrival = expect(str, record["reason"]), _texts(record["blockers"])
    return WaiterRecord(owner, uid, demand, request, reason, bool(record["hopeless"]), leases_at_arrival)


def _count(value: Any) -> int:
    if not 0 <= expect(int, value) < 2**63:
        raise ValueError(value)
    return int(value)


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(expect(str, value) for value in expect(list, values))


def _some_texts(values: Any) -> tuple[str, ...]:
    if not values:
        raise ValueError(values)
    return _texts(values)


def _claim_names(pair: Any) -> ClaimNames:
    return ClaimNames(*map(_some_texts, pair))


def _date(value: Any) -> float:
    if not 0 <= value < _LAST_DATE:
        raise ValueError(value)
    return float(value)


def user_name(uid: int) -> str:
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
