"""The jobs that a program has spawned on one lease."""

from __future__ import annotations

from contextlib import suppress

from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.job import Job
from hwlease.errors import Error


class JobSet:
    """The jobs of a lease that may still be running. The lease stops them before it ends."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._stopped: list[Job] = []

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def forget_ended(self) -> None:
        """Drop the jobs that have ended. Otherwise each job that is never polled would keep a descriptor."""
        readable = {-1, *poll_readable([fd for job in self._jobs if (fd := job._launcher.fd) >= 0], 0)}
        # A job that has lost its supervisors may still be running, and `stop_all` has to say so.
        self._jobs = [
            job
            for job in self._jobs
            if job._launcher.fd not in readable or not job._collect() or job._lost_supervisors
        ]

    def running(self) -> list[Job]:
        """Return the jobs whose supervisors have neither reported their end nor been killed."""
        return [job for job in self._jobs if not (job._collect() or job._early_report)]

    def stop_all(self) -> bool:
        """Stop the jobs and wait for them. Return False if any lost both supervisors and may still run."""
        jobs = self._stopped = [job for job in self._jobs if not job._early_report]
        for job in jobs:
            job._stop_for_release()
        for job in jobs:
            with suppress(Error):
                job._wait_for(job._poll_for_release)
        return not any(job._lost_supervisors for job in jobs)

    def wait_for_reports(self) -> None:
        """Wait for the reports of the jobs that `stop_all` has stopped, which a slow watcher can delay."""
        for job in self._stopped:
            with suppress(Error):
                job.wait()
