"""A demonstration of a queue, a detached job, a `kill -9` and a sweep, with Numba jobs on simulated devices.

Run it with `make demo`.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

HWLEASE = [sys.executable, "-m", "hwlease"]
CPUS = ("--cpus", str(max(1, min(4, len(os.sched_getaffinity(0)) // 3))))
JOB = ("python", "demo_job.py")


def show_command(*arguments: str, suffix: str = "") -> list[str]:
    """Print a hwlease command as a user would type it, and return it for this environment's Python."""
    print(f"$ hwlease {shlex.join(arguments)}{suffix}")
    return [*HWLEASE, *(sys.executable if word == "python" else word for word in arguments)]


class Job:
    """A `hwlease run` command in the background. Its output stays in a pipe until the demo prints it."""

    def __init__(self, name: str, devices: int, *arguments: str) -> None:
        request = ["run", "--name", name, "-n", str(devices), *CPUS]
        self.name = name
        self.launcher = subprocess.Popen(
            show_command(*request, "--", *JOB, *arguments, suffix=" &"),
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
    subprocess.run(show_command(*arguments), stderr=subprocess.STDOUT, check=True)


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
        "3. The next job wants two devices, so it waits. A detached job, which would survive logging out, "
        "waits behind it although one device is free: if it could pass, a large job might never start."
    )
    evaluate = jobs.enter_context(Job("eval", 2, "0.5"))
    evaluate.print_output(until="waiting")
    # A detached job would outlive an interrupted demo. The demo's own store holds no other jobs.
    jobs.callback(subprocess.run, [*HWLEASE, "stop", "--all"], capture_output=True)
    run_hwlease("run", "--detach", "--name", "tune", "-n", "1", *CPUS, "--", *JOB, "0.5")
    run_hwlease("status")

    explain("4. The long job has two processes, in separate sessions. Now its `hwlease run` is killed.")
    processes = {each: shlex.join([each.name(), *each.cmdline()[1:]]) for each in job_processes(train)}
    print_states(processes)
    print(f"$ kill -9 {train.launcher.pid}")
    train.launcher.kill()
    train.print_output(until="hwlease: job")

    explain("5. Its devices go to the next job only when all of its processes are gone.")
    evaluate.print_output(until="hwlease: lease")
    print_states(processes)
    if any(process.is_running() for process in processes):
        sys.exit("Something of the killed job survived. That is a bug in hwlease: please report it.")
    print("Nothing of train survived, and there is no lock to clean up.")

    explain("6. The queue drains. A job ends with its time, memory and, where there are sensors, energy.")
    evaluate.print_output(until="hwlease: job")
    evaluate.launcher.wait()
    run_hwlease("logs", "-f", "tune")

    explain("7. A sweep runs a job for each value. These take half a device each, so all six fit at once.")
    run_hwlease("batch", "--memory", "50%", "--grid", "seed=1..6", "--", "echo", "seed", "{seed}")

    explain("8. Every job leaves a report, even the killed one.")
    run_hwlease("history")


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    program = os.path.relpath(Path(sys.executable).with_name("hwlease"))
    with tempfile.TemporaryDirectory(prefix="hwlease-demo-") as folder, ExitStack() as jobs:
        # With its own store, history and lab folder, the demo neither affects real jobs nor waits for them.
        for name in [name for name in os.environ if name.startswith(("HWLEASE_", "SIM_VISIBLE"))]:
            del os.environ[name]
        os.environ.update(
            HWLEASE_SIMULATE="4x80G",
            HWLEASE_DIR=f"{folder}/store",
            HWLEASE_LAB_DIR=f"{folder}/lab",
            XDG_STATE_HOME=folder,
            NUMBA_CACHE_DIR=f"{folder}/numba",
        )
        shutil.copy(Path(__file__).with_name("demo_job.py"), folder)
        os.chdir(folder)
        run_demo(jobs)
    explain("Try it yourself:")
    print(f"  HWLEASE_SIMULATE=4 {program} run -n 2 -- env")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
