"""What a finished job leaves behind."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any, Literal

import attrs

from hwlease import __version__
from hwlease._base.units import format_cpu_list, format_duration, format_mib
from hwlease.engine.energy.result import Energy
from hwlease.records import Device, Record

Ending = Literal["exit", "time_limit", "stopped", "launcher_died", "keeper_died", "not_started"]
_NOT_STARTED = Energy.unmeasured("the job did not start")


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime())


@attrs.frozen(kw_only=True, repr=False)
class Report(Record):
    """The attributes are the keys of `hwlease run --report`."""

    command: tuple[str, ...]
    exit_code: int = 125
    """The job's own status, 128+n after signal n, or 124 at the time limit."""
    ended: Ending = "not_started"
    signal: int | None = None
    """The signal that killed the job's first process."""
    devices: tuple[Device, ...] = ()
    memory_mib: int | None = None
    cpus: tuple[int, ...] = ()
    id: str | None = None
    name: str | None = None
    parent: str | None = None
    """The enclosing lease, whose report covers this job's time and energy too."""
    host: str = attrs.Factory(lambda: os.uname().nodename)
    version: str = __version__
    started: str = attrs.Factory(now)
    waited_s: float = 0.0
    wall_s: float = 0.0
    cpu_s: float | None = None
    peak_rss_mib: int | None = None
    """That of the job's largest process."""
    leftovers: tuple[str, ...] = ()
    """The processes that outlived the first one, and were ended."""
    energy: Energy = _NOT_STARTED

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            **attrs.asdict(self, recurse=False),
            "command": list(self.command),
            "devices": [device.to_dict() for device in self.devices],
            "cpus": format_cpu_list(self.cpus) or None,
            "leftovers": list(self.leftovers),
            "energy": self.energy.to_dict(),
        }


def is_success(ended: str, exit_code: int) -> bool:
    """By a report's fields. A job that was told to stop has not done its work, whatever it exits with."""
    return ended == "exit" and exit_code == 0


def closing_line(report: Report) -> str:
    how = {
        "time_limit": "reached its time limit",
        "stopped": f"was stopped (exit {report.exit_code})",
        "launcher_died": "was stopped, as its launcher died",
        "keeper_died": "was stopped, as its keeper died",
    }.get(report.ended, f"exited with {report.exit_code}")
    parts = [f"job {how} after {format_duration(report.wall_s)}"]
    if report.cpu_s is not None and report.peak_rss_mib is not None:
        parts += [
            f"CPU time {format_duration(report.cpu_s)}",
            f"peak memory {format_mib(report.peak_rss_mib)}",
        ]
    return ", ".join([*parts, report.energy.summary()])


def write_report(path: str, report: Report) -> None:
    """Whole or not at all. Raises OSError."""
    text = json.dumps(report.to_dict(), indent=1) + "\n"
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device is not ours to replace
        with open(path, "w") as stream:
            stream.write(text)
        return
    draft = f"{os.path.dirname(path)}/.hwlease-{os.urandom(6).hex()}"
    try:
        with open(draft, "x") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise
