"""Numba and BLAS jobs that compete for the host: unmanaged, under taskset alone, and under hwlease.

Each way is timed from the start of the first job to the end of the last, launchers and imports included.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness import BIN, Row, own_state, report

import hwlease
from hwlease._base.units import format_cpu_list

MOST_JOBS = 4
ROUNDS = 5
TARGET = 1.0

JOB = """
import os, subprocess, sys
import numpy

work, pinner, cpus = sys.argv[1:]
if work == "Numba":
    import numba

    @numba.njit(parallel=True, cache=True)
    def step(values):
        for i in numba.prange(len(values)):
            values[i] = numpy.sin(values[i]) + 1

if pinner == "taskset":
    subprocess.run(["taskset", "-a", "-cp", cpus, str(os.getpid())], check=True, capture_output=True)
elif pinner == "confine":
    import hwlease

    hwlease.confine(cpus)

if work == "Numba":
    values = numpy.ones(100_000)
    for _ in range(600):
        step(values)
else:
    matrix = numpy.ones((500, 500))
    for _ in range(200):
        matrix @ matrix
"""

Commands = Sequence[Sequence[str]]


def time_together(commands: Commands, environ: Mapping[str, str]) -> float:
    """Start all the commands at once, and return the seconds until the last has ended."""
    began = time.perf_counter()
    jobs = [subprocess.Popen(command, env=environ) for command in commands]
    if {job.wait() for job in jobs} != {0}:
        raise RuntimeError(f"a job failed: {commands}")
    return time.perf_counter() - began


def ways_to_run(job: Sequence[str], blocks: Sequence[Sequence[int]]) -> dict[str, Commands]:
    plain, lists = [*job, "", ""], [format_cpu_list(block) for block in blocks]
    launcher = [str(BIN / "hwlease"), "run", "-q", "--cpus"]
    return {
        "unmanaged": [plain for _ in blocks],
        "taskset": [["taskset", "-c", cpus, *plain] for cpus in lists],
        "hwlease run": [[*launcher, str(len(block)), "--", *plain] for block in blocks],
        "taskset -a -p": [[*job, "taskset", cpus] for cpus in lists],
        "confine()": [[*job, "confine", cpus] for cpus in lists],
    }


def measure() -> Iterator[Row]:
    jobs = min(MOST_JOBS, len(os.sched_getaffinity(0)))
    if jobs < 2 or not shutil.which("taskset") or not importlib.util.find_spec("numba"):
        yield Row("competing jobs", "taskset", None, TARGET, detail="needs two CPUs, taskset and Numba")
        return
    with own_state() as inherited, tempfile.TemporaryDirectory() as folder:
        environ = {name: value for name, value in inherited.items() if not name.endswith("_THREADS")}
        script = Path(folder, "job.py")
        script.write_text(JOB)
        for work in ("Numba", "BLAS"):
            ways = ways_to_run([sys.executable, str(script), work], hwlease.partition(ranks=jobs))
            time_together(ways["hwlease run"][:1], environ)  # This compiles the kernel and warms the caches.
            rounds = [{way: time_together(ways[way], environ) for way in ways} for _ in range(ROUNDS)]
            seconds = {way: statistics.median(times[way] for times in rounds) for way in ways}
            # The first pair pins a job from its start. The second pins it after its libraries are loaded.
            for ours, theirs in (("hwlease run", "taskset"), ("confine()", "taskset -a -p")):
                better = min(("unmanaged", theirs), key=seconds.__getitem__)
                medians = ", ".join(f"{way} {seconds[way]:.3g} s" for way in ("unmanaged", theirs, ours))
                yield Row(
                    f"{jobs} {work} jobs, {ours}",
                    f"the better of unmanaged and {theirs}",
                    seconds[ours] / seconds[better],
                    TARGET,
                    detail=f"{medians}; medians of {ROUNDS} rounds",
                )


if __name__ == "__main__":
    report(measure())
