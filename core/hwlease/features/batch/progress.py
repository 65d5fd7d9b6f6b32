"""How far a batch has come."""

from __future__ import annotations

import time
from typing import NamedTuple

from hwlease.engine.pool import Report
from hwlease.features.batch.tasks import Task

MOST_FAILURES_KEPT = 100


class RunningTask(NamedTuple):
    task: Task
    devices: str
    since: float


class Failure(NamedTuple):
    task: Task
    report: Report
    log: str


class Progress:
    def __init__(self, total: int, done_before: int) -> None:
        self.total, self.done_before = total, done_before
        self.succeeded = self.failed = self.interrupted = 0
        self.running: dict[int, RunningTask] = {}
        """By job number, oldest first."""
        self.failures: list[Failure] = []
        self.began = time.monotonic()
        self._success_s = 0.0

    @property
    def finished(self) -> int:
        return self.done_before + self.succeeded + self.failed

    @property
    def not_run(self) -> int:
        return self.total - self.finished - self.interrupted - len(self.running)

    def add_success(self, report: Report) -> None:
        self.succeeded += 1
        self._success_s += report.wall_s

    def add_failure(self, failure: Failure) -> None:
        self.failed += 1
        if self.failed <= MOST_FAILURES_KEPT:
            self.failures.append(failure)

    def seconds_left(self) -> float | None:
        """If the rest take as long as those that succeeded, and as many run at once as do now."""
        if not self.succeeded or not self.running:
            return None
        usual_s, now = self._success_s / self.succeeded, time.monotonic()
        rests = [max(usual_s - (now - job.since), 0) for job in self.running.values()]
        return max(*rests, (sum(rests) + usual_s * self.not_run) / len(rests))
