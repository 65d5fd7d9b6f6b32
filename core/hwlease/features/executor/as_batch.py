"""Making an executor appear as a batch to `hwlease status` and `hwlease stop`."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

from hwlease.engine.pool import BatchCounts, OwnBatch, Service, Stopped, read_stop_request
from hwlease.errors import Error
from hwlease.features.executor.backlog import Backlog
from hwlease.features.executor.outcomes import Outcome

_UPDATE_S = 0.1
"""The least time between two writes of the record. A write takes longer than running a trivial task."""


class AsBatch:
    """An executor's record in the store, which exists while the executor has tasks.

    Only the scheduler's thread calls its methods.
    """

    def __init__(self, service: Service, name: str | None, backlog: Backlog) -> None:
        self._store, self._backlog = service.store, backlog
        self._batch = OwnBatch(self._store, name, [os.path.basename(sys.executable), *sys.orig_argv[1:]])
        self.id = self._batch.id
        self._succeeded = self._failed = 0
        self._next_update = 0.0
        self.stopped: Stopped | None = None
        """The error for every task that has not started, once `check_for_stop` has found a stop request."""

    def count(self, outcome: Outcome) -> None:
        if outcome.has_returned:
            self._succeeded += 1
        else:
            self._failed += 1

    def update(self, running: int) -> None:
        """Write the counts of tasks to the record, but at most once in `_UPDATE_S`."""
        if (now := time.monotonic()) >= self._next_update:
            self._next_update, total = now + _UPDATE_S, self._backlog.total
            to_run = total - self._succeeded - self._failed - running
            self._batch.update(BatchCounts(total, self._succeeded, self._failed, running, to_run))

    def check_for_stop(self) -> Stopped | None:
        """Return the error if `hwlease stop` has been run for the executor.

        `hwlease stop` stops each running task itself, unless the user has given it `--waiting`.
        """
        if not self.stopped and (request := read_stop_request(self._store, self.id)):
            self.stopped = Stopped(f"the executor was stopped {request.describe()}", *request)
        return self.stopped

    def close(self) -> None:
        """Remove the record until the next `update`."""
        with suppress(Error):  # The process may be out of descriptors.
            self.check_for_stop()
        self._batch.close()
        self._store.forget_stop(self.id)
        self._next_update = 0.0
