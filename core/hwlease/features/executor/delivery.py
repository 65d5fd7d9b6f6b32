"""The thread that sets futures' results and runs their callbacks.

The scheduler's thread does not do this, since a slow callback or a large result would delay the next task.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from hwlease.features.executor.outcomes import Outcome
from hwlease.features.executor.tasks import TaskFuture


class Delivery:
    """Unpickles each outcome and runs its future's callbacks, in the order in which the tasks ended."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        # This can be a daemon thread. The scheduler's thread joins it and is no daemon thread, so Python does
        # not exit before every result is delivered.
        self.thread = threading.Thread(target=self._run, name="hwlease-executor-results", daemon=True)
        self.thread.start()

    def post(self, task: TaskFuture[Any], outcome: Outcome) -> None:
        self._queue.put(partial(task._finish, outcome))

    def drain(self) -> None:
        """Wait until all that was posted has been delivered."""
        drained = threading.Event()
        self._queue.put(drained.set)
        drained.wait()

    def close(self) -> None:
        self._queue.put(None)
        self.thread.join()

    def _run(self) -> None:
        while deliver := self._queue.get():
            try:
                deliver()
            except BaseException:
                # A callback has called `sys.exit`, for example. The other futures must still be finished.
                sys.excepthook(*sys.exc_info())
            del deliver  # Do not keep the result, which may be large, alive while waiting for the next.
