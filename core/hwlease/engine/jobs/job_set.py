"""The jobs that a program has spawned on one lease."""

from __future__ import annotations

from contextlib import suppress

from hwlease.engine.jobs.job import Job
from hwlease.errors import Error


class JobSet:
    """The jobs of a lease that may still be running. The lease stops them before it ends."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []

    def add(self, job: Job) -> None:
        # `poll()` is not used here, since it could close a descriptor on which the caller is waiting.
        self._jobs = [*(each for each in self._jobs if each._report is None), job]

    def stop_all(self) -> bool:
        """Stop the jobs and wait for them. Return False if one lost both supervisors and may still run."""
        for job in self._jobs:
            with suppress(Error):
                job.stop(wait=False)
        for job in self._jobs:
            with suppress(Error):
                job.wait()
        return not any(job._lost_supervisors for job in self._jobs)
