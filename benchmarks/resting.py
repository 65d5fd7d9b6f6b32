"""The CPU time and memory that a waiter and a job's supervisors use while they are idle."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
from harness import BIN, Row, own_state, report

SETTLE_S = 4
WATCH_S = 20


def cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    """Return the processes' total CPU time, from their CPU clocks, since /proc's ticks are too coarse."""
    # `~pid << 3 | 2` is the id that Linux gives a process's CPU clock, as clock_getcpuclockid(3) does.
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


def measure() -> Iterator[Row]:
    with own_state(HWLEASE_SIMULATE="8") as env:
        run = [str(BIN / "hwlease"), "run", "-q", "-n", "8", "--", "cat"]
        started = []
        for _ in range(2):
            started.append(
                subprocess.Popen(run, env=env, stdin=subprocess.PIPE, cwd=Path(env["HWLEASE_DIR"]).parent)
            )
            time.sleep(SETTLE_S)
        launcher, waiter = (psutil.Process(process.pid) for process in started)
        supervisors = [launcher, *launcher.children()]
        watched = {"a waiter at rest": [waiter], "launcher plus keeper at rest": supervisors}
        before = {work: cpu_seconds(processes) for work, processes in watched.items()}
        time.sleep(WATCH_S)
        for work, processes in watched.items():
            percent = (cpu_seconds(processes) - before[work]) / WATCH_S * 100
            yield Row(work, "", percent, 0.1, "% of a core", f"over {WATCH_S} s")
        # End the waiter first. It shares pages with the supervisors, which would lower their figure.
        started[1].kill()
        started[1].wait()
        mib = sum(process.memory_full_info().pss for process in supervisors) / 2**20
        yield Row("proportional memory of launcher plus keeper", "", mib, 40, "MiB")
        started[0].communicate()


if __name__ == "__main__":
    report(measure())
