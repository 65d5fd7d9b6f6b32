"""The loop that gives an executor's tasks to workers. It waits for the workers and for the next lease."""

from __future__ import annotations

import math
import select
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from hwlease._base.children import raising_shortage
from hwlease._base.messages import plural
from hwlease._base.units import format_duration
from hwlease.engine.pool import Lease, Stopped, notify, rivals_of
from hwlease.errors import Error, Shortage, Timeout
from hwlease.features.executor.as_batch import AsBatch
from hwlease.features.executor.backlog import Backlog
from hwlease.features.executor.next_lease import NextLease
from hwlease.features.executor.outcomes import Outcome
from hwlease.features.executor.tasks import TaskFuture
from hwlease.features.executor.worker import Worker, WorkerOptions

_IDLE_S = 0.5
"""How long an idle worker is kept, so that a program that submits tasks one by one can reuse it."""
_RIVAL_CHECK_S = 0.05
"""The least time between two checks for a worker's *rivals*, the waiters that want its devices or CPUs.

A check takes longer than running a trivial task.
"""
_LONGEST_SLEEP_S = 0.5


class Scheduler:
    """Runs a backlog's tasks. Only one thread may call its methods."""

    def __init__(
        self,
        backlog: Backlog,
        next_lease: NextLease,
        batch: AsBatch,
        most_workers: float,
        options: WorkerOptions,
    ) -> None:
        self._backlog, self._next_lease, self._batch = backlog, next_lease, batch
        self._most_workers, self._options = most_workers, options
        self._workers: dict[Worker, float] = {}
        """The workers, each with the monotonic time at which to look for its rivals next."""
        self._alone_since = time.monotonic()
        self._is_short_of_resources = False
        """Whether a worker could not start for lack of processes or descriptors, and none has ended since."""

    def step(self, wakeup_fd: int, *, expects_tasks: bool) -> bool:
        """Start what can start, and wait for the next event. Return False if nothing is left to wait for."""
        self._batch.update(running=self._count_running())
        is_stopped = self._obey_stop_request()
        for worker in self._workers:
            if worker.is_idle:
                self._use_idle(worker, expects_tasks and not is_stopped)
        has_changed = self._start_worker()
        if not self._workers and not self._backlog.first():
            self._next_lease.withdraw()
            return False
        ready = self._sleep(wakeup_fd, 0 if has_changed else _LONGEST_SLEEP_S)
        if wakeup_fd in ready:
            self._backlog.forget_wakeups()
        self._for_each_worker(lambda worker: worker.advance(ready))
        return True

    def stop_all(self, *, kill: bool) -> None:
        """Fail the waiting tasks, and stop the workers."""
        self._fail(self._backlog.take_all(), Error("the program was interrupted before the task started"))
        if count := self._count_running():
            tasks = plural(count, "task")
            notify(f"killing {tasks}" if kill else f"stopping {tasks}; another Ctrl-C kills")
        self._for_each_worker(lambda worker: worker.stop(0 if kill else None))

    def give_up(self, error: BaseException) -> None:
        """After an unexpected error in `step`, fail every task with it and leave nothing held."""
        self._next_lease.withdraw()
        self._fail(self._backlog.take_all(), error)
        self._for_each_worker(lambda worker: worker.close(error))

    def _count_running(self) -> int:
        return sum(worker.has_task for worker in self._workers)

    def _obey_stop_request(self) -> bool:
        """Fail the waiting tasks if `hwlease stop` has ended the executor, and return whether it has."""
        if error := self._batch.check_for_stop():
            self._fail(self._backlog.take_all(), error)
        return error is not None

    def _for_each_worker(self, action: Callable[[Worker], None]) -> None:
        for worker in list(self._workers):
            action(worker)
            if worker.has_ended:
                del self._workers[worker]
                self._alone_since = time.monotonic()
                if not worker.start_error:
                    self._is_short_of_resources = False
                if worker.unstarted:
                    self._take_back(worker.unstarted, worker.start_error)

    def _use_idle(self, worker: Worker, expects_tasks: bool) -> None:
        """Give an idle worker the next task, or retire it."""
        if self._must_give_up_lease(worker):
            worker.retire()
        elif (task := self._backlog.first()) is None:
            if not expects_tasks or time.monotonic() >= worker.idle_since + _IDLE_S:
                worker.retire()
        # The task has another context, such as changed variables. It needs a new worker, since a process
        # reads many variables only when it starts.
        elif (call := task._call) and call.context != worker.context:
            worker.retire()
        elif self._backlog.take_first():
            worker.run(task)

    def _must_give_up_lease(self, worker: Worker) -> bool:
        """Return whether a worker has a rival, or the site has taken one of its devices out of use."""
        if (now := time.monotonic()) < self._workers[worker]:
            return False
        self._workers[worker] = now + _RIVAL_CHECK_S
        own_requests = int(self._next_lease.is_queued)
        try:
            has_rival = any(islice(rivals_of(worker.lease), own_requests, None))
            return has_rival or worker.has_withdrawn_device()
        except (OSError, Error):
            return True  # The queue cannot be read, so somebody may be waiting.

    def _start_worker(self) -> bool:
        """Ask for the next task's lease, and start a worker on it. Return whether the backlog has changed."""
        task = self._backlog.first()
        if task is None or len(self._workers) >= self._most_workers or self._is_short_of_resources:
            self._next_lease.withdraw()
            return False
        alone_since = None if self._workers else self._alone_since
        try:
            with raising_shortage():
                lease = self._next_lease.ask(task, alone_since, any_name=self._options.most_tasks > 1)
        except Exception as error:
            self._refuse(error)
            return True
        if lease:
            self._start_on(lease)
        return lease is not None

    def _refuse(self, error: Exception) -> None:
        """Handle an error from the request for a lease, by failing the tasks that it applies to."""
        if isinstance(error, Shortage):
            self._is_short_of_resources = bool(self._workers)
            if not self._workers:
                self._fail(self._backlog.take_all(), error)
        elif isinstance(error, Stopped):
            if not self._obey_stop_request():
                self._fail(filter(None, [self._backlog.take_first()]), error)
        elif isinstance(error, Timeout) and (timeout_s := self._next_lease.timeout_s):
            # The error names the request's timeout, which was only the time that the first task had left.
            # Name the user's whole timeout instead.
            error = Timeout(
                f"not granted within {format_duration(timeout_s)}: {str(error).partition(': ')[2]}"
            )
            self._fail(self._backlog.take_all(submitted_by=time.monotonic() - timeout_s), error)
        else:
            self._fail(self._backlog.take_all(), error)

    def _start_on(self, lease: Lease) -> None:
        if self._obey_stop_request() or (task := self._backlog.take_first()) is None:
            lease.release()
            return
        assert task._call
        try:
            with raising_shortage():
                worker = Worker(lease, task._name, task._call.context, self._options)
        except Exception as error:
            lease.release()
            self._take_back(task, error)
        else:
            self._workers[worker] = 0.0
            worker.run(task)

    def _take_back(self, task: TaskFuture[Any], error: Exception | None) -> None:
        """Put a task that no worker has read back into the backlog.

        If the worker could not start, fail the task instead, unless `error` is a `Shortage`, which may end.
        """
        if error and not isinstance(error, Shortage):
            self._fail([task], error)
            return
        self._backlog.put_back(task)
        if error:
            self._refuse(error)

    def _fail(self, tasks: Iterable[TaskFuture[Any]], error: BaseException) -> None:
        for task in tasks:
            self._options.on_outcome(task, Outcome.not_started(error))

    def _sleep(self, wakeup_fd: int, longest_s: float) -> set[int]:
        """Sleep until a descriptor is ready or something is due, and return the ready descriptors."""
        poller, now, lease_s = select.poll(), time.monotonic(), self._next_lease.sleep_s
        due = now + min(longest_s, math.inf if lease_s is None else lease_s)
        for fd in (wakeup_fd, *self._next_lease.fds):
            poller.register(fd, select.POLLIN)
        for worker, next_rival_check in self._workers.items():
            for fd in worker.readable_fds:
                poller.register(fd, select.POLLIN)
            for fd in worker.writable_fds:
                poller.register(fd, select.POLLIN | select.POLLOUT)
            due = min(due, worker.due, next_rival_check if worker.is_idle else math.inf)
        return {fd for fd, _ in poller.poll(max(0.0, due - now) * 1000)}
