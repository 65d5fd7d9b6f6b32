"""`hwlease run` with `--detach` or `--after`."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hwlease._base.messages import say
from hwlease.cli import startup
from hwlease.cli.job_arguments import find_dependencies
from hwlease.engine.pool import KnownJob, Request, Service, acquire_after, find_program
from hwlease.errors import UsageError

if TYPE_CHECKING:
    from hwlease.cli.detaching.detached_job import DetachedJob

# This matches `bash`, `bash -es a b`, `python -u` and `python - a b`.
_READS_SCRIPT_FROM_STDIN = re.compile(
    r"(?:ba|da|z)?sh(?: -[eluxi]+)*(?: -[eluxi]*s[eluxi]*(?: .*)?)?"
    r"|python[\d.]*(?: -[uOEIB]+)*(?: -(?: .*)?)?"
)


def run_later(request: Request, args: argparse.Namespace) -> int:
    """Check the command and `--after`. Then run the job in the foreground, or submit it if it is detached."""
    find_program(args.command, os.environ)
    after = find_dependencies(args.after or ())
    if not args.detach:
        return _run(request, args, after, None)
    if _READS_SCRIPT_FROM_STDIN.fullmatch(" ".join([os.path.basename(args.command[0]), *args.command[1:]])):
        raise UsageError(
            f"a detached job has no stdin, so {args.command[0]} would run nothing; "
            "save the script in a file, and name that file"
        )
    from hwlease.cli.detaching.detached_job import Submission
    from hwlease.cli.detaching.submitter import submit

    after_ids = [job.id for job in after]
    submission = Submission("job", args.command, args.name, args.quiet, args.log, args.report, after_ids)
    return submit(submission, lambda job: _run(request, args, after, job))


def _run(
    request: Request, args: argparse.Namespace, after: Sequence[KnownJob], job: DetachedJob | None
) -> int:
    def on_wait(reason: str) -> None:
        if not args.quiet:
            say(f"waiting: {reason}")
        if job:
            job.take_place(reason)

    hardware = startup.start_reading_devices(request, None if after else args.wait)
    needs_parent = args.inside is not None
    service = Service(hardware, command=args.command, flag_values=args.flag_values, needs_parent=needs_parent)
    lease = acquire_after(service, request, after, args.wait, on_wait, job.id if job else None)
    if job:
        job.take_lease(lease)
    # Import the supervisors' modules only after the wait, to save memory in each of up to 500 detached
    # launchers that wait at once.
    from hwlease.cli.launch import run_job

    return run_job(lease, args, job.record if job else None)
