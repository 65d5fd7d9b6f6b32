"""The records that holders and waiters post in the store, and reading others', which may be anything."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from hwlease._base.units import format_cpu_list, parse_cpu_list
from hwlease.engine.store.directory import LEASE, REQUEST, Store
from hwlease.engine.store.model import Grant, Option, Portion, Seat, Want

T = TypeVar("T")

LONGEST_COMMAND = 8192
_LAST_DATE = 2.0**37  # any later cannot be shown as a date


class About(NamedTuple):
    """Whose a lease or a request is. The user is not here: it is whoever owns the file."""

    id: str
    name: str | None
    pid: int
    command: tuple[str, ...]
    since: float


class Holder(NamedTuple):
    about: About
    uid: int
    until: float | None
    grant: Grant


class Waiter(NamedTuple):
    about: About
    uid: int
    want: Want
    request: dict[str, Any]
    reason: str
    hopeless: bool
    """It could not be granted even if every lease ended."""
    blockers: Sequence[str]
    """The leases that were there when it arrived."""


def abridged(command: Sequence[str]) -> tuple[str, ...]:
    words, room = [], LONGEST_COMMAND
    for word in command:
        words.append(word if len(word) < room else f"{word[:room]}…")
        if (room := room - len(word) - 1) < 0:
            break
    return tuple(words)


def holder_text(about: About, since: float, until: float | None, grant: Grant) -> str:
    return json.dumps(
        {
            "id": about.id,
            "since": since,
            "until": until,
            "name": about.name,
            "pid": about.pid,
            "command": about.command,
            "backend": grant.backend,
            "devices": [[each.key, _seat_fields(each.seat), each.ranges] for each in grant.portions],
            "device_scopes": grant.device_scopes,
            "cpus": format_cpu_list(grant.cpus),
            "cpu_scopes": grant.cpu_scopes,
        }
    )


def want_fields(want: Want) -> dict[str, Any]:
    # The order of the keys is part of the format, since a digest of this JSON goes into a file name.
    return {
        "device_count": want.device_count,
        "groups": [
            [[_seat_fields(option.seat), option.capacity_mib, option.need_mib] for option in group]
            for group in want.groups
        ],
        "device_scope": want.device_scope,
        "cpu_count": want.cpu_count,
        "cpu_pool": format_cpu_list(want.cpu_pool),
        "cpu_scope": want.cpu_scope,
        "allow_busy": want.allow_busy,
        "may_backfill": want.may_backfill,
    }


def _seat_fields(seat: Seat) -> list[tuple[str, ...]]:
    return [seat.sets, seat.tests]


def waiter_text(waiter: Waiter) -> str:
    return json.dumps(
        {
            "want": want_fields(waiter.want),
            "request": waiter.request,
            "reason": waiter.reason,
            "hopeless": waiter.hopeless,
            "blockers": waiter.blockers,
            "id": waiter.about.id,
            "name": waiter.about.name,
            "pid": waiter.about.pid,
            "command": waiter.about.command,
            "since": waiter.about.since,
        }
    )


def read_holder(store: Store, lease_id: str) -> Holder | None:
    return _read(store, LEASE, lease_id, _holder)


def read_waiter(store: Store, request_id: str) -> Waiter | None:
    return _read(store, REQUEST, request_id, _waiter)


def _read(store: Store, prefix: str, own_id: str, parse: Callable[[Any, About, int], T]) -> T | None:
    if not (found := store.read(prefix + own_id)):
        return None
    record, uid = found
    try:
        name = _optional(str, record["name"])
        about = About(own_id, name, _a(int, record["pid"]), _texts(record["command"]), _date(record["since"]))
        return parse(record, about, uid)
    except (KeyError, IndexError, TypeError, ValueError):
        return None


def _holder(record: Any, about: About, uid: int) -> Holder:
    portions = tuple(
        Portion(_a(str, key), _seat(seat), [(_a(int, start), _a(int, end)) for start, end in ranges])
        for key, seat, ranges in record["devices"]
    )
    grant = Grant(
        backend=_optional(str, record["backend"]),
        portions=portions,
        device_scopes=_some_texts(record["device_scopes"]),
        cpus=parse_cpu_list(_a(str, record["cpus"])),
        cpu_scopes=_some_texts(record["cpu_scopes"]),
    )
    return Holder(about, uid, None if record["until"] is None else _date(record["until"]), grant)


def _waiter(record: Any, about: About, uid: int) -> Waiter:
    fields = record["want"]
    want = Want(
        device_count=_a(int, fields["device_count"]),
        groups=tuple(
            tuple(Option(_seat(seat), _a(int, room), _optional(int, need)) for seat, room, need in group)
            for group in fields["groups"]
        ),
        device_scope=_a(str, fields["device_scope"]),
        cpu_count=_a(int, fields["cpu_count"]),
        cpu_pool=frozenset(parse_cpu_list(_a(str, fields["cpu_pool"]))),
        cpu_scope=_a(str, fields["cpu_scope"]),
        allow_busy=bool(fields["allow_busy"]),
        may_backfill=bool(fields["may_backfill"]),
    )
    request = _a(dict, record["request"])
    json.dumps(request, allow_nan=False)
    reason, blockers = _a(str, record["reason"]), _texts(record["blockers"])
    return Waiter(about, uid, want, request, reason, bool(record["hopeless"]), blockers)


def _a(kind: type[T], value: Any) -> T:
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**63):
        raise TypeError(value)
    return value


def _optional(kind: type[T], value: Any) -> T | None:
    return None if value is None else _a(kind, value)


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(_a(str, value) for value in _a(list, values))


def _some_texts(values: Any) -> tuple[str, ...]:
    if not values:
        raise ValueError(values)
    return _texts(values)


def _seat(pair: Any) -> Seat:
    return Seat(*map(_some_texts, pair))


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
