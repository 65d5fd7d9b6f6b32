"""A batch's progress, which the scheduler updates and the display shows."""

from __future__ import annotations

import time
from typing import NamedTuple

from hwlease.engine.pool import BatchCounts, Report
from hwlease.features.batch.tasks import Task

MOST_FAILURES_KEPT = 100


class RunningTask(NamedTuple):
    """A task whose job is running now."""

    task: Task
    devices: str
    """What the job's lease holds, as text for the user, such as `cuda 0,1`."""
    since: float
    """When the job started, by `time.monotonic()`."""


class Failure(NamedTuple):
    """A task whose last attempt failed, with that attempt's report and the path of its log."""

    task: Task
    report: Report
    log: str


class Progress:
    """The counts of a batch's tasks by outcome, the running tasks, and the first failures."""

    def __init__(self, total: int, done_before: int) -> None:
        self.total, self.done_before = total, done_before
        self.succeeded = self.failed = self.interrupted = 0
        self.running: dict[int, RunningTask] = {}
        """The running tasks by number, oldest first."""
        self.failures: list[Failure] = []
        self.with_leftovers = 0
        self.leftovers: list[tuple[Task, tuple[str, ...]]] = []
        """The first tasks whose jobs left processes running, each with the names of those processes."""
        self.began = time.monotonic()
        self._success_s = 0.0

    @property
    def finished(self) -> int:
        return self.done_before + self.succeeded + self.failed

    @property
    def not_run(self) -> int:
        return self.total - self.finished - self.interrupted - len(self.running)

    def counts(self, may_start_jobs: bool = True) -> BatchCounts:
        """Return the counts that `hwlease status` shows."""
        succeeded, to_run = self.done_before + self.succeeded, self.not_run if may_start_jobs else 0
        return BatchCounts(self.total, succeeded, self.failed, len(self.running), to_run)

    def add_success(self, report: Report) -> None:
        self.succeeded += 1
        self._success_s += report.wall_s

    def add_failure(self, failure: Failure) -> None:
        self.failed += 1
        if self.failed <= MOST_FAILURES_KEPT:
            self.failures.append(failure)

    def add_leftovers(self, task: Task, names: tuple[str, ...]) -> None:
        self.with_leftovers += 1
        if self.with_leftovers <= MOST_FAILURES_KEPT:
            self.leftovers.append((task, names))

    def seconds_left(self) -> float | None:
        """Estimate the time until the batch ends, or return None if there is nothing to go by.

        This assumes that each job takes the mean time of the successful jobs, and that the number of jobs
        that run at once stays the same.
        """
        if not self.succeeded or not self.running:
            return None
        mean_s, now = self._success_s / self.succeeded, time.monotonic()
        remaining_s = [max(mean_s - (now - job.since), 0) for job in self.running.values()]
        work_left_s = sum(remaining_s) + mean_s * self.not_run
        return max(max(remaining_s), work_left_s / len(self.running))
