"""The thread in which an executor's scheduler runs, and the methods by which other threads control it."""

from __future__ import annotations

import signal
import sys
import threading
from contextlib import closing
from typing import Any

from hwlease._base.children import raising_shortage
from hwlease.engine.pool import Request, Service
from hwlease.errors import Error
from hwlease.features.executor.as_batch import AsBatch
from hwlease.features.executor.backlog import Backlog
from hwlease.features.executor.delivery import Delivery
from hwlease.features.executor.next_lease import NextLease
from hwlease.features.executor.outcomes import Outcome
from hwlease.features.executor.scheduler import Scheduler
from hwlease.features.executor.tasks import TaskFuture
from hwlease.features.executor.worker import WorkerOptions


class ShutDown(Error, RuntimeError):
    """The executor takes no more tasks. The standard library's executors raise `RuntimeError` for that."""


class Background:
    """Runs a scheduler in a thread that exists only while there is work.

    The thread is not a daemon thread, so Python finishes the tasks before it exits. If the program drops an
    executor without calling `shutdown`, the thread still finishes the tasks and then ends.
    """

    def __init__(
        self,
        service: Service,
        request: Request,
        *,
        timeout_s: float | None,
        most_workers: float,
        most_tasks: float,
        task_limit_s: float,
    ) -> None:
        self._service, self.backlog = service, Backlog()
        self._most_workers, self._most_tasks, self._task_limit_s = most_workers, most_tasks, task_limit_s
        self._batch = AsBatch(service, request.name, self.backlog)
        self._next_lease = NextLease(service, request, timeout_s, self._batch.id)
        self._delivery: Delivery | None = None
        self._is_shut_down = False
        self._interrupts = 0
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition(self.backlog.lock)

    def require_open(self) -> None:
        if self.backlog.is_inherited:
            raise ShutDown(
                "this executor belongs to the process that this one was forked from; make a new one"
            )
        if self._batch.stopped:
            raise ShutDown(f"{self._batch.stopped}; make a new one")
        if self._is_shut_down:
            raise ShutDown("cannot submit a task after shutdown; make a new executor")

    def add(self, task: TaskFuture[Any]) -> None:
        """Put a task into the backlog, and start the thread if it is not running."""
        with self.backlog.lock:
            self.require_open()
            if self._thread is None:
                # Start the delivery thread here too, rather than from the scheduler's thread. By then the
                # main thread may have ended, after which Python 3.12.1 refuses to start threads.
                self._delivery = delivery = Delivery()
                thread = threading.Thread(
                    target=self._run, args=[delivery], name="hwlease-executor", daemon=False
                )
                thread.start()
                self._thread = thread
            self.backlog.add(task)

    def shut_down(self) -> None:
        """Take no more tasks."""
        with self.backlog.lock:
            self._is_shut_down = True
            self.backlog.wake()
            if self._thread is None:
                self._service.hardware.close()

    def interrupt(self) -> None:
        """Cancel the waiting tasks, and stop the running ones. A second call kills them."""
        self.shut_down()
        self.backlog.cancel_all()
        self._interrupts += 1
        self.backlog.wake()

    def wait(self) -> None:
        """Wait until every future is done and every lease is released.

        In a future's callback, return at once, since the executor's thread would be waiting for itself.
        """
        thread, delivery = self._thread, self._delivery
        if threading.current_thread() in (thread, delivery and delivery.thread):
            return
        # Wait on the condition rather than in `join`. Before Python 3.13, a Ctrl-C during `join` wrongly
        # marks the thread as ended.
        with self._changed:
            self._changed.wait_for(lambda: self._thread is None)
        if thread:
            thread.join()
        self._service.wait_for_site_hooks()

    def _run(self, delivery: Delivery) -> None:
        # A write to a worker that has died must raise an error. If the program has restored SIGPIPE's default
        # action, that write would otherwise kill the program.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])

        def on_outcome(task: TaskFuture[Any], outcome: Outcome) -> None:
            self._batch.count(outcome)
            delivery.post(task, outcome)

        with closing(delivery):
            while self._has_work():
                try:
                    self._work_off_backlog(WorkerOptions(self._most_tasks, self._task_limit_s, on_outcome))
                except Exception as error:
                    # If this thread died, the waiting futures and `wait` would never end.
                    for task in self.backlog.take_all():
                        delivery.post(task, Outcome.not_started(error))
                # A future's callback may submit more tasks, so run them all before looking for work again.
                delivery.drain()

    def _work_off_backlog(self, options: WorkerOptions) -> None:
        scheduler = Scheduler(self.backlog, self._next_lease, self._batch, self._most_workers, options)
        try:
            with raising_shortage():
                self._schedule(scheduler)
        except Exception as error:
            scheduler.give_up(error)
        finally:
            self.backlog.close_wakeup()
        self._batch.close()
        self._service.end_idle_supervisors()

    def _has_work(self) -> bool:
        """Return whether this thread must go on. If it ends, the next `add` starts a new thread."""
        with self._changed:
            if self._thread is not threading.current_thread():
                # A Ctrl-C interrupted `add` after it had started this thread, but before it had stored the
                # thread in `_thread`.
                return False
            if self.backlog.first():
                return True
            if self._is_shut_down:
                self._service.hardware.close()
            self._thread = None
            self._changed.notify_all()
            return False

    def _schedule(self, scheduler: Scheduler) -> None:
        """Run the scheduler until it has no task and no worker."""
        wakeup_fd, obeyed = self.backlog.open_wakeup(), 0
        while scheduler.step(wakeup_fd, expects_tasks=not self._is_shut_down):
            if not self._interrupts and _program_was_interrupted():
                self.interrupt()
            if obeyed < self._interrupts:
                obeyed = self._interrupts
                scheduler.stop_all(kill=obeyed > 1)


def _program_was_interrupted() -> bool:
    """Return whether a Ctrl-C has ended the main thread, so that Python only waits for this thread."""
    is_interrupt = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    return is_interrupt and not threading.main_thread().is_alive()
