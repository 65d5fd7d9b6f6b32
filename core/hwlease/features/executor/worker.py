"""A worker as the program sees it: a lease, the supervised process on it, and the task that it runs."""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Container
from contextlib import closing, suppress
from typing import Any, NamedTuple

import attrs

from hwlease._base.channel import Channel
from hwlease.engine.pool import Lease, Report, WithdrawalCheck, notify, progress_of
from hwlease.errors import CommandError, Error, Shortage
from hwlease.features.executor.connection import Connection, Kind, Message
from hwlease.features.executor.context import Context
from hwlease.features.executor.outcomes import Outcome, TaskFigures
from hwlease.features.executor.tasks import TaskFuture

_SLOW_EXIT_S = 15.0
"""How long a retired worker may take to exit before the user is told that it is still running."""


class WorkerOptions(NamedTuple):
    """What all the workers of an executor have in common."""

    most_tasks: float
    task_limit_s: float
    """The time limit of each task in a reused worker. A one-task worker has the limit on its lease."""
    on_outcome: Callable[[TaskFuture[Any], Outcome], None]


def worker_command(task_name: str) -> tuple[str, ...]:
    """Return a worker's command. Like multiprocessing, it passes on this Python's flags, such as `-O`."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return (sys.executable, *flags, "-m", __package__, task_name)


class Worker:
    """Starts a worker on a lease, and releases the lease when the worker has ended.

    Raises:
        Error: The process cannot be started. The caller must then release the lease.
    """

    def __init__(self, lease: Lease, name: str, context: Context, options: WorkerOptions) -> None:
        self.lease, self.context, self._options = lease, context, options
        self._command, self._is_reused = worker_command(name), options.most_tasks > 1
        self._withdrawal = WithdrawalCheck(lease) if self._is_reused else None
        self._socket, theirs = Channel.pair()
        try:
            with closing(theirs):
                environ = context.start_environ()
                self._job = lease.spawn(self._command, env=environ, cwd=context.folder, stdin=theirs.fd)
        except BaseException:
            self._socket.close()
            raise
        self._report_at_start = attrs.evolve(progress_of(self._job).report_at_start, cwd=context.folder)
        os.set_blocking(self._socket.fd, False)
        self._connection = Connection(self._socket.fd)
        self._connection.queue(Kind.CONTEXT, [pickle.dumps((context, self._is_reused))])
        self._job_fd, self._task_count = self._job.fileno(), 0
        now, until = time.monotonic(), lease.until
        left_s = until.timestamp() - time.time() if until else math.inf
        # A site's plugin or a parent lease may give the lease a time limit. Start no task after half of that
        # time has passed, since the task might be cut short.
        self._last_start = now + left_s / 2
        self._task: TaskFuture[Any] | None = None
        self._answer: Message | None = None
        """The task's answer, if it has arrived but is held back until the worker has ended."""
        self._task_began = self.idle_since = now
        self._deadline = self._slow_exit_at = math.inf
        self._is_stopping = self._is_over_limit = self._task_is_unread = False
        self._is_last_task = not self._is_reused
        """Whether to hold the answer back until the worker has ended and its report says how."""
        self._was_cut_short = False
        """Whether the worker was being stopped when its answer came."""
        self.has_ended = False
        self.unstarted: TaskFuture[Any] | None = None
        """A task that the worker did not read before it ended, and that another worker may run."""
        self.start_error: Error | None = None
        """Why the process could not be started, if it could not."""

    @property
    def is_idle(self) -> bool:
        return self._task is None and not self._socket.closed

    @property
    def has_task(self) -> bool:
        return self._task is not None

    @property
    def readable_fds(self) -> list[int]:
        return [self._job_fd] if self._socket.closed else [self._job_fd, self._socket.fd]

    @property
    def writable_fds(self) -> list[int]:
        return [self._socket.fd] if self._connection.has_unsent and not self._socket.closed else []

    @property
    def due(self) -> float:
        """The monotonic time at which to call `advance` even if no descriptor is ready."""
        return min(self._deadline, self._slow_exit_at)

    def has_withdrawn_device(self) -> bool:
        """Return whether the site has taken one of a reused worker's devices out of use."""
        return bool(self._withdrawal and self._withdrawal.has_withdrawn_device())

    def run(self, task: TaskFuture[Any]) -> None:
        """Give a new or idle worker a task."""
        assert task._call
        self._task, self._task_began, self._task_count = task, time.monotonic(), self._task_count + 1
        self._deadline = self._task_began + self._options.task_limit_s
        self._connection.queue(Kind.TASK, task._call.pieces)
        self._transfer(receive=False)

    def retire(self) -> None:
        """Close the connection, which tells the worker to exit."""
        if not self._socket.closed:
            self._socket.close()
            self._slow_exit_at = time.monotonic() + _SLOW_EXIT_S
            if not self._is_stopping:
                # Set a deadline for the exit. If a task has left a thread running, the worker would otherwise
                # never exit.
                self._deadline = min(self._deadline, self._slow_exit_at + self._options.task_limit_s)

    def stop(self, grace_s: float | None = None) -> None:
        """End the worker as `hwlease stop` does."""
        self._is_stopping, self._deadline = True, math.inf
        with suppress(Error):  # `_collect` gets the same error when it polls the job, and handles it.
            self._job.stop(grace_s, wait=False)
        self._collect()

    def advance(self, ready: Container[int]) -> None:
        """Act on the descriptors that are ready, and on the time."""
        if is_socket_ready := self._socket.fd in ready:
            self._transfer()
        # Check for the job's end after a transfer too. `_take_answer` may already have read the job's report
        # from `_job_fd`, which is then no longer readable.
        if is_socket_ready or self._job_fd in ready or progress_of(self._job).early_report:
            self._collect()
            if self.is_idle and self._is_being_stopped():
                self.retire()
        elif (now := time.monotonic()) >= self._deadline:
            self._is_over_limit = True
            self.stop()
        elif now >= self._slow_exit_at:
            self._slow_exit_at = math.inf
            if not self._is_being_stopped():
                notify(
                    f"task {self._command[-1]} is over, but its process still waits for a thread or a child; "
                    f"`hwlease stop {self.lease.id}` ends it, and keeps the result"
                )

    def _transfer(self, receive: bool = True) -> None:
        try:
            self._connection.flush()
            if receive:
                while (message := self._connection.receive()).kind is Kind.SIGNALLED:
                    self._is_last_task = True
                self._take_answer(message)
        except BlockingIOError:
            pass
        except (EOFError, ConnectionError) as error:
            self._task_is_unread = isinstance(error, ConnectionError)
            self.retire()
        except MemoryError:
            self._finish_early(Error("the task's result is too large for this process's memory"))
            self._deadline = math.inf
            self.retire()

    def _is_being_stopped(self) -> bool:
        return self._is_stopping or progress_of(self._job).is_being_stopped

    def _take_answer(self, answer: Message) -> None:
        # A task that handles SIGTERM may have returned early because it was stopped. The supervisors announce
        # a stop before they send SIGTERM, so read their events first to find out.
        with suppress(Error):  # `_collect` gets the same error, and handles it.
            self._job.poll()
        self._was_cut_short, self._deadline = self._is_being_stopped(), math.inf
        if self._was_cut_short or answer.kind is Kind.EXITING or self._is_last_task:
            self._answer = answer
            self.retire()
            return
        self._finish_early(answer)
        self.idle_since = time.monotonic()
        if self._task_count >= self._options.most_tasks or self.idle_since > self._last_start:
            self.retire()

    def _finish(self, outcome: Outcome) -> None:
        if task := self._task:
            self._task = None
            self._options.on_outcome(task, outcome)

    def _finish_early(self, answer: Message | BaseException) -> None:
        """Finish the task while its worker still runs, without waiting for the worker's final report."""
        self._finish(Outcome.of_live_worker(answer, self._report_at_start, self._task_figures()))

    def _task_figures(self) -> TaskFigures:
        # Only the first task has waited for the lease.
        waited_s = self._report_at_start.waited_s if self._task_count == 1 else 0.0
        wall_s = time.monotonic() - self._task_began
        return TaskFigures(time.time() - wall_s, waited_s, wall_s)

    def _collect(self) -> None:
        """If the worker has ended, release its lease and then finish its task."""
        try:
            if (report := self._job.poll()) is None:
                if progress_of(self._job).early_report:
                    self.lease.release()
                return
        except (CommandError, Shortage) as error:
            self.close(error if self._is_stopping else None)
            self.unstarted, self.start_error = self._task, error
            return
        except Error:
            report = attrs.evolve(self._report_at_start, ended="keeper_died")
        if not self._socket.closed:
            self._transfer()
        self.close()
        if self._is_over_limit and report.ended == "stopped":
            report = attrs.evolve(report, ended="time_limit", exit_code=124)
        if self._is_reused:
            report = self._task_figures().put_into(report)
        answer = self._answer
        if answer and self._answer_counts(report):
            self._finish(Outcome(report, answer))
        elif self._task_is_unread and self._task_count > 1 and not self._is_stopping:
            self.unstarted = self._task  # The worker died between tasks, so this task never began.
        elif self._task:
            self._finish(Outcome.cut_short(self._task._name, report))

    def _answer_counts(self, report: Report) -> bool:
        """Return whether the task ran to its end, so that its answer in `self._answer` may be used.

        The answer also counts if the worker was stopped after it had answered, while it was exiting.
        """
        if report.ended in ("exit", "abandoned"):
            return True
        # `_was_cut_short` is reliable only if the supervisors announced the stop before the worker got
        # SIGTERM. When systemd, say, signals every process at once, the worker may get the signal first.
        was_announced = (
            report.ended == "time_limit" or self._is_stopping or bool(report.stopped_by or report.stop_reason)
        )
        return was_announced and not self._was_cut_short

    def close(self, error: BaseException | None = None) -> None:
        """Release the lease, which first ends the worker if it still runs. `error` then fails its task."""
        self.has_ended = True
        self._socket.close()
        if error:
            self._finish_early(error)
        self.lease.release()
