"""A real training loop saves its checkpoint however its job is stopped, and resumes from it."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from support import HWLEASE, PATIENCE_S
from system.engines.namespace import Namespace

pytestmark = [pytest.mark.engines, pytest.mark.timeout(300)]

TRAINER = Path(__file__).with_name("trainer.py")
STARTERS = {
    "plain": [sys.executable],
    "torchrun": ["torchrun", "--standalone", "--nproc-per-node", "2"],
}


@pytest.fixture
def start(sim):
    """`start(flags, command)` runs a job on a network that has only loopback, as a process group's leader."""
    with Namespace() as namespace:

        def start_job(flags, command):
            run = [HWLEASE, "run", "-n", "2", "--name", "train", "--report", "report.json", *flags, "--"]
            with open(sim.folder / "stderr", "a") as stderr:
                return sim.start(
                    [*namespace.enter, "setsid", *run, *command],
                    env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
                    stderr=stderr,
                )

        yield start_job


def seconds_until_training(start, command):
    began, job = time.monotonic(), start([], command)
    assert job.stdout.readline().startswith("training")
    seconds = time.monotonic() - began
    launcher_of(job).terminate()
    job.wait(PATIENCE_S)
    return seconds


def launcher_of(job):
    [launcher] = psutil.Process(job.pid).children()  # nsenter forks in order to enter the PID namespace.
    return launcher


@pytest.mark.parametrize("ending", ["stop", "time limit", "group SIGINT"])
@pytest.mark.parametrize("starter", STARTERS)
def test_a_trainer_saves_and_resumes(sim, start, starter, ending):
    command, flags = [*STARTERS[starter], TRAINER], []
    if ending == "time limit":
        # The limit must not come while torch is still being imported, however slow this machine is.
        flags = ["--time-limit", f"{2 * seconds_until_training(start, command) + 2:.1f}"]
        (sim.folder / "checkpoint.pt").unlink()
    job = start(flags, command)
    assert job.stdout.readline().startswith("training"), (sim.folder / "stderr").read_text()
    if ending == "stop":
        assert sim.hwlease("stop", "train").returncode == 0
    elif ending == "group SIGINT":
        os.killpg(launcher_of(job).pid, signal.SIGINT)
    saved = job.communicate()[0]
    assert saved.startswith("saved"), (sim.folder / "stderr").read_text()

    report = json.loads((sim.folder / "report.json").read_text())
    assert report["ended"] == {"stop": "stopped", "time limit": "time_limit", "group SIGINT": "exit"}[ending]
    assert report["exit_code"] != 0 or ending == "group SIGINT"

    resumed = start([], [*command, "resume"])
    assert (resumed.communicate()[0], resumed.returncode) == (saved.replace("saved", "resumed"), 0)
