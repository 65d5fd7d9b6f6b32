"""The loop that runs a batch. Its one thread waits for signals, for jobs to end and for the next lease."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import attrs

from hwlease._base.messages import plural
from hwlease._base.waits import poll_readable
from hwlease.engine.pool import OwnBatch, Report, Service, Stopped, StopRequest, is_success, read_stop_request
from hwlease.errors import Error, Shortage
from hwlease.features.batch.display import Display
from hwlease.features.batch.next_lease import NextLease
from hwlease.features.batch.options import BatchOptions
from hwlease.features.batch.progress import Failure, Progress
from hwlease.features.batch.results import ResultsFolder
from hwlease.features.batch.running import RunningJobs
from hwlease.features.batch.shortages import Shortages
from hwlease.features.batch.signals import BatchSignals
from hwlease.features.batch.steering import Steering
from hwlease.features.batch.tasks import Attempt, Identity, Task

_STOP_CHECK_S = 1.0


class Scheduler:
    """Decides which attempt runs next, which failed tasks are retried, and when the batch ends.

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
        """Retries, and attempts that were put back before their job ran. They go before any new task."""
        self.steering = Steering(options.request)
        self._next = NextLease(service, batch.id, self.steering, display.note)
        self._running = RunningJobs(results, progress, display, self._record)
        self._shortages = Shortages(options.wait_s, display.note)
        self._may_start_jobs = True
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
                while self._request_next_lease() or self._running.fds:
                    woken = self._sleep(signals.fd)
                    self._obey_stop_request()
                    self._collect(woken)
                    if signals.fd in woken:
                        self._obey_signals(signals)
                    if self._next.avoids_other_devices(self._running.leases):
                        self._restart_wait()
                    self._next.explain_avoidance()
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
        fds = [signals_fd, *self._running.fds]
        limits = [_STOP_CHECK_S, self._display.refresh_s, self._shortages.pause_s]
        if pending := self._next.pending:
            fds += pending.wait.fds
            limits.append(pending.wait.timeout_s)
        return poll_readable(fds, min(seconds for seconds in limits if seconds is not None))

    def _obey_signals(self, signals: BatchSignals) -> None:
        signals.handle(self._running.jobs)
        self.signal = signals.interrupted_by
        if self.signal:
            self._stop_starting_jobs()
            # Stopping a job that has already ended closes the job's descriptor. Collect the job now, so
            # that the loop does not poll a closed descriptor.
            self._collect(self._running.fds)

    def _obey_stop_request(self) -> bool:
        """Start no more jobs if `hwlease stop` has asked the batch to stop, and return whether it has.

        `hwlease stop` stops each running job itself, unless the user has given it `--waiting`.
        """
        if not self.stop_request and (request := read_stop_request(self._service.store, self._batch.id)):
            self.stop_request = request
            if self._running.jobs:
                self._display.note(f"starting no more jobs: `hwlease stop` was run {request.describe()}")
            self._stop_starting_jobs()
        return self.stop_request is not None

    def _request_next_lease(self) -> bool:
        """Ask for the next attempt's lease if another job may start. Return True if an attempt is waiting."""
        if self._may_start_jobs and (self._shortages.pause_s or 0) > 0:
            return True
        self._shortages.end_pause()
        # --wait does not limit the time spent behind the batch's own jobs. So a wait has no timeout while
        # any of those jobs runs, and is restarted with a timeout when the last job has ended.
        leases = self._running.leases
        timeout_s = None if leases else self._options.wait_s
        if self._next.pending and timeout_s is not None and not self._next.pending.has_timeout:
            self._restart_wait()
        if not self._next.pending and (attempt := self._next_attempt()):
            self._next.request(attempt, leases, timeout_s)
        return self._next.pending is not None

    def _next_attempt(self) -> Attempt | None:
        # A job whose final report is still awaited counts as running, so that under `-j 1` each result is
        # recorded before the next job starts.
        if not self._may_start_jobs or len(self._running.fds) >= self._options.most_running:
            return None
        if not self._repeated_attempts:
            return next(self._new_attempts, None)
        # A task's results must be recorded in the order of its attempts.
        if self._running.awaits_report_of(self._repeated_attempts[0].task):
            return None
        return self._repeated_attempts.popleft()

    def _restart_wait(self) -> None:
        if self._next.pending:
            self._repeated_attempts.appendleft(self._next.pending.attempt)
            self._next.withdraw()

    def _start_if_granted(self) -> None:
        if not self._next.pending:
            return
        attempt = self._next.pending.attempt
        try:
            if not (lease := self._next.advance()):
                return
            if self._obey_stop_request():
                lease.release()
            else:
                self._running.start(attempt, lease, self._service.hardware.environ, self._options.grace_s)
        except Stopped as error:
            self._skip_stopped(attempt, error)
        except Shortage as error:
            self._next.withdraw()
            self._delay(attempt, error)
        except Error as error:
            self._give_up(error)
        except OSError as error:  # The current folder may have been deleted, for example.
            self._give_up(Error(f"cannot start a job: {error}; put that right and add --resume"))

    def _skip_stopped(self, attempt: Attempt, error: Stopped) -> None:
        """Fail an attempt that `hwlease stop` took out of the queue, unless the whole batch was stopped."""
        self._next.withdraw()
        if not self._obey_stop_request():
            report = self._results.log_not_started(attempt, error)
            report = attrs.evolve(report, stopped_by=error.stopped_by, stop_reason=error.reason)
            self._record(attempt, report)
            self._judge(attempt, report)

    def _delay(self, attempt: Attempt, shortage: Shortage) -> None:
        """Put an attempt back, because no process or descriptor was left to start it."""
        self._repeated_attempts.appendleft(attempt)
        if timeout := self._shortages.add(shortage, beside_jobs=bool(self._running.jobs)):
            self._give_up(timeout)

    def _collect(self, fds: Sequence[int]) -> None:
        for attempt, outcome in self._running.collect(fds):
            if isinstance(outcome, Shortage):
                self._restart_wait()
                self._delay(attempt, outcome)
                continue
            self._shortages.clear()
            self._judge(attempt, outcome)
            if self._next.pending and self._next.pending.avoidance.tries_at_once:
                # The job that has just ended may have freed devices that the waiting attempt prefers.
                self._restart_wait()

    def _record(self, attempt: Attempt, report: Report) -> None:
        try:
            self._results.append(attempt.task, attempt.number, report)
        except Error as error:
            self._give_up(error)

    def _judge(self, attempt: Attempt, report: Report) -> None:
        """Count and show an attempt's outcome, and decide on a retry."""
        task, number, retries_left, _ = attempt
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
        """Start no more jobs. The running jobs may be hours into their work, so they are left to finish."""
        if self._may_start_jobs and self._running.jobs:
            running = plural(len(self._running.jobs), "running job")
            self._display.note(f"starting no more jobs, and waiting for {running} (Ctrl-C stops them): {why}")
        self._stop_starting_jobs()

    def _stop_starting_jobs(self) -> None:
        self._may_start_jobs = False
        self._next.withdraw()
