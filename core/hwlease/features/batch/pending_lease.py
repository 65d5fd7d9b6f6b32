"""A wait for a lease that a batch's loop advances without blocking."""

from __future__ import annotations

import time

from hwlease._base.polled_wait import PolledWait
from hwlease._base.waits import Wait
from hwlease.engine.pool import Lease
from hwlease.features.batch.steering import Avoidance
from hwlease.features.batch.tasks import Attempt


class PendingLease(PolledWait[Lease]):
    """One attempt's wait for a lease, with the devices that it avoids and whether it has a timeout."""

    def __init__(self, attempt: Attempt, wait: Wait[Lease], avoidance: Avoidance, has_timeout: bool) -> None:
        super().__init__(wait)
        self.attempt, self.has_timeout = attempt, has_timeout
        self.avoidance, self.since = avoidance, time.monotonic()
