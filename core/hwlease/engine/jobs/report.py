"""The report of a finished job."""

from __future__ import annotations

import os
from typing import Any, Literal

import attrs

from hwlease._base.units import format_cpu_list, format_duration, format_mib, utc_timestamp
from hwlease._base.version import VERSION
from hwlease.engine.energy.result import Energy
from hwlease.records import Device, Record

Ending = Literal["exit", "time_limit", "stopped", "launcher_died", "keeper_died", "not_started"]

_TIME_LIMIT_EXIT = 124
_OWN_FAILURE_EXIT = 125
_NOT_STARTED = Energy.unmeasured("the job did not start")


@attrs.frozen(kw_only=True, repr=False, eq=False)
class Report(Record):
    """What a job ran on, how it ended and what it used. The attributes are the keys of `run --report`."""

    command: tuple[str, ...]
    exit_code: int = _OWN_FAILURE_EXIT
    """The job's own status, or 128+n if signal n killed it, or 124 if it reached its time limit."""
    ended: Ending = "not_started"
    signal: int | None = None
    """The signal that killed the job's first process."""
    devices: tuple[Device, ...] = ()
    memory_mib: int | None = None
    cpus: tuple[int, ...] = ()
    id: str | None = None
    name: str | None = None
    parent: str | None = None
    """The id of the parent lease. The report of that lease's job covers this job's time and energy too."""
    host: str = attrs.Factory(lambda: os.uname().nodename)
    version: str = VERSION
    started: str = attrs.Factory(utc_timestamp)
    waited_s: float = 0.0
    wall_s: float = 0.0
    cpu_s: float | None = None
    peak_rss_mib: int | None = None
    """The peak memory of the job's largest process."""
    leftovers: tuple[str, ...] = ()
    """The processes that outlived the job's first process, and that hwlease then ended."""
    energy: Energy = _NOT_STARTED

    def to_dict(self) -> dict[str, Any]:
        """Return the report as `hwlease run --report` writes it."""
        return {
            "schema": 1,
            **attrs.asdict(self, recurse=False),
            "command": list(self.command),
            "devices": [device.to_dict() for device in self.devices],
            "cpus": format_cpu_list(self.cpus) or None,
            "leftovers": list(self.leftovers),
            "energy": self.energy.to_dict(),
        }


def with_outcome(report: Report, ended: Ending, wait_status: int | None, **measured: Any) -> Report:
    """Complete a report. `wait_status` is that of the job's first process, or None if nobody saw it end."""
    code = _OWN_FAILURE_EXIT if wait_status is None else os.waitstatus_to_exitcode(wait_status)
    signal = -code if code < 0 else None
    own_codes = {"time_limit": _TIME_LIMIT_EXIT, "keeper_died": _OWN_FAILURE_EXIT}
    exit_code = own_codes.get(ended, code if signal is None else 128 + signal)
    return attrs.evolve(report, ended=ended, exit_code=exit_code, signal=signal, **measured)


def is_success(ended: str, exit_code: int) -> bool:
    """Judge a job by its report's fields. One that was told to stop has failed, even if it exits with 0."""
    return ended == "exit" and exit_code == 0


def closing_line(report: Report) -> str:
    """Return the line that `hwlease run` prints when the job has ended."""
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
