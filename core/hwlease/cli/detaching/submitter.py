"""Submitting a detached job: creating its log and record, forking its launcher, and printing its id."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from hwlease._base.channel import Channel
from hwlease._base.children import fork
from hwlease._base.descriptors import CloseOnForkFd
from hwlease._base.messages import say
from hwlease.cli.detaching.detached_job import Accepted, DetachedJob, Refused, Submission, Waiting
from hwlease.cli.detaching.log_file import LogFile, open_log
from hwlease.engine.pool import OwnRecord, Report, new_id
from hwlease.errors import Error, UsageError
from hwlease.host import Host

Work = Callable[[DetachedJob], object]
"""The function that the detached launcher runs.

It must call the job's `take_place` or `take_lease`, and raise `Error` if the job cannot start.
"""


def submit(submission: Submission, work: Work) -> int:
    """Fork a detached launcher that calls `work`. Once the job is accepted, print its id and return 0.

    Raises:
        Error: The job was refused, and nothing of it is left.
    """
    if os.getpid() == 1:
        raise UsageError(
            "hwlease is this container's first process, and the job would end with it; detach the container"
        )
    job_id = new_id()
    with ExitStack() as undo:
        log = open_log(os.environ, job_id, submission.log, submission.report_file)
        undo.callback(log.discard)
        report = Report(command=tuple(submission.command), id=job_id, name=submission.name, log=log.path)
        details = {"kind": submission.kind, "after": list(submission.after)}
        record = OwnRecord(
            os.environ, report, details | {"log_start": log.start, "log_is_chosen": bool(submission.log)}
        )
        undo.callback(record.discard)
        launchers_end, own_end = map(CloseOnForkFd, os.pipe())
        with closing(launchers_end):
            pid, launcher = fork(_run_launcher, (job_id, submission, record, log, work), [launchers_end.fd])
        undo.pop_all()
    with closing(own_end):
        try:
            state = _wait_for_answer(launcher, submission.quiet)
        except KeyboardInterrupt:
            os.kill(pid, signal.SIGTERM)
            os.waitpid(pid, 0)
            raise
    print(job_id, flush=True)
    if not submission.quiet:
        say(f"{submission.kind} {job_id} {state}")
        is_reservation = submission.kind == "reservation"
        say(
            f"use it with `hwlease run --in {job_id}`" if is_reservation else f"its output goes to {log.path}"
        )
    # Import `survival` only after the fork, so that it takes no memory in a launcher that waits.
    from hwlease.cli.detaching.survival import survival_warnings

    for warning in survival_warnings(Host()):
        say(warning)
    return 0


def _wait_for_answer(launcher: Channel, quiet: bool) -> str:
    while True:
        try:
            answer = launcher.receive()
        except EOFError:
            raise Error(
                "the job's launcher was killed before the job had joined the queue; submit it again"
            ) from None
        match answer:
            case Waiting(reason) if not quiet:
                say(f"waiting: {reason}")
            case Accepted(state):
                return state
            case Refused(message, exit_code, earlier_output):
                print(earlier_output, end="", file=sys.stderr, flush=True)
                error = Error(message)
                error.exit_code = exit_code
                raise error


def _run_launcher(
    submitter: Channel,
    fds: Sequence[int],
    job_id: str,
    submission: Submission,
    record: OwnRecord,
    log: LogFile,
    work: Work,
) -> None:
    job = DetachedJob(job_id, submission, record, log, submitter)
    try:
        job.leave_terminal(submitter_pipe=fds[0])
        work(job)
    except BaseException as error:
        job.fail(error)
