"""A batch's wait for the lease of its next job, which the batch's loop advances without blocking."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from hwlease._base.polled_wait import PolledWait
from hwlease._base.waits import Wait
from hwlease.engine.pool import Lease, Request, Service
from hwlease.features.batch.steering import Avoidance, Steering
from hwlease.features.batch.tasks import Attempt

_EXPLAIN_AVOIDANCE_AFTER_S = 30.0


class Pending(NamedTuple):
    """One attempt's wait for a lease, with the devices that it avoids."""

    attempt: Attempt
    wait: PolledWait[Lease]
    avoidance: Avoidance
    has_timeout: bool
    since: float


class NextLease:
    """Asks for one lease at a time, and tells the user why the batch waits. `note` shows a message."""

    def __init__(
        self, service: Service, batch_id: str, steering: Steering, note: Callable[[str], None]
    ) -> None:
        self._service, self._batch_id, self._steering, self._note = service, batch_id, steering, note
        self.pending: Pending | None = None
        self._is_first = True
        self._explained: set[str] = set()
        """The reasons for waiting that were shown since the last grant."""

    def request(self, attempt: Attempt, held: Sequence[Lease], timeout_s: float | None) -> None:
        """Begin to wait for an attempt's lease. `held` are the leases of the batch's running jobs."""
        avoidance = self._steering.avoidance(attempt, held)
        wait = self._steering.wait_for_lease(partial(self._ask, attempt, bool(held)), avoidance, timeout_s)
        self.pending = Pending(attempt, PolledWait(wait), avoidance, timeout_s is not None, time.monotonic())

    def _ask(
        self, attempt: Attempt, beside_jobs: bool, request: Request, timeout_s: float | None
    ) -> Wait[Lease]:
        return self._service.wait_for_lease(
            request._replace(name=attempt.task.name),
            timeout_s,
            on_wait=None if beside_jobs else self._explain,
            command=attempt.task.command,
            recent=not self._is_first,
            on_outage=self._explain,
            batch=self._batch_id,
        )

    def advance(self) -> Lease | None:
        """Return the lease if it has been granted, or None. Raise the error if the wait has failed."""
        if not self.pending or not (lease := self.pending.wait.advance()):
            return None
        self.withdraw()
        self._explained.clear()
        if self._is_first:  # Every job makes the same request, so its warnings are shown once.
            self._is_first = False
            for warning in lease.warnings:
                self._note(warning)
        return lease

    def withdraw(self) -> None:
        """Leave the queue, if an attempt is waiting."""
        if self.pending:
            self.pending.wait.withdraw()
            self.pending = None

    def avoids_other_devices(self, held: Sequence[Lease]) -> bool:
        """Return True if the waiting attempt should now avoid other devices than when its wait began."""
        pending = self.pending
        return pending is not None and pending.avoidance != self._steering.avoidance(pending.attempt, held)

    def explain_avoidance(self) -> None:
        """Name the devices that the waiting attempt avoids, once it has waited for a long time."""
        if not self.pending or time.monotonic() - self.pending.since <= _EXPLAIN_AVOIDANCE_AFTER_S:
            return
        if keys := self.pending.avoidance.while_waiting:
            self._explain(f"the next job avoids {self._steering.names(keys)}, where the last job failed")

    def _explain(self, reason: str) -> None:
        if reason not in self._explained:
            self._explained.add(reason)
            self._note(f"waiting: {reason}")
