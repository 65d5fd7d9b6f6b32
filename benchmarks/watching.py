"""The CPU time that the watch plugin spends on a job, with a stand-in for NVML that has eight GPUs."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil
from harness import BIN, Row, own_state, report
from launch import build_stand_in
from resting import cpu_seconds

SETTLE_S = 25
"""A job is read more often until it is about this old."""
WATCH_S = 47
TARGET_PERCENT = 0.3
CASES = {
    "watching a job on 8 GPUs, NVML": "",
    "the same with --idle-timeout 1h, --enforce and --trace": "--idle-timeout 1h --enforce --trace t.csv",
}
JOB = 'printf "all utilization 90\\nall compute $$:30000\\n" > "$NVML_STANDIN"; exec cat'


def start_job(stack: ExitStack, flags: str) -> psutil.Process:
    """Start a job with a store of its own, so that it shares no readings. Return its launcher."""
    env = stack.enter_context(own_state(HWLEASE_PLUGINS="cuda,watch"))
    folder = Path(env["HWLEASE_DIR"]).parent
    build_stand_in(folder)
    env |= {"LD_LIBRARY_PATH": str(folder), "NVML_STANDIN": str(folder / "nvml.txt")}
    run = [str(BIN / "hwlease"), "run", "-q", "-n", "8", *flags.split(), "--", "sh", "-c", JOB]
    launcher = stack.enter_context(subprocess.Popen(run, env=env, stdin=subprocess.PIPE, cwd=folder))
    return psutil.Process(launcher.pid)


def watching_processes(launcher: psutil.Process) -> list[psutil.Process]:
    """Return the watcher and its probes. It is the launcher's only probe that has probes of its own."""
    [watcher] = (
        each for each in launcher.children() if "hwlease-probe" in each.cmdline() and each.children()
    )
    return [watcher, *watcher.children(recursive=True)]


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        launchers = [start_job(stack, flags) for flags in CASES.values()]
        time.sleep(SETTLE_S)
        groups = list(map(watching_processes, launchers))
        before = list(map(cpu_seconds, groups))
        time.sleep(WATCH_S)
        for work, processes, at_first_s in zip(CASES, groups, before, strict=True):
            percent = 100 * (cpu_seconds(processes) - at_first_s) / WATCH_S
            detail = f"over {WATCH_S} s, after {at_first_s * 1000:.0f} ms in the job's first {SETTLE_S} s"
            yield Row(work, "one core", percent, TARGET_PERCENT, "%", detail)


if __name__ == "__main__":
    report(measure())
