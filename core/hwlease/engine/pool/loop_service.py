"""The service of a loop that runs many jobs in a program that goes on afterwards."""

from __future__ import annotations

from hwlease.engine.pool.service import Service
from hwlease.engine.readings.hardware import Hardware


class LoopService(Service):
    """Reuses its jobs' supervisors, and makes no start or release wait. Each lease must have only one job."""

    def __init__(self, hardware: Hardware) -> None:
        super().__init__(hardware, reuse_launchers=True)

    def end_idle_supervisors(self) -> None:
        """End the supervisors that were kept for later jobs. No job may still be running."""
        if self._launchers:
            self._launchers.close()
