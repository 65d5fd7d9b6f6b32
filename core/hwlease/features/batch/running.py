"""A batch's running jobs: starting each under its lease, and collecting its report when it ends."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hwlease.engine.pool import Job, Lease, Report, progress_of
from hwlease.errors import CommandError, Error, Shortage
from hwlease.features.batch.display import Display, describe_lease
from hwlease.features.batch.progress import Progress, RunningTask
from hwlease.features.batch.results import ResultsFolder
from hwlease.features.batch.shell import checking_stages
from hwlease.features.batch.tasks import Attempt, Task


class _Started(NamedTuple):
    """An attempt that has its lease and whose job has been started."""

    attempt: Attempt
    lease: Lease
    job: Job


class RunningJobs:
    """The jobs that a batch has started and whose results it has not yet recorded.

    `record` is called once for each job that has run, with the job's final report.
    """

    def __init__(
        self,
        results: ResultsFolder,
        progress: Progress,
        display: Display,
        record: Callable[[Attempt, Report], None],
    ) -> None:
        self._results, self._progress, self._display, self._record = results, progress, display, record
        self._running: dict[int, _Started] = {}
        """The running jobs, by the descriptor that becomes readable when each job ends."""
        self._late: dict[int, _Started] = {}
        """The jobs that have ended and released their leases, but whose final report awaits a watcher."""
        self._announced: set[Attempt] = set()
        """The attempts that were shown as started. An attempt that a shortage restarts is not shown again."""

    @property
    def fds(self) -> list[int]:
        """One descriptor for each job whose result is still to be recorded. `collect` takes these."""
        return [*self._running, *self._late]

    @property
    def leases(self) -> list[Lease]:
        return [started.lease for started in self._running.values()]

    @property
    def jobs(self) -> list[tuple[Task, Job]]:
        return [(started.attempt.task, started.job) for started in self._running.values()]

    def awaits_report_of(self, task: Task) -> bool:
        return any(late.attempt.task == task for late in self._late.values())

    def start(
        self, attempt: Attempt, lease: Lease, environ: Mapping[str, str], grace_s: float | None
    ) -> None:
        """Start an attempt's job. If that fails, release the lease and raise the error."""
        task = attempt.task
        try:
            command, variables = checking_stages(task.command, self._results.failure_file(task))
            env = {**environ, "HWLEASE_JOB": str(task.number), **variables}
            with self._results.log(task, attempt.number) as log:
                job = lease.spawn(
                    command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, grace=grace_s
                )
        except BaseException:
            lease.release()
            raise
        self._running[job.fileno()] = _Started(attempt, lease, job)
        self._progress.running[task.number] = RunningTask(task, describe_lease(lease), time.monotonic())
        if attempt not in self._announced:
            self._announced.add(attempt)
            self._display.started(self._progress.running[task.number])

    def collect(self, fds: Sequence[int]) -> Iterator[tuple[Attempt, Report | Shortage]]:
        """Yield the outcome of each job among `fds` that has ended, after releasing its lease.

        The outcome is a `Shortage` if the job could not start for lack of processes or descriptors.
        """
        for fd in fds:
            if fd in self._late:
                self._collect_late(fd)
            elif fd in self._running and (ended := self._collect_running(fd)):
                yield ended

    def _collect_running(self, fd: int) -> tuple[Attempt, Report | Shortage] | None:
        attempt, lease, job = started = self._running[fd]
        outcome: Report | Shortage | None
        try:
            if not (outcome := job.poll()):
                if not (outcome := progress_of(job).early_report):
                    return None
                self._late[fd] = started
        except Shortage as error:
            outcome = error
        except CommandError as error:
            outcome = self._results.log_not_started(attempt, error)
        except Error as error:
            self._display.note(str(error))
            # The job's supervisors are gone, so it may still be running, and a retry would run beside it.
            attempt = attempt._replace(retries_left=0)
            outcome = Report(command=attempt.task.command, ended="keeper_died", id=lease.id, name=lease.name)
        del self._running[fd], self._progress.running[attempt.task.number]
        lease.release()
        if isinstance(outcome, Report):
            self._announced.discard(started.attempt)
            if fd not in self._late:
                self._record(attempt, outcome)
        return attempt, outcome

    def _collect_late(self, fd: int) -> None:
        attempt, _, job = self._late[fd]
        try:
            report = job.poll()
        except Error:  # Both supervisors were killed before the final report, so use their early report.
            report = progress_of(job).early_report
        if report:
            del self._late[fd]
            self._record(attempt, report)
