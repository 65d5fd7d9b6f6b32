"""End one of your jobs, or take it out of the queue, and wait until it is gone."""

from __future__ import annotations

import argparse

from hwlease._base.messages import say
from hwlease.engine.pool import (
    SHORTEST_PREFIX,
    Hardware,
    Service,
    describe_pid,
    find_job,
    how_to_end_batch,
    local_pid,
    stop_job,
)

EXAMPLE = """\
hwlease stop train
hwlease stop 3f9a"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="ID|NAME",
        help=f"as in `hwlease status`; {SHORTEST_PREFIX} characters of an id will do",
    )


def execute(args: argparse.Namespace) -> int:
    store = Service(Hardware(single_threaded=True)).store
    job = find_job(store, args.job)
    label = f"{job.id} ({job.name})" if job.name else job.id
    slow_notice = f"waiting for {label} to end; what ignores SIGTERM is killed when the job's grace is over"
    in_batch = (pid := local_pid(job)) is not None and _is_batch(pid)
    match stop_job(store, job, on_slow=lambda: say(slow_notice)):
        case "running", "held":
            say(f"stopped the job of {label}; its program ({describe_pid(job)}) keeps the lease")
        case "running", _:
            say(f"stopped {label}")
        case "suspended", _:
            say(f"{label} is suspended and holds up nobody; it will leave the queue when it is continued")
        case "waiting", _:
            say(f"took {label} out of the queue")
        case _:
            say(f"{label} has just ended by itself")
    if in_batch:
        say(f"that was one job of a batch, which goes on with any others; {how_to_end_batch(job)}")
    return 0


def _is_batch(pid: int) -> bool:
    """Return whether a pid is `hwlease batch`."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return b"hwlease\0batch\0" in file.read()
    except OSError:
        return False
