"""Following one of the user's jobs until it has ended and left its report."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from hwlease._base.descriptors import CloseOnForkFd
from hwlease._base.procfs import read_process
from hwlease._base.signals import signal_name
from hwlease._base.waits import Sleep, Wait
from hwlease.engine.jobs import job_records
from hwlease.engine.jobs.history import history_path
from hwlease.engine.jobs.history_search import reports_with
from hwlease.engine.jobs.job_records import JobRecords
from hwlease.engine.pool.job_control.live_jobs import is_live
from hwlease.engine.pool.job_control.lookup import KnownJob, is_lost
from hwlease.engine.store.deferred import watch_any
from hwlease.engine.store.directory import Store
from hwlease.engine.store.owner_pids import local_pid

_FIRST_RECHECK_S, _SLOWEST_RECHECK_S = 0.005, 1.0
"""How often to look again while the job has no FIFO to watch, as between its release and its report."""
_WATCHED_RECHECK_S = 120.0
_REPORT_TIMEOUT_S = 5.0
"""How long to wait for the history to have a job's report, after the job's lease has ended."""


def wait_for_report(store: Store, environ: Mapping[str, str], job: KnownJob) -> Wait[dict[str, Any] | None]:
    """Wait for a job's end, and return its report, or None if it has left none."""
    if job.report:
        return job.report
    records, recheck_s = JobRecords(environ), _FIRST_RECHECK_S
    while True:
        if record := records.read(job.id):
            if record.has_ended:
                return record.report
            if is_lost(store, record):
                job_records.finish_as_lost(record)
                return (records.read(job.id) or record).report
        elif not is_live(store, job.id):
            # A waiter whose demand changes gets a new FIFO, so one look at the store can miss it.
            yield Sleep((), _FIRST_RECHECK_S)
            if not is_live(store, job.id):
                return (yield from _report_in_history(environ, job))
        if fifo := watch_any(store, job.id):
            yield from _until_closed(fifo)
            recheck_s = _FIRST_RECHECK_S
        else:
            yield Sleep((), recheck_s)
            recheck_s = min(2 * recheck_s, _SLOWEST_RECHECK_S)


def _until_closed(fifo: CloseOnForkFd) -> Wait[None]:
    try:
        yield Sleep([fifo.fd], _WATCHED_RECHECK_S)
    finally:
        fifo.close()


def _report_in_history(environ: Mapping[str, str], job: KnownJob) -> Wait[dict[str, Any] | None]:
    pid = local_pid(job.live.owner) if job.live else None
    deadline, recheck_s = time.monotonic() + _REPORT_TIMEOUT_S, _FIRST_RECHECK_S
    while True:
        owner = read_process(pid) if pid else None
        is_last = time.monotonic() > deadline or bool(pid and (owner is None or owner.zombie))
        if (report := next(reports_with(history_path(environ), "id", job.id), None)) or is_last:
            return report
        yield Sleep((), recheck_s)
        recheck_s = min(2 * recheck_s, _SLOWEST_RECHECK_S)


def describe_outcome(report: Mapping[str, Any] | None) -> str:
    """Return words that follow a job's name, such as `exited with 3`."""
    if report is None:
        return "has ended without a report in your history"
    status = report["exit_code"]
    if report["ended"] == "exit" and status == 0 and report.get("stopped_by"):
        return "was given back"
    if report["ended"] == "exit" and report.get("signal"):
        return f"was killed by {signal_name(report['signal'])} (exit {status})"
    how = {
        "abandoned": "abandoned its background work",
        "time_limit": "reached its time limit",
        "cancelled": "was cancelled before it started",
        "dependency": "never started, as a job before it did not succeed",
        "not_started": "gave up waiting" if status == 75 else "could not start",
        "lost": "was lost, as its supervisors vanished",
    }.get(report["ended"], "was stopped")
    return f"exited with {status}" if report["ended"] == "exit" else f"{how} (exit {status})"
