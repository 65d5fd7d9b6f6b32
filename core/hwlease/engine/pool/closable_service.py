"""The service of a `Pool`, whose waiting requests another thread or task can end."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from typing import Any

from hwlease._base.shared_fds import is_in_use, shared_fd
from hwlease._base.waits import Sleep, Wait
from hwlease.engine.pool.lease import Lease, held_leases
from hwlease.engine.pool.service import Service
from hwlease.errors import Error


class ClosableService(Service):
    """A service whose waiters also sleep on a descriptor that `close` makes readable."""

    _is_closed = False

    def close(self) -> None:
        """Make the waiters, and all later requests, raise `Error`."""
        self._is_closed = True
        if is_in_use(self):
            with shared_fd(self, _new_event) as closed_fd:
                os.eventfd_write(closed_fd, 1)
        self._end_fork_server_if_unused()

    def require_open(self) -> None:
        if self._is_closed:
            raise Error("the pool has been closed, and grants no more leases; create a new hwlease.Pool()")

    def _wait(self, *arguments: Any, **options: Any) -> Wait[Lease]:
        self.require_open()
        with ExitStack() as stack:
            stack.callback(self._end_fork_server_if_unused)
            wait = stack.enter_context(closing(super()._wait(*arguments, **options)))
            try:
                sleep = next(wait)
                closed_fd = stack.enter_context(shared_fd(self, _new_event))
                self.require_open()
                while True:
                    ready = yield Sleep([*sleep.fds, closed_fd], sleep.seconds)
                    self.require_open()
                    sleep = wait.send(ready)
            except StopIteration as finished:
                lease: Lease = finished.value
                return lease

    def _end_fork_server_if_unused(self) -> None:
        if not self._is_closed or is_in_use(self):
            return
        # A lease that is still held can spawn jobs, and needs the fork server for that.
        if not any(lease._hardware is self.hardware for lease in held_leases()):
            self.hardware.close()


def _new_event() -> int:
    return os.eventfd(0)
