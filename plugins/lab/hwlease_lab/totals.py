"""Adding up the usage files, for each user."""

from __future__ import annotations

import math
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Annotated, BinaryIO, NamedTuple

import msgspec

from hwlease import toolkit
from hwlease_lab.usage_files import LARGEST_FILE_BYTES, SCHEMA

_LONGEST_LINE = 4096
_DEEPEST_NESTING = 100

Warn = Callable[[str], None]


class Period(NamedTuple):
    """A span of Unix time, which includes its start but not its end."""

    since: float = -math.inf
    until: float = math.inf


class Total(NamedTuple):
    """One user's use in a period."""

    user: str
    leases: int
    device_hours: float


class _Versioned(msgspec.Struct, gc=False):
    """The field that a line has in every version of the format."""

    schema: Annotated[int, msgspec.Meta(ge=1)]


class _Lease(_Versioned, gc=False):
    """A line of version 1. The bounds keep a damaged figure from making a total negative or infinite."""

    id: str | None
    ended: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    held_s: Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    devices: Annotated[float, msgspec.Meta(ge=0, le=1e4)]
    parent: str | None = None
    simulated: bool = False


_read_version = msgspec.json.Decoder(_Versioned).decode
_read_lease = msgspec.json.Decoder(_Lease).decode
_DAMAGE = (msgspec.DecodeError, ValueError, RecursionError)


def add_up(folder: str, period: Period, warn: Warn, *, simulated: bool) -> list[Total]:
    """Return the totals of the users who held a lease in the period, with the most device-hours first."""
    totals = []
    for uid, paths in _files_by_owner(f"{folder}/usage").items():
        leases = (lease for path in paths for lease in _read_file(path, uid, warn))
        count, device_s = _add_up_user((lease for lease in leases if lease.simulated == simulated), period)
        if count or device_s:
            totals.append(Total(toolkit.user_name(uid), count, round(device_s / 3600, 7)))
    return sorted(totals, key=lambda total: (-total.device_hours, total.user))


def _add_up_user(leases: Iterator[_Lease], period: Period) -> tuple[int, float]:
    """Return how many leases overlap the period, and the device-seconds that fall inside it."""
    count, device_s, (since, until) = 0, 0.0, period
    by_id: dict[str | None, _Lease] = {}
    nested = []
    for lease in leases:
        by_id[lease.id], start = lease, lease.ended - lease.held_s
        if lease.parent:
            nested.append(lease)
        elif start < until and (lease.ended > since or start >= since):
            count += 1
            device_s += lease.devices * (min(lease.ended, until) - max(start, since))
    # A nested lease's devices are already counted in the leases that enclose it. If the enclosing leases end
    # first, the nested lease keeps its devices, so add only the time after their end.
    for lease in nested:
        start = max(lease.ended - lease.held_s, _last_end_around(lease, by_id), since)
        device_s += lease.devices * max(min(lease.ended, until) - start, 0)
    return count, device_s


def _last_end_around(lease: _Lease, by_id: Mapping[str | None, _Lease]) -> float:
    """Return when the last of the leases that enclose a nested lease ended.

    The result is infinity if an enclosing lease has no line in the file, because that lease has not ended.
    """
    last = 0.0
    for _ in range(_DEEPEST_NESTING):
        if (parent := by_id.get(lease.parent)) is None:
            break
        lease, last = parent, max(last, parent.ended)
        if not lease.parent:
            return last
    return math.inf


def _files_by_owner(folder: str) -> dict[int, list[str]]:
    """List each regular file once, however many links it has."""
    paths: dict[int, dict[int, str]] = defaultdict(dict)
    for name in sorted(os.listdir(folder)):
        try:
            status = os.lstat(path := f"{folder}/{name}")
        except FileNotFoundError:
            continue
        if name.endswith(".jsonl") and stat.S_ISREG(status.st_mode):
            paths[status.st_uid].setdefault(status.st_ino, path)
    return {uid: list(by_inode.values()) for uid, by_inode in paths.items()}


def _read_file(path: str, uid: int, warn: Warn) -> Iterator[_Lease]:
    try:
        # The file's owner may have replaced it with a symbolic link or a FIFO since the folder was listed.
        # The flags keep `open` from following a link or blocking on a FIFO.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > LARGEST_FILE_BYTES:
                warn(f"skipped {path}, which is over {LARGEST_FILE_BYTES >> 30} GiB; split it")
            elif stat.S_ISREG(status.st_mode) and status.st_uid == uid:
                yield from _read_lines(file, path, warn)
    except OSError as error:
        warn(f"skipped {path} of {toolkit.user_name(uid)}: {error.strerror}")


def _read_lines(file: BinaryIO, path: str, warn: Warn) -> Iterator[_Lease]:
    damaged = newer = 0
    for line in iter(partial(file.readline, _LONGEST_LINE), b""):
        try:
            if (lease := _read_lease(line)).schema == SCHEMA:
                yield lease
                continue
        except _DAMAGE:
            pass
        if _is_newer(line):
            newer += 1
        # `readline` returns an overlong line in several pieces. Only the last piece is counted, so that the
        # line counts as one damaged line.
        elif line.strip() and (line.endswith(b"\n") or len(line) < _LONGEST_LINE):
            damaged += 1
    if damaged:
        warn(f"skipped {toolkit.plural(damaged, 'damaged line')} of {path}")
    if newer:
        warn(f"skipped {toolkit.plural(newer, 'lease')} in a newer format in {path}; upgrade hwlease-lab")


def _is_newer(line: bytes) -> bool:
    try:
        return _read_version(line).schema > SCHEMA
    except _DAMAGE:
        return False
