"""A demonstration in which four Numba jobs compete for four simulated devices and this machine's CPUs.

Run it with `make demo`.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

HWLEASE = [sys.executable, "-m", "hwlease"]
EXAMPLES = Path(__file__).parent


class Job:
    """A `hwlease run` command in the background. Its output stays in a pipe until the demo prints it."""

    def __init__(self, name: str, devices: int, *arguments: str) -> None:
        cpus = max(1, min(4, len(os.sched_getaffinity(0)) // 3))
        request = ["run", "--name", name, "-n", str(devices), "--cpus", str(cpus), "--"]
        print(f"$ hwlease {shlex.join([*request, 'python', 'demo_job.py', *arguments])} &")
        self.name = name
        self.launcher = subprocess.Popen(
            [*HWLEASE, *request, sys.executable, "demo_job.py", *arguments],
            cwd=EXAMPLES,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.launcher.terminate()
        self.launcher.communicate()

    def print_output(self, until: str) -> None:
        """Print the job's output up to the first line that contains `until`. Exit if there is none."""
        for line in self.launcher.stdout or ():
            print(
                textwrap.fill(line, 80, initial_indent=f"{self.name:>7} | ", subsequent_indent=f"{'|':>9} ")
            )
            if until in line:
                return
        sys.exit(f"The demo cannot go on: {self.name} ended before it said {until!r}.")


def explain(text: str) -> None:
    print(f"\n{textwrap.fill(text, 80, initial_indent='# ', subsequent_indent='# ')}")


def run_hwlease(*arguments: str) -> None:
    print(f"$ hwlease {shlex.join(arguments)}")
    subprocess.run([*HWLEASE, *arguments], check=True)


def job_processes(job: Job) -> list[psutil.Process]:
    """Return the job's processes, without its two supervisors: the launcher and its child, the keeper."""
    children = psutil.Process(job.launcher.pid).children()
    return [process for child in children for process in child.children(recursive=True)]


def print_states(processes: dict[psutil.Process, str]) -> None:
    for process, command in processes.items():
        print(f"  pid {process.pid:<8} {'running' if process.is_running() else 'gone':<8} {command}")


def run_demo(jobs: ExitStack) -> None:
    explain("1. The devices are simulated. The CPUs, the jobs and the leases are real.")
    run_hwlease("ls")

    explain("2. A long job takes three of the four devices, and sees only those.")
    train = jobs.enter_context(Job("train", 3, "600", "--loader"))
    train.print_output(until="I see")

    explain(
        "3. The next job wants two, so it waits. The small ones behind it wait too, though one device is "
        "free: if they could pass, a large job might never start. Each says what it is waiting for."
    )
    waiting = []
    for name, devices in (("eval", 2), ("sweep-1", 1), ("sweep-2", 1)):
        waiting.append(jobs.enter_context(Job(name, devices, "0.5")))
        waiting[-1].print_output(until="waiting")
    print()
    run_hwlease("status")

    explain("4. The long job has two processes, one of them detached. Now its launcher dies without warning.")
    processes = {each: shlex.join([each.name(), *each.cmdline()[1:]]) for each in job_processes(train)}
    print_states(processes)
    print(f"$ kill -9 {train.launcher.pid}")
    train.launcher.kill()
    train.print_output(until="hwlease: job")

    explain("5. Its devices go to the next job only when all of its processes are gone.")
    waiting[0].print_output(until="hwlease: lease")
    print_states(processes)
    if any(process.is_running() for process in processes):
        sys.exit("Something of the killed job survived. That is a bug in hwlease: please report it.")
    print("Nothing of train survived, and there is no lock to clean up.")

    explain("6. The queue drains. Each job ends with its time, memory and, where there are sensors, energy.")
    for job in waiting:
        job.print_output(until="hwlease: job")
        job.launcher.wait()

    explain("7. Every job leaves a report, even the killed one.")
    run_hwlease("history")

    explain("Try it yourself:")
    print(
        f"  HWLEASE_SIMULATE=4 {os.path.relpath(Path(sys.executable).with_name('hwlease'))} run -n 2 -- env"
    )


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with tempfile.TemporaryDirectory(prefix="hwlease-demo-") as folder, ExitStack() as jobs:
        # Use a temporary lease store and history, so that the demo and real jobs do not affect each other.
        for name in [name for name in os.environ if name.startswith(("HWLEASE_", "SIM_VISIBLE"))]:
            del os.environ[name]
        os.environ.update(
            HWLEASE_SIMULATE="4x80G",
            HWLEASE_DIR=f"{folder}/store",
            HWLEASE_HISTORY=f"{folder}/history.jsonl",
            NUMBA_CACHE_DIR=f"{folder}/numba",
        )
        run_demo(jobs)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
