"""Reading the history file, whose lines may be torn, edited or from a later release; and adding it up."""

from __future__ import annotations

import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import IO, Any, NamedTuple

from hwlease._base.json_types import expect, expect_or_none
from hwlease.engine.pool import is_success
from hwlease.errors import Error

LONGEST_LINE_BYTES = 32 << 20
_LARGEST_AMOUNT = 1e18


class HistoryEntry(NamedTuple):
    """The parts of a report that listings rely on, checked."""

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
    """Their keys."""
    held: float
    """How many devices it had, a share counting as its fraction."""
    lease_j: float | None
    report: dict[str, Any]

    @property
    def succeeded(self) -> bool:
        return is_success(self.ended, self.exit_code)

    @property
    def device_hours(self) -> float:
        return self.held * self.wall_s / 3600


class History:
    """The jobs in the order in which they ended, read a line at a time. A missing file holds none."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.damaged: list[int] = []
        """The numbers of the lines that were skipped as unreadable."""
        self.too_new = 0

    def jobs(self) -> Iterator[HistoryEntry]:
        """Raises `Error` at once if the file cannot be opened."""
        try:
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
                        yield _job(report)
                except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
                    self.damaged.append(number)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Only the beginning of a line that is too long."""
    while line := (rest := file.readline(LONGEST_LINE_BYTES)):
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(LONGEST_LINE_BYTES)
        yield line


def _finite(text: str) -> float:
    if not abs(number := float(text)) < _LARGEST_AMOUNT:
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _job(report: dict[str, Any]) -> HistoryEntry:
    devices, share_mib = expect(list, report["devices"]), report.get("memory_mib")
    lease_j = report["energy"]["lease_j"]
    return HistoryEntry(
        id=expect_or_none(str, report["id"]),
        name=expect_or_none(str, report["name"]),
        parent=expect_or_none(str, report.get("parent")),
        host=expect(str, report["host"]),
        command=[expect(str, word) for word in expect(list, report["command"])],
        started=_date(report["started"]),
        wall_s=_amount(report["wall_s"]),
        exit_code=expect(int, report["exit_code"]),
        ended=expect(str, report.get("ended", "exit")),
        devices=[expect(str, device["key"]) for device in devices],
        held=sum(_fraction(share_mib, device.get("memory_total_mib")) for device in devices),
        lease_j=None if lease_j is None else _amount(lease_j),
        report=report,
    )


def _fraction(share_mib: Any, total_mib: Any) -> float:
    return min(1.0, _amount(share_mib) / _amount(total_mib)) if share_mib and total_mib else 1.0


def _amount(value: Any) -> float:
    if not 0 <= value < _LARGEST_AMOUNT:
        raise ValueError(value)
    return float(value)


def _date(text: Any) -> datetime:
    date = datetime.fromisoformat(text).astimezone(timezone.utc)
    if not 1970 <= date.year < 9999:  # beyond these, not every time zone can show it
        raise ValueError(text)
    return date


class Totals(NamedTuple):
    jobs: int
    failed: int
    device_hours: float
    lease_j: float | None
    """None if no job has a figure."""
    unmeasured: int
    """The jobs that `lease_j` lacks, since they have no figure of their own."""


class _Use:
    def __init__(self) -> None:
        self.device_hours, self.lease_j, self.measured, self.unmeasured = 0.0, 0.0, 0, 0


class UsageTotals:
    """Adds jobs up. A nested job's use counts only if the job around it, which covers it, is not added."""

    def __init__(self) -> None:
        self._jobs = self._failed = 0
        self._had_devices: dict[str | None, bool] = {}
        self._uses: dict[tuple[str | None, bool], _Use] = defaultdict(_Use)

    def add(self, job: HistoryEntry) -> None:
        self._jobs += 1
        self._failed += not job.succeeded
        if job.id:
            self._had_devices[job.id] = bool(job.devices)
        use = self._uses[job.parent, bool(job.devices)]
        use.device_hours += job.device_hours
        use.lease_j += job.lease_j or 0
        use.measured += job.lease_j is not None
        use.unmeasured += job.lease_j is None

    def totals(self) -> Totals:
        uses = [use for (parent, devices), use in self._uses.items() if not self._covers(parent, devices)]
        return Totals(
            jobs=self._jobs,
            failed=self._failed,
            device_hours=round(sum((use.device_hours for use in uses), 0.0), 9),
            lease_j=round(sum(use.lease_j for use in uses), 6) if any(u.measured for u in uses) else None,
            unmeasured=sum(use.unmeasured for use in uses),
        )

    def _covers(self, parent: str | None, has_devices: bool) -> bool:
        """Inside a lease of CPUs alone, devices come from the host, and the outer report lacks them."""
        return parent in self._had_devices and (self._had_devices[parent] or not has_devices)
