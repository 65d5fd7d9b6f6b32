"""The loop that runs a batch. Its one thread waits for signals, for jobs to end and for the next lease."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from hwlease._base.messages import plural, printable
from hwlease._base.signals import SignalReader
from hwlease._base.units import format_cpus
from hwlease._base.waits import Sleep, Wait, poll_readable
from hwlease.engine.pool import Job, Lease, Report, Request, Service, Stopped, is_success
from hwlease.errors import CommandError, Error
from hwlease.features.batch.display import Display
from hwlease.features.batch.progress import Failure, Progress, RunningTask
from hwlease.features.batch.results import ResultsFolder
from hwlease.features.batch.tasks import Identity, Task

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class BatchOptions(NamedTuple):
    """The command line's choices of how to run the jobs. Each job makes the same request."""

    request: Request
    most_running: int
    wait_s: float | None
    grace_s: float | None
    retries: int
    fail_fast: bool


class _Attempt(NamedTuple):
    """One run of a task. Its number counts from 1, and includes the runs in earlier batches."""

    task: Task
    number: int
    retries_left: int


class _Running(NamedTuple):
    """An attempt that has its lease and whose job has been started."""

    attempt: _Attempt
    lease: Lease
    job: Job


class PendingLease:
    """An attempt's wait for its lease, which the scheduler advances without blocking."""

    def __init__(self, attempt: _Attempt, wait: Wait[Lease], has_timeout: bool) -> None:
        self.attempt, self.has_timeout, self._wait = attempt, has_timeout, wait
        self.fds: Sequence[int] = ()
        self._due: float | None = 0.0
        self._begun = False

    @property
    def seconds(self) -> float | None:
        """The time until `advance` is due even if none of `fds` is readable, or None for no limit."""
        return None if self._due is None else self._due - time.monotonic()

    def advance(self) -> Lease | None:
        """Try for the lease if one of `fds` is readable or `seconds` has passed. Return it if granted."""
        woken = poll_readable(self.fds, 0) if self.fds else []
        if not woken and (self._due is None or time.monotonic() < self._due):
            return None
        try:
            sleep: Sleep = self._wait.send(woken) if self._begun else next(self._wait)
        except StopIteration as granted:
            lease: Lease = granted.value
            return lease
        self._begun, self.fds = True, sleep.fds
        self._due = None if sleep.seconds is None else time.monotonic() + sleep.seconds
        return None

    def withdraw(self) -> None:
        """Stop waiting, and leave the queue."""
        self._wait.close()


