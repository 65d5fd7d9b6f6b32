"""The memory and CPU time of 200 detached jobs that wait, and how long it takes to submit one."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence

import psutil
from harness import BIN, Row, command, compare, own_state, report
from resting import SETTLE_S, WATCH_S, cpu_seconds

import hwlease

JOBS = 200
HWLEASE = str(BIN / "hwlease")


def submit(env: Mapping[str, str], *arguments: str) -> None:
    subprocess.run([HWLEASE, "run", "--detach", "-q", *arguments], env=env, check=True, capture_output=True)


def measure_waiting(work: str, flags: Sequence[str]) -> Iterator[Row]:
    with own_state(HWLEASE_SIMULATE="8") as env:
        try:
            submit(env, "-n", "8", "--name", "first", "--", "sleep", "1h")
            for _ in range(JOBS):
                submit(env, *flags, "--", "true")
            time.sleep(SETTLE_S)
            waiters = [psutil.Process(each.pid) for each in hwlease.Pool().status().waiting]
            assert len(waiters) == JOBS
            before = cpu_seconds(waiters)
            time.sleep(WATCH_S)
            percent = (cpu_seconds(waiters) - before) / WATCH_S * 100
            mib = sum(process.memory_full_info().pss for process in waiters) / JOBS / 2**20
        finally:
            subprocess.run([HWLEASE, "stop", "--all"], env=env, capture_output=True)
    yield Row(f"{JOBS} {work}, at rest", "", percent, 2, "% of a core", f"over {WATCH_S} s")
    yield Row(f"proportional memory of each of {JOBS} {work}", "", mib, 12, "MiB")


def measure() -> Iterator[Row]:
    yield from measure_waiting("detached jobs in the queue", ())
    yield from measure_waiting("detached jobs with --after", ("--after", "first"))
    with own_state(HWLEASE_SIMULATE="8") as env:
        detached, plain = (command([HWLEASE, "run", *flags, "--", "true"], env) for flags in (["-d"], []))
        yield compare("run --detach", detached, "run", plain, target=None, rounds=10, best=True)


if __name__ == "__main__":
    report(measure())
