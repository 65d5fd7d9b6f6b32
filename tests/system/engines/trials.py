"""A user's training code for the recipes. It records each trial's device, and fails if two share one."""

import fcntl
import json
import os
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import hwlease

FOLDER = Path(os.environ["TRIALS"])
PATIENCE_S = 240


@cache
def runtime_device():
    """Read the mask only once in a process, as a vendor's runtime does."""
    return os.environ["SIM_VISIBLE_DEVICES"]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@contextmanager
def trial(**details):
    """Occupy this process's device. The first trials wait until TRIALS_AT_ONCE of them run."""
    device, lease = runtime_device(), hwlease.current_lease()
    assert [str(each.index) for each in lease.devices] == [device], f"{lease} is not for device {device}"
    with open(FOLDER / f"device-{device}", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with open(FOLDER / "started", "a") as log:
            log.write(json.dumps({"device": device, "pid": os.getpid(), **details}) + "\n")
        wait_for(lambda: (FOLDER / "started").read_text().count("\n") >= int(os.environ["TRIALS_AT_ONCE"]))
        yield
        assert hwlease.current_lease() is lease


def train(lr):
    with trial(lr=lr):
        time.sleep(0.1)  # This gives a trial that was wrongly granted the same device time to collide.
        return (lr - 0.01) ** 2
