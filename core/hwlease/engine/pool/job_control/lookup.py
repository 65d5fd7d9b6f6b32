"""Finding the one job that a user means by an id, the start of an id, or a name."""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, NamedTuple

from hwlease.engine.jobs import job_records
from hwlease.engine.jobs.history import history_path
from hwlease.engine.jobs.history_search import reports_with
from hwlease.engine.jobs.job_records import JobRecord, JobRecords
from hwlease.engine.pool.job_control.live_jobs import SHORTEST_PREFIX, LiveRecord, live_records
from hwlease.engine.store.batches import BatchRecord
from hwlease.engine.store.directory import Store, is_id, user_name
from hwlease.engine.store.occupancy import lease_is_held
from hwlease.errors import Error, UsageError

_MOST_NAMED = 8
_MOST_REPORTS_FOR_PREFIX = 100


class KnownJob(NamedTuple):
    """One of this user's jobs, with what was known of it when it was looked up."""

    id: str
    live: LiveRecord | None = None
    """Its record in the lease store, if it waits or runs here."""
    record: JobRecord | None = None
    """Its record in the user's state folder, if it is detached."""
    report: dict[str, Any] | None = None
    """Its report, if it has ended."""

    @property
    def name(self) -> str | None:
        if self.live:
            return self.live.owner.name
        return (self.record.report if self.record else self.report or {}).get("name")

    @property
    def label(self) -> str:
        return f"{self.id} ({self.name})" if self.name else self.id


def is_lost(store: Store, record: JobRecord) -> bool:
    """Return whether an unfinished job is lost: its supervisors are gone, and nothing holds its lease."""
    if not record.is_unsupervised():
        return False
    with suppress(Error), store.claims() as claims:
        return not lease_is_held(claims, record.id)
    return True


def add_lost_jobs_to_history(environ: Mapping[str, str]) -> None:
    """Finish the records of this user's detached jobs whose supervisors have vanished."""
    store = Store(environ)
    lost = [record for record in JobRecords(environ).unfinished() if is_lost(store, record)]
    for record in sorted(lost, key=lambda record: record.report["started"]):
        job_records.finish_as_lost(record)


