"""The overhead of `hwlease.Executor`, measured with tasks that do nothing.

It is compared with `ProcessPoolExecutor` under the spawn context. Each trial makes an executor, runs its
tasks and shuts it down.
"""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

from harness import Row, Trial, compare, own_state, report, timed

import hwlease

WORKERS = 2
NEW_PROCESS_TASKS, REUSED_PROCESS_TASKS = 40, 5_000
ROUNDS = 5


def nothing(number: int) -> int:
    return number


def trial(make_executor: Callable[[], Executor], count: int) -> Trial:
    def run() -> None:
        with make_executor() as executor:
            assert list(executor.map(nothing, range(count))) == list(range(count))

    return timed(run)


def compare_executors(count: int, tasks_per_child: int | None, target: float) -> Row:
    processes = "a new process for each" if tasks_per_child else "in reused processes"
    work, beside = f"{count:,} empty tasks, {processes}", "ProcessPoolExecutor with spawn"
    if tasks_per_child and sys.version_info < (3, 11):
        return Row(work, beside, None, target, detail="max_tasks_per_child needs Python 3.11")
    options: dict[str, Any] = {"max_tasks_per_child": tasks_per_child} if tasks_per_child else {}
    spawn = multiprocessing.get_context("spawn")
    ours = trial(lambda: hwlease.Executor(devices=1, max_tasks_per_child=tasks_per_child), count)
    theirs = trial(lambda: ProcessPoolExecutor(WORKERS, spawn, **options), count)
    return compare(work, ours, beside, theirs, target=target, rounds=ROUNDS)


def measure() -> Iterator[Row]:
    with own_state(HWLEASE_SIMULATE=str(WORKERS)):
        yield compare_executors(NEW_PROCESS_TASKS, 1, target=1.5)
        yield compare_executors(REUSED_PROCESS_TASKS, None, target=3)


if __name__ == "__main__":
    report(measure())
