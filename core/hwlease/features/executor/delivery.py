"""The thread that finishes futures, so that no slow callback or large result keeps a device idle."""

from __future__ import annotations

import sys
import threading
from queue import SimpleQueue
from typing import Any

from hwlease.features.executor.outcomes import Outcome
from hwlease.features.executor.tasks import TaskFuture


class Delivery:
    """Unpickles each outcome and runs its future's callbacks, in the order in which the tasks ended."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[TaskFuture[Any], Outcome] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="hwlease-executor-results", daemon=False)
        self.thread.start()

    def post(self, task: TaskFuture[Any], outcome: Outcome) -> None:
        self._queue.put((task, outcome))

    def close(self) -> None:
        """Wait until all that was posted has been delivered, and end the thread."""
        self._queue.put(None)
        self.thread.join()

    def _run(self) -> None:
        while posted := self._queue.get():
            try:
                posted[0]._finish(posted[1])
            except BaseException:
                # A callback has called `sys.exit`, for example. The other futures must still be finished.
                sys.excepthook(*sys.exc_info())
            del posted
