"""The loop that runs a batch. With one thread, it sleeps on signals, running jobs and the next lease."""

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
    request: Request
    most_running: int
    wait_s: float | None
    grace_s: float | None
    retries: int
    fail_fast: bool


class _Attempt(NamedTuple):
    task: Task
    number: int
    retries_left: int


class _Running(NamedTuple):
    attempt: _Attempt
    lease: Lease
    job: Job


class PendingLease:
    """One attempt's wait for its lease, advanced a step at a time."""

    def __init__(self, attempt: _Attempt, steps: Wait[Lease], timed: bool) -> None:
        self.attempt, self.timed, self._steps = attempt, timed, steps
        self.fds: Sequence[int] = ()
        self._due: float | None = 0.0
        self._begun = False

    @property
    def seconds(self) -> float | None:
        return None if self._due is None else self._due - time.monotonic()

    def advance(self) -> Lease | None:
        """Does nothing until what it sleeps on has happened."""
        woken = poll_readable(self.fds, 0) if self.fds else []
        if not woken and (self._due is None or time.monotonic() < self._due):
            return None
        try:
            sleep: Sleep = self._steps.send(woken) if self._begun else next(self._steps)
        except StopIteration as granted:
            lease: Lease = granted.value
            return lease
        self._begun, self.fds = True, sleep.fds
        self._due = None if sleep.seconds is None else time.monotonic() + sleep.seconds
        return None

    def withdraw(self) -> None:
        self._steps.close()


class Scheduler:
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
        self._fresh: Iterator[_Attempt] = iter(())
        self._again: deque[_Attempt] = deque()
        self._pending: PendingLease | None = None
        self._running: dict[int, _Running] = {}
        """By the descriptor that announces each one's end."""
        self._admitting, self._warned = True, False
        self.signal: int | None = None
        """The one that interrupted the batch."""
        self.error: Error | None = None
        """What kept it from starting the rest of its jobs."""

    def run(self, tasks: Iterator[Task], earlier_attempts: Mapping[Identity, int]) -> None:
        """Returns when no job runs and none will. The ending signals stay blocked."""
        self._fresh = (
            _Attempt(task, earlier_attempts.get(task.identity, 0) + 1, self._options.retries)
            for task in tasks
        )
        # What is ignored, as SIGHUP is under nohup, stays ignored.
        signals = SignalReader(n for n in _ENDING_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN)
        try:
            while self._apply() or self._running:
                woken = self._sleep(signals.fd)
                for fd in self._running.keys() & woken:
                    self._collect(fd)
                for caught in signals.drain() if signals.fd in woken else ():
                    self._interrupt(caught.number)
                self._admit()
                self._sync()
        finally:
            self._close_admission()
            os.close(signals.fd)

    def _sleep(self, signals_fd: int) -> list[int]:
        self._display.refresh()
        fds, limits = [signals_fd, *self._running], [self._display.refresh_s]
        if self._pending:
            fds += self._pending.fds
            limits.append(self._pending.seconds)
        return poll_readable(fds, min((seconds for seconds in limits if seconds is not None), default=None))

    def _apply(self) -> bool:
        """See that the next job, and only that one, is asking for a lease. False if none may."""
        options, idle = self._options, not self._running
        # Waiting for the batch's own jobs is not what --wait limits, so its clock starts when none is left.
        timeout_s = options.wait_s if idle else None
        if self._pending and timeout_s is not None and not self._pending.timed:
            self._again.appendleft(self._pending.attempt)
            self._withdraw()
        if not self._pending and self._admitting and len(self._running) < options.most_running:
            attempt = self._again.popleft() if self._again else next(self._fresh, None)
            if attempt:
                on_wait = self._announce_wait if idle else None
                steps = self._service.wait_for_lease(
                    options.request, timeout_s, on_wait, attempt.task.command
                )
                self._pending = PendingLease(attempt, steps, timed=timeout_s is not None)
        return self._pending is not None

    def _announce_wait(self, reason: str) -> None:
        self._display.note(f"waiting: {reason}")

    def _admit(self) -> None:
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
                self._settle(attempt, self._not_started(attempt, error))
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
        for warning in () if self._warned else lease.warnings:
            self._display.note(warning)
        self._warned = True
        self._progress.running[task.number] = RunningTask(task, _holdings(lease), time.monotonic())
        self._display.started(self._progress.running[task.number])
        self._running[job.fileno()] = _Running(attempt, lease, job)

    def _not_started(self, attempt: _Attempt, error: Error) -> Report:
        with self._results.log(attempt.task, attempt.number) as log, suppress(OSError):
            log.write(f"hwlease: {printable(str(error))}\n".encode())
        name = self._options.request.name
        return Report(command=attempt.task.command, exit_code=error.exit_code, name=name)

    def _collect(self, fd: int) -> None:
        attempt, lease, job = self._running[fd]
        try:
            if (report := job.poll()) is None:
                return
        except CommandError as error:
            report = self._not_started(attempt, error)
        except Error as error:
            self._display.note(str(error))
            attempt = attempt._replace(retries_left=0)  # it may still be running
            report = Report(command=attempt.task.command, ended="keeper_died", id=lease.id, name=lease.name)
        del self._running[fd], self._progress.running[attempt.task.number]
        lease.release()
        self._settle(attempt, report)

    def _settle(self, attempt: _Attempt, report: Report) -> None:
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
        elif retries_left and self._admitting and report.ended not in ("stopped", "not_started"):
            will_retry = True
            self._again.append(_Attempt(task, number + 1, retries_left - 1))
        else:
            failed = True
            self._progress.add_failure(Failure(task, report, self._results.log_path(task)))
        self._display.ended(task, report, will_retry)
        if failed and self._options.fail_fast:
            self._wind_down("--fail-fast")

    def _sync(self) -> None:
        """Once a round, after the next job has started, so that devices do not wait for the disk."""
        try:
            self._results.sync()
        except Error as error:
            self._give_up(error)

    def _give_up(self, error: Error) -> None:
        self.error = self.error or error
        self._wind_down(str(error))

    def _wind_down(self, why: str) -> None:
        """The jobs that run may be hours into their work, so they are left to finish."""
        if self._admitting and self._running:
            running = plural(len(self._running), "running job")
            self._display.note(f"starting no more jobs, and waiting for {running} (Ctrl-C stops them): {why}")
        self._close_admission()

    def _interrupt(self, number: int) -> None:
        # Only Ctrl-C kills: a hang-up, or the SIGTERM of `timeout`, often comes twice by itself.
        if self.signal and number != signal.SIGINT:
            return
        kill, self.signal = self.signal is not None, self.signal or number
        self._close_admission()
        for running in self._running.values():
            with suppress(Error):  # `_collect` reports it
                running.job.stop(0 if kill else None, wait=False)
        if jobs := self._running and plural(len(self._running), "job"):
            self._display.note(f"killing {jobs}" if kill else f"stopping {jobs}; another Ctrl-C kills")
        for fd in list(self._running):  # `stop` closes the descriptor of one that has ended
            self._collect(fd)

    def _close_admission(self) -> None:
        self._admitting = False
        self._withdraw()

    def _withdraw(self) -> None:
        if self._pending:
            self._pending.withdraw()
            self._pending = None


def _holdings(lease: Lease) -> str:
    if devices := lease.devices:
        return f"{devices[0].backend} {','.join(str(device.index) for device in devices)}"
    return format_cpus(lease.cpus) if lease.cpus else ""
