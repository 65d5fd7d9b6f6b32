"""The loop that runs a batch. Its one thread waits for signals, for jobs to end and for the next lease."""

from __future__ import annotations

import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import attrs

from hwlease._base.messages import plural, printable
from hwlease._base.waits import Wait, poll_readable
from hwlease.engine.pool import (
    Job,
    Lease,
    OwnBatch,
    Report,
    Request,
    Service,
    Stopped,
    StopRequest,
    is_success,
    read_stop_request,
)
from hwlease.errors import CommandError, Error, Shortage
from hwlease.features.batch.display import Display, describe_lease
from hwlease.features.batch.options import BatchOptions
from hwlease.features.batch.pending_lease import PendingLease
from hwlease.features.batch.progress import Failure, Progress, RunningTask
from hwlease.features.batch.results import ResultsFolder
from hwlease.features.batch.shell import Shell
from hwlease.features.batch.shortages import Shortages
from hwlease.features.batch.signals import BatchSignals
from hwlease.features.batch.steering import Avoidance, Steering
from hwlease.features.batch.tasks import Attempt, Identity, Task

_EXPLAIN_AVOIDANCE_AFTER_S = 30.0
_STOP_CHECK_S = 1.0


class _Running(NamedTuple):
    """An attempt that has its lease and whose job has been started."""

    attempt: Attempt
    lease: Lease
    job: Job


