"""The service for a program that runs many jobs and then goes on, such as one with an `Executor`."""

from __future__ import annotations

from hwlease.engine.pool.service import Service
from hwlease.engine.readings.hardware import Hardware


class LoopService(Service):
    """A service that reuses its jobs' supervisors. Each lease must have only one job.

    `spawn` does not wait for a job's start, and a release does not wait for the site's hooks.
    """

    def __init__(self, hardware: Hardware) -> None:
        super().__init__(hardware, reuse_launchers=True)

    def end_idle_supervisors(self) -> None:
        """End the supervisors that were kept for later jobs. No job may still be running."""
        if self._launchers:
            self._launchers.close()
