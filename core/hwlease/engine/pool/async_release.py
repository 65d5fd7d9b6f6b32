"""Releasing a lease under asyncio."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress

from hwlease.engine.jobs.job import Job
from hwlease.engine.pool.lease import Lease
from hwlease.errors import Error, Shortage

_RETRY_S = 0.01


async def release(lease: Lease) -> None:
    """Do what `Lease.release` does, but wait for the jobs and for the site's hooks in the event loop."""
    if lease._held_grant.is_inherited:
        return
    try:
        while not _release_if_idle(lease):
            await _stop_jobs(lease)
    except BaseException:
        _let_end_with_its_jobs(lease)
        raise
    if lease._notifier:
        await asyncio.to_thread(lease._call_ending_hooks)


def _running_jobs(lease: Lease) -> list[Job]:
    return lease._jobs.running() if lease._jobs else []


def _release_if_idle(lease: Lease) -> bool:
    """Release the lease unless a job runs, or another thread is starting or stopping one."""
    if not lease._lock.acquire(blocking=False):
        return False
    try:
        if is_idle := not _running_jobs(lease):
            lease._release_without_hooks()
    finally:
        lease._lock.release()
    return is_idle


async def _stop_jobs(lease: Lease) -> None:
    if not (jobs := _running_jobs(lease)):
        await asyncio.sleep(_RETRY_S)  # Another thread has the lease's lock.
    for job in jobs:
        with suppress(Error):
            job.stop(wait=False)
    for job in jobs:
        try:
            await job.wait_async()
        except Shortage:
            await asyncio.sleep(_RETRY_S)  # There is no descriptor to sleep on, so the caller polls.
        except Error:
            pass  # The job has lost its supervisors, and `Lease` knows what to do about that.


def _let_end_with_its_jobs(lease: Lease) -> None:
    """End the lease as an interrupted `Lease.release` does."""
    if not lease._lock.acquire(blocking=False):
        threading.Thread(target=lease._end, args=(False,)).start()
        return
    try:
        lease._end(wait=False)
    finally:
        lease._lock.release()