class Scheduler:
    """Starts a batch's tasks as leases are granted, retries those that fail, and records each result.

    Only the next task waits in the queue, so other users get their turn during a long batch.
    """

    def __init__(
        self,
        service: Service,
        batch: OwnBatch,
        options: BatchOptions,
        results: ResultsFolder,
        progress: Progress,
        display: Display,
    ) -> None:
        self._service, self._options, self._results = service, options, results
        self._batch, self._progress, self._display = batch, progress, display
        self._new_attempts: Iterator[Attempt] = iter(())
        self._repeated_attempts: deque[Attempt] = deque()
        """Retries, and an attempt whose wait is being restarted. They go before any new task."""
        self._pending: PendingLease | None = None
        self._running: dict[int, _Running] = {}
        """The running jobs, by the descriptor that becomes readable when each one ends."""
        self._late: dict[int, _Running] = {}
        """The jobs that have ended and released their leases, but whose final report awaits a watcher."""
        self._shell, self._shortages = Shell(), Shortages(options.wait_s, display.note)
        self.steering = Steering(options.request)
        self._may_start_jobs, self._has_started_a_job = True, False
        self._explained: set[str] = set()
        """The reasons for waiting that were shown since the last job started."""
        self._announced: set[Attempt] = set()
        """The unfinished attempts that were shown as started, so that each is shown only once.

        An attempt starts again after each shortage of processes or descriptors.
        """
        self.stop_request: StopRequest | None = None
        """The request of `hwlease stop` for the whole batch, once there is one."""
        self.signal: int | None = None
        """The signal that interrupted the batch, if one did."""
        self.error: Error | None = None
        """The first error that kept the batch from going on, if there was one."""

    def run(self, tasks: Iterator[Task], earlier_attempts: Mapping[Identity, int]) -> None:
        """Run the tasks, and return when no job is running and no more will start."""
        self._new_attempts = (
            Attempt(task, earlier_attempts.get(task.identity, 0) + 1, self._options.retries) for task in tasks
        )
        try:
            with closing(BatchSignals(self._display.note)) as signals:
                while self._request_next_lease() or self._running or self._late:
                    woken = self._sleep(signals.fd)
                    self._obey_stop_request()
                    self._collect(woken)
                    if signals.fd in woken:
                        self._obey_signals(signals)
                    self._review_avoidance()
                    self._start_if_granted()
                    self._sync()
        finally:
            self._stop_starting_jobs()
            self._service.store.forget_stop(self._batch.id)
        if (request := self.stop_request) and (self._progress.not_run or self._progress.interrupted):
            self.error = self.error or Stopped(f"the batch was stopped {request.describe()}", *request)

    @property
    def exit_status(self) -> int:
        """The status with which the batch exits once `run` has returned."""
        if self.signal:
            return 128 + self.signal
        return self.error.exit_code if self.error else int(bool(self._progress.failed))

    def _sleep(self, signals_fd: int) -> list[int]:
        self._display.refresh()
        self._batch.update(self._progress.counts(self._may_start_jobs))
        fds = [signals_fd, *self._running, *self._late]
        limits = [_STOP_CHECK_S, self._display.refresh_s, self._shortages.pause_s]
        if self._pending:
            fds += self._pending.fds
            limits.append(self._pending.timeout_s)
        return poll_readable(fds, min(seconds for seconds in limits if seconds is not None))

    def _obey_signals(self, signals: BatchSignals) -> None:
        signals.handle([(attempt.task, job) for attempt, _, job in self._running.values()])
        self.signal = signals.interrupted_by
        if self.signal:
            self._stop_starting_jobs()
            # Stopping a job that has already ended closes its descriptor, which must not be polled again.
            self._collect(list(self._running))

    def _obey_stop_request(self) -> bool:
        """Start no more jobs if `hwlease stop` has asked the batch to stop, and return whether it has.

        `hwlease stop` stops each running job itself, unless the user has given it `--waiting`.
        """
        if not self.stop_request and (request := read_stop_request(self._service.store, self._batch.id)):
            self.stop_request = request
            if self._running:
                self._display.note(f"starting no more jobs: `hwlease stop` was run {request.describe()}")
            self._stop_starting_jobs()
        return self.stop_request is not None

    def _request_next_lease(self) -> bool:
        """Ask for the next attempt's lease if another job may start. Return True if an attempt is waiting."""
        if self._may_start_jobs and (self._shortages.pause_s or 0) > 0:
            return True
        self._shortages.end_pause()
        # --wait does not limit the time spent behind the batch's own jobs. So a wait has no timeout while
        # any of them runs, and is restarted with one when the last has ended.
        timeout_s = None if self._running else self._options.wait_s
        if self._pending and timeout_s is not None and not self._pending.has_timeout:
            self._restart_wait()
        if not self._pending and (attempt := self._next_attempt()):
            avoidance, ask = self._avoidance(attempt), partial(self._ask, attempt.task)
            wait = self.steering.wait_for_lease(ask, avoidance, timeout_s)
            self._pending = PendingLease(attempt, wait, avoidance, has_timeout=timeout_s is not None)
        return self._pending is not None

    def _next_attempt(self) -> Attempt | None:
        # A job whose final report is still awaited counts as running, so that under `-j 1` each result is
        # recorded before the next job starts.
        if not self._may_start_jobs or len(self._running) + len(self._late) >= self._options.most_running:
            return None
        if not self._repeated_attempts:
            return next(self._new_attempts, None)
        # A task's results must be recorded in the order of its attempts.
        if any(late.attempt.task == self._repeated_attempts[0].task for late in self._late.values()):
            return None
        return self._repeated_attempts.popleft()

    def _ask(self, task: Task, request: Request, timeout_s: float | None) -> Wait[Lease]:
        return self._service.wait_for_lease(
            request._replace(name=task.name),
            timeout_s,
            on_wait=None if self._running else self._announce_wait,
            command=task.command,
            recent=self._has_started_a_job,
            on_outage=self._announce_wait,
            batch=self._batch.id,
        )

    def _announce_wait(self, reason: str) -> None:
        if reason not in self._explained:
            self._explained.add(reason)
            self._display.note(f"waiting: {reason}")

    def _avoidance(self, attempt: Attempt) -> Avoidance:
        return self.steering.avoidance(attempt, (running.lease for running in self._running.values()))

    def _review_avoidance(self) -> None:
        """Restart the wait if the devices to avoid have changed. If it lasts long, say which it avoids."""
        if not (pending := self._pending):
            return
        if pending.avoidance != self._avoidance(pending.attempt):
            self._restart_wait()
        elif (keys := pending.avoidance.while_waiting) and (
            time.monotonic() - pending.since > _EXPLAIN_AVOIDANCE_AFTER_S
        ):
            self._announce_wait(f"the next job avoids {self.steering.names(keys)}, where the last job failed")

    def _restart_wait(self) -> None:
        if self._pending:
            self._repeated_attempts.appendleft(self._pending.attempt)
            self._withdraw()

    def _start_if_granted(self) -> None:
        if not self._pending:
            return
        attempt = self._pending.attempt
        try:
            try:
                if lease := self._pending.advance():
                    self._withdraw()
                    if self._obey_stop_request():
                        lease.release()
                    else:
                        self._start(attempt, lease)
            except Stopped as error:
                self._withdraw()
                if not self._obey_stop_request():
                    report = self._report_not_started(attempt, error)
                    report = attrs.evolve(report, stopped_by=error.stopped_by, stop_reason=error.reason)
                    self._record(attempt, report)
                    self._judge(attempt, report)
        except Shortage as error:
            self._withdraw()
            self._delay(attempt, error)
        except Error as error:
            self._give_up(error)
        except OSError as error:  # The current folder may have been deleted, for example.
            self._give_up(Error(f"cannot start a job: {error}; put that right and add --resume"))

    def _delay(self, attempt: Attempt, shortage: Shortage) -> None:
        """Put an attempt back, because no process or descriptor was left to start it."""
        self._repeated_attempts.appendleft(attempt)
        if timeout := self._shortages.add(shortage, beside_jobs=bool(self._running)):
            self._give_up(timeout)

    def _start(self, attempt: Attempt, lease: Lease) -> None:
        task = attempt.task
        try:
            command = task.command
            environ = self._service.hardware.environ | {"HWLEASE_JOB": str(task.number)}
            if task.line is not None:
                command, variables = self._shell.checking_stages(
                    command[-1], self._results.failure_file(task)
                )
                environ = environ | variables
            with self._results.log(task, attempt.number) as log:
                job = lease.spawn(
                    command,
                    env=environ,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    grace=self._options.grace_s,
                )
        except BaseException:
            lease.release()
            raise
        self._explained.clear()
        if not self._has_started_a_job:  # Every job makes the same request, so its warnings are shown once.
            self._has_started_a_job = True
            for warning in lease.warnings:
                self._display.note(warning)
        self._progress.running[task.number] = RunningTask(task, describe_lease(lease), time.monotonic())
        if attempt not in self._announced:
            self._announced.add(attempt)
            self._display.started(self._progress.running[task.number])
        self._running[job.fileno()] = _Running(attempt, lease, job)

    def _report_not_started(self, attempt: Attempt, error: Error) -> Report:
        """Write to the log why a job did not start, and return a report for it."""
        with suppress(OSError, Error), self._results.log(attempt.task, attempt.number) as log:
            log.write(f"hwlease: {printable(str(error))}\n".encode())
        return Report(command=attempt.task.command, exit_code=error.exit_code, name=attempt.task.name)

    def _collect(self, fds: Sequence[int]) -> None:
        for fd in fds:
            if fd in self._running:
                self._collect_running(fd)
            elif fd in self._late:
                self._collect_late(fd)

    def _collect_running(self, fd: int) -> None:
        """If the job has ended, release its lease and act on its result."""
        attempt, lease, job = self._running[fd]
        outcome: Report | Shortage | None
        try:
            if not (outcome := job.poll()):
                if not (outcome := job._early_report):
                    return
                self._late[fd] = self._running[fd]
        except Shortage as error:
            outcome = error
        except CommandError as error:
            outcome = self._report_not_started(attempt, error)
        except Error as error:
            self._display.note(str(error))
            # The job's supervisors are gone, so it may still be running, and a retry would run beside it.
            attempt = attempt._replace(retries_left=0)
            outcome = Report(command=attempt.task.command, ended="keeper_died", id=lease.id, name=lease.name)
        del self._running[fd], self._progress.running[attempt.task.number]
        lease.release()
        if isinstance(outcome, Shortage):
            self._restart_wait()
            self._delay(attempt, outcome)
            return
        self._shortages.clear()
        if fd not in self._late:
            self._record(attempt, outcome)
        self._judge(attempt, outcome)
        if self._pending and self._pending.avoidance.tries_at_once:
            # The job that has just ended may have freed devices that the waiting attempt prefers.
            self._restart_wait()

    def _collect_late(self, fd: int) -> None:
        attempt, _, job = self._late[fd]
        try:
            report = job.poll()
        except Error:  # Both supervisors were killed before the final report, so use their early one.
            report = job._early_report
        if report:
            del self._late[fd]
            self._record(attempt, report)

    def _record(self, attempt: Attempt, report: Report) -> None:
        try:
            self._results.append(attempt.task, attempt.number, report)
        except Error as error:
            self._give_up(error)

    def _judge(self, attempt: Attempt, report: Report) -> None:
        """Count and show an attempt's outcome, and decide on a retry."""
        task, number, retries_left, _ = attempt
        self._announced.discard(attempt)
        if report.leftovers:
            self._progress.add_leftovers(task, report.leftovers)
        will_retry = failed = False
        if is_success(report.ended, report.exit_code):
            self._progress.add_success(report)
        elif (self.signal or self.stop_request) and report.ended == "stopped":
            self._progress.interrupted += 1
        elif retries_left and self._may_start_jobs and report.ended not in ("stopped", "not_started"):
            will_retry = True
            self._repeated_attempts.append(Attempt(task, number + 1, retries_left - 1, is_retry=True))
        else:
            failed = True
            self._progress.add_failure(Failure(task, report, self._results.log_path(task)))
        self._display.ended(task, report, will_retry)
        for message in self.steering.learn(task, report):
            self._display.note(message)
        if failed and self._options.fail_fast:
            self._finish_running_only("--fail-fast")

    def _sync(self) -> None:
        """Flush the results. The loop starts the next job first, so no device idles during the flush."""
        try:
            self._results.sync()
        except Error as error:
            self._give_up(error)

    def _give_up(self, error: Error) -> None:
        self.error = self.error or error
        self._finish_running_only(str(error))

    def _finish_running_only(self, why: str) -> None:
        """Start no more jobs. The running ones may be hours into their work, so they are left to finish."""
        if self._may_start_jobs and self._running:
            running = plural(len(self._running), "running job")
            self._display.note(f"starting no more jobs, and waiting for {running} (Ctrl-C stops them): {why}")
        self._stop_starting_jobs()

    def _stop_starting_jobs(self) -> None:
        self._may_start_jobs = False
        self._withdraw()

    def _withdraw(self) -> None:
        if self._pending:
            self._pending.withdraw()
            self._pending = None
