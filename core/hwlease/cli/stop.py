"""End jobs, or take them out of the queue, and wait until they are gone."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from hwlease._base.messages import plural, say
from hwlease.engine.pool import (
    LONGEST_REASON,
    SHORTEST_PREFIX,
    BatchRecord,
    Hardware,
    LiveRecord,
    Outcome,
    Service,
    StopRequest,
    describe_pid,
    describe_unsupervised,
    jobs_to_stop,
    label_of,
    local_pid,
    stop_jobs,
)
from hwlease.errors import UsageError

EXAMPLE = """\
hwlease stop train 3f9a
hwlease stop 'sweep-*' --reason 'wrong data'
hwlease stop --waiting"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "jobs",
        nargs="*",
        metavar="JOB",
        help=f"a job's or a batch's name, a pattern such as 'try-*', or {SHORTEST_PREFIX} or more characters "
        "of an id; root may give the id of anyone's job",
    )
    add("--all", action="store_true", help="stop all of your own jobs and batches")
    add("--waiting", action="store_true", help="stop only what has yet to start: all of yours, or of JOB")
    add("--reason", default="", metavar="S", help=f"why, for the reports; up to {LONGEST_REASON} characters")


def execute(args: argparse.Namespace) -> int:
    """Stop the jobs. Return 1 if a pattern or `--all` has matched a lease that cannot be stopped."""
    if args.all and args.jobs:
        raise UsageError(f"--all stops every job of yours; leave out either --all or {args.jobs[0]!r}")
    if not (args.jobs or args.all or args.waiting):
        raise UsageError("nothing to stop; give a JOB from `hwlease status`, or --all, or --waiting")
    request = StopRequest.of_this_user(args.reason)
    service = Service(Hardware(single_threaded=True))
    jobs = jobs_to_stop(service.store, service.hardware.environ, args.jobs, args.waiting)
    if not jobs:
        say("nothing was stopped, since " + _why_nothing(args))
        return 0
    # A batch of the first release has no record in the store, so `_batch_notice` reads its process's command
    # line. That process may exit once its job is stopped, so make the notices before stopping anything.
    notices = dict.fromkeys(filter(None, map(_batch_notice, jobs)))
    outcomes = stop_jobs(service.store, jobs, request, only_waiting=args.waiting, on_slow=_say_slow)
    for line in (*map(_describe, outcomes), *notices):
        say(line)
    return int(any(map(_is_unsupervised, outcomes)))


def _why_nothing(args: argparse.Namespace) -> str:
    if args.jobs:
        return "none of those jobs is waiting"
    return "no job of yours is waiting" if args.waiting else "no job of yours runs or waits"


def _say_slow(jobs: Sequence[LiveRecord]) -> None:
    what = label_of(jobs[0]) if len(jobs) == 1 else plural(len(jobs), "job")
    say(f"waiting for {what} to end; processes that ignore SIGTERM are killed after the grace period")


def _is_unsupervised(outcome: Outcome) -> bool:
    return (
        outcome.stage == "held"
        and outcome.stopped_at != "running"
        and not isinstance(outcome.job, BatchRecord)
    )


def _describe(outcome: Outcome) -> str:
    job, label = outcome.job, label_of(outcome.job)
    if isinstance(job, BatchRecord):
        return _describe_batch(outcome)
    match outcome.stopped_at, outcome.stage:
        case "running", "held":
            return f"stopped the job of {label}; its program ({describe_pid(job.owner)}) keeps the lease"
        case "running", _:
            return f"stopped {label}"
        case _, "held":
            return describe_unsupervised(job)
        case "suspended", _:
            return f"{label} is suspended and holds up nobody; it will leave the queue when it is continued"
        case "waiting", _:
            return f"took {label} out of the queue"
        case _:
            return f"{label} has just ended by itself"


def _describe_batch(outcome: Outcome) -> str:
    label = label_of(outcome.job)
    if outcome.stopped_at == "waiting":
        return f"batch {label} starts no more jobs; those that it has started go on"
    if outcome.stage == "held":
        process = describe_pid(outcome.job.owner)
        return f"stopped batch {label}; it starts no more jobs, but its process ({process}) has yet to exit"
    return f"stopped batch {label}"


def _batch_notice(job: LiveRecord) -> str | None:
    """Return how to stop the whole batch, if this is one job of a batch."""
    if job.owner.batch:
        return (
            f"batch {job.owner.batch} goes on with any other jobs; `hwlease stop {job.owner.batch}` ends it"
        )
    if not isinstance(job, BatchRecord) and (pid := local_pid(job.owner)) is not None and _is_batch(pid):
        return (
            "a batch of an earlier release goes on with any other jobs; "
            f"end it with Ctrl-C, or with SIGTERM to its process ({describe_pid(job.owner)})"
        )
    return None


def _is_batch(pid: int) -> bool:
    """Return whether a pid is `hwlease batch`."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return b"hwlease\0batch\0" in file.read()
    except OSError:
        return False
