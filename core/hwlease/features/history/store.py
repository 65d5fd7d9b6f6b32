"""Reading the history file, whose lines may be incomplete, edited or from a later release."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import IO, Any, NamedTuple

from hwlease._base.json_types import expect, expect_or_none
from hwlease.engine.pool import is_success
from hwlease.errors import Error

LONGEST_LINE_BYTES = 32 << 20
_LARGEST_AMOUNT = 1e18
"""A number this large can only be damage. Refusing it keeps the totals finite, as JSON requires."""


class HistoryEntry(NamedTuple):
    """One finished job: its whole report, and the fields that listings use, with their types checked."""

    id: str | None
    name: str | None
    parent: str | None
    host: str
    command: list[str]
    started: datetime
    wall_s: float
    exit_code: int
    ended: str
    devices: list[str]
    """The keys of the job's devices."""
    device_count: float
    """How many devices the job had. A share of a quarter of a device's memory counts as 0.25."""
    lease_j: float | None
    report: dict[str, Any]

    @property
    def succeeded(self) -> bool:
        return is_success(self.ended, self.exit_code)

    @property
    def device_hours(self) -> float:
        return self.device_count * self.wall_s / 3600


class History:
    """A history file, which has one job's report on each line. A missing file is an empty history."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.damaged: list[int] = []
        """The numbers of the lines that were skipped as unreadable."""
        self.too_new = 0
        """How many lines were skipped because they are in a later release's format."""

    def jobs(self) -> Iterator[HistoryEntry]:
        """Return an iterator over the jobs, in the order in which they ended.

        A file that cannot be opened raises `Error` here, before the caller has printed anything.
        """
        try:
            # Without O_NONBLOCK, opening a FIFO would wait for a writer.
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return iter(())
        except OSError as error:
            raise self._unreadable(str(error.strerror)) from None
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise self._unreadable("it is not a regular file")
        return self._read(fd)

    def _unreadable(self, why: str) -> Error:
        return Error(f"cannot read the history in {self.path}: {why}; HWLEASE_HISTORY names another file")

    def _read(self, fd: int) -> Iterator[HistoryEntry]:
        with open(fd, "rb") as file:
            for number, line in enumerate(_lines(file), 1):
                if not line.strip():
                    continue
                try:
                    report = _DECODER.decode(line.decode("utf-8-sig"))
                    if expect(int, report["schema"]) > 1:
                        self.too_new += 1
                    else:
                        yield _parse_entry(report)
                except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
                    self.damaged.append(number)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Yield each line, cut to `LONGEST_LINE_BYTES` so that a damaged file cannot fill the memory."""
    while line := file.readline(LONGEST_LINE_BYTES):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(LONGEST_LINE_BYTES)
        yield line


def _finite(text: str) -> float:
    if not abs(number := float(text)) < _LARGEST_AMOUNT:
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _parse_entry(report: dict[str, Any]) -> HistoryEntry:
    devices, share_mib = expect(list, report["devices"]), report.get("memory_mib")
    lease_j = report["energy"]["lease_j"]
    return HistoryEntry(
        id=expect_or_none(str, report["id"]),
        name=expect_or_none(str, report["name"]),
        parent=expect_or_none(str, report.get("parent")),
        host=expect(str, report["host"]),
        command=[expect(str, word) for word in expect(list, report["command"])],
        started=_parse_date(report["started"]),
        wall_s=_amount(report["wall_s"]),
        exit_code=expect(int, report["exit_code"]),
        ended=expect(str, report.get("ended", "exit")),
        devices=[expect(str, device["key"]) for device in devices],
        device_count=sum(_device_fraction(share_mib, device.get("memory_total_mib")) for device in devices),
        lease_j=None if lease_j is None else _amount(lease_j),
        report=report,
    )


def _device_fraction(share_mib: Any, total_mib: Any) -> float:
    return min(1.0, _amount(share_mib) / _amount(total_mib)) if share_mib and total_mib else 1.0


def _amount(value: Any) -> float:
    if not 0 <= value < _LARGEST_AMOUNT:
        raise ValueError(value)
    return float(value)


def _parse_date(text: Any) -> datetime:
    date = datetime.fromisoformat(text).astimezone(timezone.utc)
    if not 1970 <= date.year < 9999:  # Outside these years, converting to local time can fail.
        raise ValueError(text)
    return date
