"""The report of a finished job."""

from __future__ import annotations

import os
import signal as signals
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from hwlease._base.signals import signal_name
from hwlease._base.units import format_cpu_list, format_duration, format_mib, utc_timestamp
from hwlease._base.version import VERSION
from hwlease.engine.energy.result import Energy
from hwlease.engine.store.directory import user_name
from hwlease.records import Device, Record

Ending = Literal[
    "exit",
    "abandoned",
    "time_limit",
    "stopped",
    "launcher_died",
    "keeper_died",
    "not_started",
    "cancelled",
    "dependency",
    "lost",
]

_OWN_FAILURE_EXIT = 125
_FIXED_EXITS = {"abandoned": 1, "time_limit": 124, "keeper_died": _OWN_FAILURE_EXIT}
_STOPPED_EXIT = 128 + signals.SIGTERM
_NOT_STARTED = Energy.unmeasured("the job did not start")


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Report(Record):
    """What a job ran on, how it ended and what it used. The attributes are the keys of `run --report`."""

    command: tuple[str, ...]
    exit_code: int = _OWN_FAILURE_EXIT
    """The job's own status, or 128+n if signal n killed it.

    It is 124 if the job reached its time limit, 1 if it abandoned its work, and 143 if it was stopped and
    then exited with 0.
    """
    ended: Ending = "not_started"
    signal: int | None = None
    """The signal that killed the job's first process."""
    devices: tuple[Device, ...] = ()
    memory_mib: int | None = None
    memory_fraction: float | None = None
    """The share as a fraction of each device. It is known even where the size of the memory is not."""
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
    """The peak memory of the job's largest process. It is None if that is too small to measure."""
    leftovers: tuple[str, ...] = ()
    """The processes that outlived the job's first process, and that hwlease then ended."""
    energy: Energy = _NOT_STARTED
    started_ms: int | None = None
    """The milliseconds, 0 to 999, that `started` leaves out."""
    user: str = attrs.Factory(lambda: user_name(os.geteuid()))
    cwd: str | None = attrs.Factory(_working_folder)
    """The folder in which the job started, or None if that had been deleted."""
    log: str | None = None
    """The file that has a detached job's output."""
    stopped_by: str | None = None
    """The name of the user who stopped the job with `hwlease stop`."""
    stop_reason: str | None = None
    """Why the job was stopped, if whoever stopped it gave a reason."""
    plugins: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict, hash=False)
    """The summaries of the job's watchers, by the name of their plugin."""

    def to_dict(self) -> dict[str, Any]:
        """Return the report as `hwlease run --report` writes it."""
        return {
            "schema": 1,
            **attrs.asdict(self, recurse=False),
            "command": list(self.command),
            "devices": [device.to_dict() for device in self.devices],
            "cpus": format_cpu_list(self.cpus) or None,
            "leftovers": list(self.leftovers),
            "plugins": {name: dict(summary) for name, summary in self.plugins.items()},
            "energy": self.energy.to_dict(),
        }


def with_outcome(report: Report, ended: Ending, wait_status: int | None, **measured: Any) -> Report:
    """Complete a report. `wait_status` is that of the job's first process, or None if nobody saw it end."""
    code = _OWN_FAILURE_EXIT if wait_status is None else os.waitstatus_to_exitcode(wait_status)
    signal = -code if code < 0 else None
    exit_code = _FIXED_EXITS.get(ended, code if signal is None else 128 + signal)
    if ended != "exit" and exit_code == 0:
        exit_code = _STOPPED_EXIT
    return attrs.evolve(report, ended=ended, exit_code=exit_code, signal=signal, **measured)


def as_stopped(report: Report) -> Report:
    """Correct the report of a job that exited on a SIGTERM to its group before the keeper got `Stop`."""
    if report.ended not in ("exit", "abandoned"):
        return report
    exited_with_0 = report.ended == "abandoned" or report.exit_code == 0
    return attrs.evolve(
        report, ended="stopped", exit_code=_STOPPED_EXIT if exited_with_0 else report.exit_code
    )


def as_given_back(report: Report) -> Report:
    """Correct the report of a reservation, for which a stop by its own user is a normal end."""
    if report.stopped_by != report.user:
        return report
    return attrs.evolve(report, ended="exit", exit_code=0, signal=None)


def is_success(ended: str, exit_code: int) -> bool:
    """Return whether a job has succeeded. A job that was stopped has failed, even if it exits with 0."""
    return ended == "exit" and exit_code == 0


def closing_line(report: Report, watchers_words: Sequence[str] = ()) -> str:
    """Return the line that `hwlease run` prints when the job has ended."""
    parts = [f"job {_how_it_ended(report)} after {format_duration(report.wall_s)}"]
    if report.cpu_s is not None:
        parts.append(f"CPU time {format_duration(report.cpu_s)}")
    if report.peak_rss_mib is not None:
        parts.append(f"peak memory {format_mib(report.peak_rss_mib)} in its largest process")
    return ", ".join([*parts, *watchers_words, report.energy.summary()])


def _how_it_ended(report: Report) -> str:
    status = f"(exit {report.exit_code})"
    killed = f"was killed by {signal_name(report.signal)}" if report.signal else None
    if report.ended == "exit" and not report.stopped_by:
        return f"{killed} {status}" if killed else f"exited with {report.exit_code}"
    by = f" by {report.stopped_by}" if report.stopped_by else ""
    reason = f"{report.stop_reason}; " if report.stop_reason else ""
    how = {
        "abandoned": f"abandoned its background work {status}",
        "time_limit": "reached its time limit",
        "launcher_died": "was stopped, as its launcher died",
        "keeper_died": "was stopped, as its keeper died",
    }.get(report.ended, f"was stopped{by} ({reason}exit {report.exit_code})")
    return f"{how}, and {killed}" if killed else how
