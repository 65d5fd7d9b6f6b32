"""An executor's one request in the host's queue."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from hwlease._base.polled_wait import PolledWait
from hwlease.engine.pool import Lease, Request, Service, applied_id, notify
from hwlease.features.executor.tasks import TaskFuture
from hwlease.features.executor.worker import worker_command

_EXPLAIN_AFTER_S = 5.0


class NextLease:
    """Asks for the lease of the next task. Only that task is in the queue, so other users get their turn.

    Args:
        service: Grants the leases.
        request: What each worker needs. A request without a name gets the task's name.
        timeout_s: How long a task may wait while no worker runs, or None for no limit.
        batch_id: The id under which `hwlease status` lists the executor.
    """

    def __init__(self, service: Service, request: Request, timeout_s: float | None, batch_id: str) -> None:
        self._batch_id = batch_id
        self._service, self._request, self.timeout_s = service, request, timeout_s
        self._wait: PolledWait[Lease] | None = None
        self._task_name = ""
        self._has_timeout = self._is_alone = self._was_granted = False
        self._last_said = ""
        self.is_queued = False
        """Whether the request is in the host's queue. If so, `rivals_of` lists it among the waiters."""

    @property
    def fds(self) -> Sequence[int]:
        return self._wait.fds if self._wait else ()

    @property
    def sleep_s(self) -> float | None:
        """How long the scheduler may sleep on `fds`, or None for no limit."""
        return self._wait.timeout_s if self._wait else None

    def ask(self, task: TaskFuture[Any], alone_since: float | None, *, any_name: bool) -> Lease | None:
        """Begin or continue the wait for a task's lease, and return the lease if it is granted now.

        Args:
            task: The first task of the backlog.
            alone_since: The monotonic time since which the executor has no worker, or None if it has one.
            any_name: Whether to keep a waiting request that was made for a task with a different name.

        Raises:
            Error: As `Pool.acquire` does.
        """
        self._is_alone = alone_since is not None
        timeout_s = None
        if alone_since is not None and self.timeout_s is not None:
            left_s = max(alone_since, task._submitted) + self.timeout_s - time.monotonic()
            # Keep the timeout above 0 even if the time has run out. A timeout of 0 means "do not queue", and
            # puts no limit on the wait for a hung driver.
            timeout_s = max(left_s, min(self.timeout_s, 0.001))
        if (timeout_s is not None and not self._has_timeout) or not (
            any_name or task._name == self._task_name
        ):
            self.withdraw()
        try:
            if self._wait is None:
                self._wait = self._begin(task._name, timeout_s)
            lease = self._wait.advance()
        except BaseException:
            self.withdraw()
            raise
        if lease:
            self.withdraw()
            for warning in () if self._was_granted else lease.warnings:
                notify(warning)
            self._was_granted, self._last_said = True, ""
        elif alone_since and self.is_queued and time.monotonic() > alone_since + _EXPLAIN_AFTER_S:
            # No reason was shown when the request joined the queue, since it was behind the executor's own
            # tasks. Those tasks have ended and the request still waits, so tell the user now.
            self._say(self._last_said or "`hwlease status` says why")
        return lease

    def withdraw(self) -> None:
        if self._wait:
            self._wait.withdraw()
        self._wait, self.is_queued = None, False

    def _begin(self, task_name: str, timeout_s: float | None) -> PolledWait[Lease]:
        self._task_name, self._has_timeout = task_name, timeout_s is not None
        wait = self._service.wait_for_lease(
            self._request._replace(name=self._request.name or task_name),
            timeout_s,
            on_wait=self._on_wait,
            command=worker_command(task_name),
            recent=self._was_granted,
            on_outage=self._on_outage,
            batch=self._batch_id,
        )
        return PolledWait(wait)

    def _on_wait(self, reason: str) -> None:
        self.is_queued = True
        # Waiting behind the executor's own tasks is normal, and needs no explanation.
        if self._is_alone:
            self._say(reason)

    def _on_outage(self, reason: str) -> None:
        self.is_queued = True
        self._say(reason)

    def _say(self, reason: str) -> None:
        if reason != self._last_said:
            self._last_said = reason
            notify(f"task {self._task_name} is waiting: {reason}")
            if own_id := applied_id():
                notify(
                    f"this process itself holds lease {own_id}, which its tasks cannot use; "
                    "hwlease.current_lease().release() ends it"
                )
