"""Ending a lease under asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import RLock, Thread

from hwlease.engine.jobs.job import Job
from hwlease.errors import Error, Shortage

_RETRY_S = 0.01


async def end_after_jobs(
    lock: RLock, running_jobs: Callable[[], list[Job]], end: Callable[[bool], None]
) -> None:
    """Stop a lease's jobs, wait for them in the event loop, and then end the lease.

    Args:
        lock: The lease's lock. It is never waited for, since another thread's `release` may hold it for a
            whole grace period.
        running_jobs: Returns the jobs that still run. Another task may start one at any `await`.
        end: Ends the lease. With False it does not wait, and the lease lasts until its last job ends.
    """
    stopped: list[Job] = []
    try:
        while True:
            if lock.acquire(blocking=False):
                try:
                    if not running_jobs():
                        end(True)
                        break
                finally:
                    lock.release()
            stopped += (jobs := running_jobs())
            await _stop(jobs)
    except BaseException:
        if lock.acquire(blocking=False):
            try:
                end(False)
            finally:
                lock.release()
        else:
            Thread(target=end, args=(False,)).start()
        raise
    for job in stopped:  # A job's report may come after the release, if its watcher is slow.
        with suppress(Error):
            await job.wait_async()


async def _stop(jobs: Sequence[Job]) -> None:
    if not jobs:
        await asyncio.sleep(_RETRY_S)  # Another thread has the lease's lock.
    for job in jobs:
        job._stop_for_release()
    for job in jobs:
        try:
            await job._wait_for_async(job._poll_for_release)
        except Shortage:
            await asyncio.sleep(_RETRY_S)  # There is no descriptor to sleep on, so the caller polls.
        except Error:
            pass  # Both supervisors were killed. The lease now lasts until the job's processes end.
