"""Waiting for a job under asyncio."""

from __future__ import annotations

import math
import os
import time
from contextlib import ExitStack

from hwlease._base.children import raising_shortage
from hwlease._base.shared_fds import shared_fd
from hwlease._base.waits import Sleep, Wait, run_async
from hwlease.engine.jobs.job import Job
from hwlease.engine.jobs.report import Report

_RECHECK_S = 1.0
"""How often a waiter polls the job anyway, in case another thread has received the report."""


async def wait_for_job(job: Job, timeout_s: float | None) -> Report:
    """Do what `Job.wait` does, in the running event loop."""
    return await run_async(_until_ended(job, math.inf if timeout_s is None else time.monotonic() + timeout_s))


def _until_ended(job: Job, deadline: float) -> Wait[Report]:
    # This comes first, because in a forked child the lock may be held by a thread that no longer exists.
    if report := job.poll():
        return report
    with ExitStack() as stack:
        with job._lock, raising_shortage():
            if report := job.poll():
                return report
            # Whoever sees the job's end closes its descriptor, which must not happen while a loop watches it.
            fd = stack.enter_context(shared_fd(job, lambda: os.dup(job._launcher.fd)))
        while (report := job.poll()) is None:
            if (left_s := deadline - time.monotonic()) <= 0:
                raise job._timed_out()
            yield Sleep([fd], min(left_s, _RECHECK_S))
    return report