class Scheduler:
    """Starts a batch's tasks as leases are granted, retries those that fail, and records each result.

    Only the next task waits in the queue, so other users get their turn during a long batch.
    """

    def __init__(
        self,
        service: Service,
        options: BatchOptions,
        results: ResultsFolder,
        progress: Progress,
        display: Display,
    ) -> None:
        self._service, self._options, self._results = service, options, results
        self._progress, self._display = progress, display
        self._new_attempts: Iterator[_Attempt] = iter(())
        self._repeated_attempts: deque[_Attempt] = deque()
        """Retries, and an attempt whose wait is being restarted. They go before any new task."""
        self._pending: PendingLease | None = None
        self._running: dict[int, _Running] = {}
        """The running jobs, by the descriptor that becomes readable when each one ends."""
        self._may_start_jobs, self._warned = True, False
        self.signal: int | None = None
        """The signal that interrupted the batch, if one did."""
        self.error: Error | None = None
        """The first error that kept the batch from going on, if there was one."""

    def run(self, tasks: Iterator[Task], earlier_attempts: Mapping[Identity, int]) -> None:
        """Run the tasks, and return when no job is running and no more will start.

        SIGINT, SIGTERM and SIGHUP stay blocked afterwards, so that a late one cannot cut the summary short.
        """
        self._new_attempts = (
            _Attempt(task, earlier_attempts.get(task.identity, 0) + 1, self._options.retries)
            for task in tasks
        )
        # A signal that this process ignores, such as SIGHUP under nohup, stays ignored.
        signals = SignalReader(n for n in _ENDING_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN)
        try:
            while self._request_next_lease() or self._running:
                woken = self._sleep(signals.fd)
                for fd in self._running.keys() & woken:
                    self._collect(fd)
                if signals.fd in woken:
                    for caught in signals.drain():
                        self._interrupt(caught.number)
                self._start_if_granted()
                self._sync()
        finally:
            self._stop_starting_jobs()
            os.close(signals.fd)

    def _sleep(self, signals_fd: int) -> list[int]:
        self._display.refresh()
        fds, limits = [signals_fd, *self._running], [self._display.refresh_s]
        if self._pending:
            fds += self._pending.fds
            limits.append(self._pending.seconds)
        return poll_readable(fds, min((seconds for seconds in limits if seconds is not None), default=None))

    def _request_next_lease(self) -> bool:
        """Ask for the next attempt's lease if another job may start. Return True if an attempt is waiting."""
        options, idle = self._options, not self._running
        # --wait does not limit the time spent behind the batch's own jobs. So a wait has no timeout while
        # any of them runs, and is restarted with one when the last has ended.
        timeout_s = options.wait_s if idle else None
        if self._pending and timeout_s is not None and not self._pending.has_timeout:
            self._repeated_attempts.appendleft(self._pending.attempt)
            self._withdraw()
        if not self._pending and self._may_start_jobs and len(self._running) < options.most_running:
            attempt = (
                self._repeated_attempts.popleft()
                if self._repeated_attempts
                else next(self._new_attempts, None)
            )
            if attempt:
                on_wait = self._announce_wait if idle else None
                wait = self._service.wait_for_lease(options.request, timeout_s, on_wait, attempt.task.command)
                self._pending = PendingLease(attempt, wait, has_timeout=timeout_s is not None)
        return self._pending is not None

    def _announce_wait(self, reason: str) -> None:
        self._display.note(f"waiting: {reason}")

    def _start_if_granted(self) -> None:
        if not self._pending:
            return
        attempt = self._pending.attempt
        try:
            try:
                if lease := self._pending.advance():
                    self._withdraw()
                    self._start(attempt, lease)
            except Stopped as error:
                self._withdraw()
                self._record_outcome(attempt, self._report_not_started(attempt, error))
        except Error as error:
            self._give_up(error)

    def _start(self, attempt: _Attempt, lease: Lease) -> None:
        task = attempt.task
        try:
            with self._results.log(task, attempt.number) as log:
                job = lease.spawn(
                    task.command,
                    env=self._service.hardware.environ,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    grace=self._options.grace_s,
                )
        except BaseException:
            lease.release()
            raise
        if not self._warned:  # Every job makes the same request, so its warnings are shown only once.
            self._warned = True
            for warning in lease.warnings:
                self._display.note(warning)
        self._progress.running[task.number] = RunningTask(task, _describe_lease(lease), time.monotonic())
        self._display.started(self._progress.running[task.number])
        self._running[job.fileno()] = _Running(attempt, lease, job)

    def _report_not_started(self, attempt: _Attempt, error: Error) -> Report:
        """Write to the log why a job did not start, and return a report for it."""
        with self._results.log(attempt.task, attempt.number) as log, suppress(OSError):
            log.write(f"hwlease: {printable(str(error))}\n".encode())
        name = self._options.request.name
        return Report(command=attempt.task.command, exit_code=error.exit_code, name=name)

    def _collect(self, fd: int) -> None:
        """If the job has ended, release its lease and record its result."""
        attempt, lease, job = self._running[fd]
        try:
            if (report := job.poll()) is None:
                return
        except CommandError as error:
            report = self._report_not_started(attempt, error)
        except Error as error:
            self._display.note(str(error))
            # The job's supervisors are gone, so it may still be running, and a retry would run beside it.
            attempt = attempt._replace(retries_left=0)
            report = Report(command=attempt.task.command, ended="keeper_died", id=lease.id, name=lease.name)
        del self._running[fd], self._progress.running[attempt.task.number]
        lease.release()
        self._record_outcome(attempt, report)

    def _record_outcome(self, attempt: _Attempt, report: Report) -> None:
        task, number, retries_left = attempt
        try:
            self._results.append(task, number, report)
        except Error as error:
            self._give_up(error)
        will_retry = failed = False
        if is_success(report.ended, report.exit_code):
            self._progress.add_success(report)
        elif self.signal and report.ended == "stopped":
            self._progress.interrupted += 1
        elif retries_left and self._may_start_jobs and report.ended not in ("stopped", "not_started"):
            will_retry = True
            self._repeated_attempts.append(_Attempt(task, number + 1, retries_left - 1))
        else:
            failed = True
            self._progress.add_failure(Failure(task, report, self._results.log_path(task)))
        self._display.ended(task, report, will_retry)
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

    def _interrupt(self, number: int) -> None:
        # The first signal stops the jobs, and only a later Ctrl-C kills them. A single hang-up, or a single
        # expiry of `timeout`, often delivers its signal twice.
        if self.signal and number != signal.SIGINT:
            return
        kill = self.signal is not None
        self.signal = self.signal or number
        self._stop_starting_jobs()
        for running in self._running.values():
            with suppress(Error):  # `_collect` meets the same error, and reports it.
                running.job.stop(0 if kill else None, wait=False)
        if self._running:
            jobs = plural(len(self._running), "job")
            self._display.note(f"killing {jobs}" if kill else f"stopping {jobs}; another Ctrl-C kills")
        # `stop` closes the descriptor of a job that has already ended, so the loop must not poll it again.
        for fd in list(self._running):
            self._collect(fd)

    def _stop_starting_jobs(self) -> None:
        self._may_start_jobs = False
        self._withdraw()

    def _withdraw(self) -> None:
        if self._pending:
            self._pending.withdraw()
            self._pending = None


def _describe_lease(lease: Lease) -> str:
    """Name a lease's devices, as in `cuda 0,1`, or its CPUs if it has no devices."""
    if devices := lease.devices:
        return f"{devices[0].backend} {','.join(str(device.index) for device in devices)}"
    return format_cpus(lease.cpus) if lease.cpus else ""