class JobFinder:
    """Finds jobs among those that wait or run, the user's detached jobs, and the user's history."""

    def __init__(self, store: Store, environ: Mapping[str, str]) -> None:
        add_lost_jobs_to_history(environ)
        self._records, self._history_file = JobRecords(environ), history_path(environ)
        live = live_records(store)
        self._others = [each for each in live if each.uid != os.geteuid()]
        self._live = {each.owner.id: each for each in live if each.uid == os.geteuid()}

    def find(self, called: str) -> KnownJob:
        """Return the job with this id, or else this name, or else an id that starts so.

        A name means the job that still waits or runs, and otherwise the one that ended last.

        Raises:
            UsageError: None of the user's jobs fits, or several do.
        """
        as_id = called.strip().lower()
        if not as_id:
            raise UsageError("the job's id or name is empty; did the command that should print it fail?")
        if is_id(as_id) and (job := self._with_id(as_id)):
            return job
        may_be_prefix = len(as_id) >= SHORTEST_PREFIX and is_id(as_id.ljust(12, "0"))
        ids = (
            self._unfinished_named(called)
            or self._last_named(called)
            or (self._starting_with(as_id) if may_be_prefix else [])
        )
        if len(ids) > 1:
            listed = ", ".join(ids[:_MOST_NAMED]) + (", …" if len(ids) > _MOST_NAMED else "")
            raise UsageError(f"{called!r} fits {len(ids)} of your jobs; give one of their ids: {listed}")
        if ids and (job := self._with_id(ids[0])):
            return job
        if owners := self._other_owners(called, as_id if may_be_prefix else None):
            raise UsageError(f"{called!r} belongs to {owners}; name one of your own jobs")
        raise UsageError(
            f"you have no job called {called!r:.210}; give a name from `hwlease status` or "
            f"`hwlease history`, or an id or its first {SHORTEST_PREFIX} characters"
        )

    def find_awaited(self, called: str) -> KnownJob:
        """Do what `find` does, but refuse an ended job's name if a later batch may reuse that name.

        While a batch called `try-{job}` runs, `--after try-3` must not accept an earlier batch's success.
        """
        job = self.find(called)
        if job.report and job.name == called:
            for batch in (each.owner for each in self._live.values() if isinstance(each, BatchRecord)):
                if batch.since > _end_time(job.report) and _fits_template(called, batch.name or ""):
                    raise UsageError(
                        f"{called!r} may mean job {job.id}, which has ended, or a job that batch {batch.id} "
                        "has yet to run; give one of those ids"
                    )
        return job

    def _with_id(self, job_id: str) -> KnownJob | None:
        live, record = self._live.get(job_id), self._records.read(job_id)
        if record and record.has_ended:
            return KnownJob(job_id, None, record, record.report)
        if live or record:
            return KnownJob(job_id, live, record)
        report = next(reports_with(self._history_file, "id", job_id), None)
        return KnownJob(job_id, report=report) if report else None

    def _unfinished_named(self, name: str) -> list[str]:
        owners = {each.owner.id: each.owner for each in self._live.values() if each.owner.name == name}
        # A batch's jobs have the batch's name too. Leave them out, so that the name means the batch.
        ids = [job_id for job_id, owner in owners.items() if owner.batch not in owners]
        records = [each for each in self._records.unfinished() if each.report["name"] == name]
        here = _distinct(ids, (each.id for each in records if each.is_local))
        return here or [each.id for each in records]

    def _last_named(self, name: str) -> list[str]:
        def has_name(report: Mapping[str, Any]) -> bool:
            return bool(report["name"] == name and report["id"])

        report = self._latest(filter(has_name, reports_with(self._history_file, "name", name)))
        for record in self._records.ended_since(_end_time(report) if report else -math.inf):
            if has_name(record.report):
                return [record.id]
        return [report["id"]] if report else []

    def _latest(self, last_to_first: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
        """Return the report of the job that ended last.

        That is usually the last report. But a lost job is added to the history only when somebody notices the
        loss, which may be after a rerun has ended, so its report is compared with the earlier ones by time. A
        lost batch is not compared, because the earlier reports with its name are those of its own jobs.
        """
        candidates = []
        for report in last_to_first:
            candidates.append(report)
            record = self._records.read(report["id"]) if report["ended"] == "lost" else None
            if record is None or record.details.get("kind") == "batch":
                break
        return max(candidates, key=_end_time, default=None)

    def _starting_with(self, prefix: str) -> list[str]:
        reports = islice(
            reports_with(self._history_file, "id", prefix, as_prefix=True), _MOST_REPORTS_FOR_PREFIX
        )
        recorded = self._records.unfinished_ids() + self._records.ended_ids()
        ids = _distinct(self._live, recorded, (report["id"] for report in reports))
        return [each for each in ids if each.startswith(prefix)]

    def _other_owners(self, name: str, prefix: str | None) -> str:
        uids = {
            each.uid
            for each in self._others
            if each.owner.name == name or (prefix and each.owner.id.startswith(prefix))
        }
        return " and ".join(sorted(map(user_name, uids)))


def _fits_template(name: str, template: str) -> bool:
    """Return whether a batch's name, such as `try-{job}`, could become `name` for one of its jobs.

    A template with no word of its own, such as `{model}-{seed}`, is ignored, as it would fit too many names.
    """
    parts = re.split(r"\{[\w.-]+\}", template)
    has_word = any(map(str.isalpha, "".join(parts)))
    return len(parts) > 1 and has_word and fnmatchcase(name, "*".join(map(glob.escape, parts)))


def _distinct(*groups: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(each for group in groups for each in group))


def _end_time(report: Mapping[str, Any]) -> float:
    from datetime import datetime

    try:
        started = datetime.fromisoformat(report["started"]).timestamp()
        return float(started + (report.get("started_ms") or 0) / 1000 + report["wall_s"])
    except (ValueError, TypeError, OverflowError):
        return -math.inf
