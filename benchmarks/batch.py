"""The overhead of `hwlease batch`, measured with jobs that do nothing.

It is compared with GNU parallel and with a batch ten times as large. The largest allowed batch is timed
until its first job has run.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import BIN, Row, compare, own_state, report

JOBS, MANY, MOST = 1_000, 10_000, 1_000_000
ROUNDS = 3
MOST_GROWTH = 1.15
"""The target for time per job and for peak memory in the larger batch, as a ratio to the smaller one."""


def write_jobs(folder: Path, count: int, line: str) -> Path:
    path = folder / f"{count}.txt"
    with path.open("w") as file:
        file.writelines(line.format(number) + "\n" for number in range(count))
    return path


def batch_command(folder: Path, *arguments: object) -> list[str]:
    return [str(BIN / "hwlease"), "batch", "--logs", tempfile.mkdtemp(dir=folder), *map(str, arguments)]


def time_and_memory(command: list[str]) -> tuple[float, float]:
    """Run a command, and return its seconds and the peak MiB of its own process."""
    began, peak_mib = time.perf_counter(), 0.0
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        # The peak is read from /proc, because the one from wait4() is at least the size of this process.
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak_mib = int(line.split()[1]) / 1024
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - began, peak_mib


def compare_with_parallel(folder: Path) -> Row:
    work, beside = f"{JOBS:,} `true` jobs on 8 simulated devices", "GNU parallel -j8 --joblog"
    # moreutils has a program of the same name.
    if not shutil.which("parallel") or "GNU" not in subprocess.getoutput("parallel --version"):
        return Row(work, beside, None, 2, detail="GNU parallel is not installed")
    jobs = write_jobs(folder, JOBS, "true")
    theirs = ["parallel", "-j8", "--joblog", str(folder / "joblog"), "-a", str(jobs)]
    return compare(
        work,
        lambda: time_and_memory(batch_command(folder, jobs))[0],
        beside,
        lambda: time_and_memory(theirs)[0],
        target=2,
        rounds=ROUNDS,
    )


def growth(folder: Path) -> Iterator[Row]:
    (few_s, few_mib), (many_s, many_mib) = (
        time_and_memory(batch_command(folder, write_jobs(folder, count, "true {}"))) for count in (JOBS, MANY)
    )
    few_ms, many_ms, beside = few_s / JOBS * 1000, many_s / MANY * 1000, f"of {JOBS:,}"
    detail = f"{many_ms:.3g} ms against {few_ms:.3g} ms"
    yield Row(f"time a job in a batch of {MANY:,}", beside, many_ms / few_ms, MOST_GROWTH, detail=detail)
    detail = f"{many_mib:.3g} MiB against {few_mib:.3g} MiB"
    yield Row(f"peak memory of a batch of {MANY:,}", beside, many_mib / few_mib, MOST_GROWTH, detail=detail)


def first_job(folder: Path, input_kind: str, *arguments: object) -> Row:
    """Time a batch whose first job fails, which ends it because of --fail-fast."""
    began = time.perf_counter()
    done = subprocess.run(batch_command(folder, "--fail-fast", "-j1", *arguments), capture_output=True)
    assert done.returncode == 1, done.stderr
    return Row(f"start the first of {MOST:,} jobs", input_kind, time.perf_counter() - began, None, "s")


def measure() -> Iterator[Row]:
    # The folder is on a disk, where /tmp may not be, so that making each result durable has its real cost.
    with own_state(HWLEASE_SIMULATE="8"), tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        # Make parallel use the same shell as hwlease, and ignore the user's options.
        os.environ.update(PARALLEL_SHELL=shutil.which("bash") or "/bin/sh", PARALLEL_HOME=name, PARALLEL="")
        yield compare_with_parallel(folder)
        yield from growth(folder)
        yield first_job(folder, "a file", write_jobs(folder, MOST, "false --lr 0.001 --seed {}"))
        thousand = ",".join(map(str, range(1000)))
        axes = (f"--grid={axis}={thousand}" for axis in "ab")
        yield first_job(folder, "a grid", *axes, "--", "false", "{a}", "{b}")


if __name__ == "__main__":
    report(measure())
