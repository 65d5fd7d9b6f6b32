"""A detached job's own record, from its submission to its end."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs

from hwlease._base.messages import say
from hwlease._base.units import utc_timestamp
from hwlease.engine.energy.result import Energy
from hwlease.engine.jobs import history, job_records
from hwlease.engine.jobs.job_records import JobRecords
from hwlease.engine.jobs.report import Report
from hwlease.errors import Error, UsageError

if TYPE_CHECKING:
    from hwlease.engine.jobs.spec import JobSpec

MOST_DETACHED_JOBS = 500
"""A waiting detached job is a process of about 12 MiB, so this limits one user to about 6 GiB."""


class OwnRecord:
    """Creates a job's record. It stays locked while this process or any of its forks is alive.

    Args:
        environ: Says where the user's state folder and history are.
        report: What is known of the job at its submission, which includes its id and its log.
        details: What else to record.

    Raises:
        Error: The record cannot be written, or the user has too many detached jobs.
    """

    def __init__(self, environ: Mapping[str, str], report: Report, details: Mapping[str, Any]) -> None:
        self._report, self._history_file = report, history.history_path(environ)
        self._submitted_at = time.monotonic()
        self.has_started = False
        records = JobRecords(environ)
        try:
            self._path = records.create(
                _as_lost(report) | {"waited_s": None},
                {**details, "history_file": self._history_file, "submitted": report.started},
            )
        except OSError as error:
            raise Error(
                f"cannot keep the job's record in {records.state_folder}: {error.strerror}; "
                "XDG_STATE_HOME names another folder"
            ) from None
        # Count only after creating the record. Otherwise simultaneous submissions could all see room for one
        # more job, and together exceed the limit.
        if _has_too_many(records):
            self.discard()
            raise UsageError(
                f"you have {MOST_DETACHED_JOBS} detached jobs on this host, which is the limit; wait for "
                "some to end, or submit many commands as one with `hwlease batch --detach`"
            )

    def discard(self) -> None:
        """Remove the record of a job that was not submitted after all."""
        with suppress(OSError):
            os.unlink(self._path)

    def note_start(self, report: Report | None = None) -> None:
        """Record that the job, or a batch's first job, has got its lease. `report` describes that lease."""
        self.has_started, self._report = True, report or self._report
        with suppress(OSError):
            job_records.update(self._path, _as_lost(self._report), has_started=True)

    def note_log_start(self, offset: int) -> None:
        """Record where the job's output begins in a log that earlier jobs have appended to."""
        with suppress(OSError):
            job_records.update(self._path, {}, log_start=offset)

    def hand_to_supervisors(self, spec: JobSpec) -> JobSpec:
        """Record the job's start, and return a description with which its supervisors record its end."""
        self.note_start(attrs.evolve(spec.report, log=self._report.log))
        return spec._replace(report=self._report, record_file=self._path)

    def end_unstarted(self, **outcome: Any) -> Report:
        """Record the end of a job that never started, and add it to the history. Return its report."""
        report = attrs.evolve(self._report, started=utc_timestamp(), waited_s=self._age_s(), **outcome)
        if self._history_file:
            try:
                history.append(self._history_file, report)
            except OSError as error:
                say(history.describe_problem(self._history_file, error))
        return report

    def batch_report(self, **outcome: Any) -> Report:
        """Return the report of a whole batch. The history gets each job's report, but not this total."""
        energy = Energy.unmeasured("each job of a batch has its own report")
        return attrs.evolve(self._report, wall_s=self._age_s(), energy=energy, **outcome)

    def finish(self, report: Report) -> None:
        """Record an end that no supervisor has published, which lets `hwlease wait` return."""
        job_records.finish(self._path, report.to_dict())

    def _age_s(self) -> float:
        return round(time.monotonic() - self._submitted_at, 3)


def _as_lost(report: Report) -> dict[str, Any]:
    energy = Energy.unmeasured("the job's supervisors vanished")
    return attrs.evolve(report, ended="lost", energy=energy).to_dict()


def _has_too_many(records: JobRecords) -> bool:
    if len(records.unfinished_ids()) <= MOST_DETACHED_JOBS:
        return False
    alive = sum(each.is_local and not each.is_unsupervised() for each in records.unfinished())
    return alive > MOST_DETACHED_JOBS
