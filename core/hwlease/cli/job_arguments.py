"""The jobs that a command line names, as in `--after JOB`, `--in JOB` and `wait JOB`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from hwlease.engine.pool import BatchRecord, JobFinder, KnownJob, Store, enter_lease, history_path
from hwlease.errors import UsageError

JOB_HELP = "an id, its first four characters or more, or a name"


def find_job(called: str) -> KnownJob:
    """Return the user's one job with this id, start of an id, or name. Raises `UsageError`."""
    return _finder().find(called)


def find_dependencies(lists: Sequence[str]) -> list[KnownJob]:
    """Return the jobs that lists such as `a,b` name. Refuse a job whose outcome cannot be waited for."""
    if not lists:
        return []
    finder = _finder()
    jobs = [job for text in lists for job in _jobs_in_list(finder, text)]
    for job in jobs:
        if problem := _why_no_outcome(job):
            raise UsageError(f"cannot wait for {job.label}: {problem}")
    return jobs


def run_inside(called: str) -> None:
    """Make this process's requests draw from the lease that `--in` names. Raises `UsageError`."""
    enter_lease(find_job(called))


def _finder() -> JobFinder:
    return JobFinder(Store(os.environ), os.environ)


def _jobs_in_list(finder: JobFinder, text: str) -> list[KnownJob]:
    if "," in text:
        with suppress(UsageError):  # A name may have a comma, as in `lr=0.1,seed=2`.
            return [finder.find_awaited(text)]
        return [finder.find_awaited(each.strip()) for each in text.split(",")]
    return [finder.find_awaited(text)]


def _why_no_outcome(job: KnownJob) -> str | None:
    if job.report:
        return None
    if job.id == os.environ.get("HWLEASE_ID"):
        return "this command runs inside it, so it would never end"
    if job.record:
        return None
    if isinstance(job.live, BatchRecord):
        return "only a batch that was started with --detach or --name records its outcome"
    if history_path(os.environ) is None:
        return "with HWLEASE_HISTORY off, only a job that was started with --detach records its outcome"
    return None
