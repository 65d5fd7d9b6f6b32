"""A wait for a lease that a batch's loop advances without blocking."""

from __future__ import annotations

import time
from collections.abc import Sequence

from hwlease._base.waits import Sleep, Wait, poll_readable
from hwlease.engine.pool import Lease
from hwlease.features.batch.steering import Avoidance
from hwlease.features.batch.tasks import Attempt


class PendingLease:
    """An attempt's wait for its lease, which the scheduler advances without blocking."""

    def __init__(self, attempt: Attempt, wait: Wait[Lease], avoidance: Avoidance, has_timeout: bool) -> None:
        self.attempt, self.has_timeout, self._wait = attempt, has_timeout, wait
        self.avoidance, self.since = avoidance, time.monotonic()
        self.fds: Sequence[int] = ()
        self._due: float | None = 0.0
        self._begun = False

    @property
    def timeout_s(self) -> float | None:
        """The timeout for the sleep on `fds`, or None for no limit."""
        return None if self._due is None else self._due - time.monotonic()

    def advance(self) -> Lease | None:
        """Try for the lease if one of `fds` is readable or the timeout is over. Return it if granted."""
        woken = poll_readable(self.fds, 0) if self.fds else []
        if not woken and (self._due is None or time.monotonic() < self._due):
            return None
        try:
            sleep: Sleep = self._wait.send(woken) if self._begun else next(self._wait)
        except StopIteration as granted:
            lease: Lease = granted.value
            return lease
        self._begun, self.fds = True, sleep.fds
        self._due = None if sleep.seconds is None else time.monotonic() + sleep.seconds
        return None

    def withdraw(self) -> None:
        """Stop waiting, and leave the queue."""
        self._wait.close()
