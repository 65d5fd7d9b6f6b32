"""The tasks that wait for a worker. Any thread may add or cancel one, and the scheduler takes them."""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from hwlease._base.descriptors import CloseOnForkFd, fork_lock
from hwlease.features.executor.tasks import TaskFuture


class Backlog:
    """The waiting tasks in the order of their submission, and a descriptor that wakes the scheduler."""

    def __init__(self) -> None:
        # The lock is reentrant, because the garbage collector can run in a thread that holds it. The
        # collector may close the iterator of `Executor.map`, which cancels tasks and so takes the lock again.
        self.lock = threading.RLock()
        self._tasks: deque[TaskFuture[Any]] = deque()
        self._wakeup: CloseOnForkFd | None = None
        self._pid = os.getpid()
        self.total = 0
        """How many tasks have been added, without the cancelled ones."""

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that made the backlog."""
        return self._pid != os.getpid()

    def add(self, task: TaskFuture[Any]) -> None:
        with self.lock:
            self.total += 1
            self._tasks.append(task)
            if len(self._tasks) == 1:
                self.wake()

    def note_cancelled(self) -> None:
        """Subtract a cancelled task from `total`. The task stays in the backlog until `first` skips it."""
        if not self.is_inherited:
            with self.lock:
                self.total -= 1
                self.wake()

    def cancel_all(self) -> None:
        for task in self._tasks.copy():
            task.cancel()

    def first(self) -> TaskFuture[Any] | None:
        """Return the next task that has not been cancelled."""
        while self._tasks:
            if not (task := self._tasks[0]).cancelled():
                return task
            self._tasks.popleft()
        return None

    def take_first(self) -> TaskFuture[Any] | None:
        """Remove the task that `first` returned, and mark it as running.

        Return the task, or None if it has been cancelled in the meantime.
        """
        task = self._tasks.popleft()
        return task if task._begin() else None

    def take_all(self, submitted_by: float = math.inf) -> list[TaskFuture[Any]]:
        """Remove and return the tasks submitted up to a monotonic time, and mark them as running."""
        taken = []
        while (task := self.first()) and task._submitted <= submitted_by:
            if self.take_first():
                taken.append(task)
        return taken

    def put_back(self, task: TaskFuture[Any]) -> None:
        self._tasks.appendleft(task)

    def open_wakeup(self) -> int:
        """Return a descriptor that is readable from a call of `wake` until one of `forget_wakeups`."""
        with self.lock, fork_lock:
            self._wakeup = CloseOnForkFd(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))
            return self._wakeup.fd

    def wake(self) -> None:
        if not self.is_inherited:
            with self.lock:
                if self._wakeup:
                    os.eventfd_write(self._wakeup.fd, 1)

    def forget_wakeups(self) -> None:
        assert self._wakeup
        with suppress(BlockingIOError):
            os.eventfd_read(self._wakeup.fd)

    def close_wakeup(self) -> None:
        with self.lock:
            if self._wakeup:
                self._wakeup.close()
                self._wakeup = None
