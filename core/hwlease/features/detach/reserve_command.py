"""Hold devices for a time, for jobs that you start with `--in` in any terminal."""

from __future__ import annotations

import argparse
import sys
from datetime import datetime, timedelta

from hwlease.cli import startup
from hwlease.cli.detaching.detached_job import DetachedJob, Submission
from hwlease.cli.detaching.submitter import submit
from hwlease.cli.launch import describe_grant
from hwlease.cli.request_flags import add_resource_flags, duration, request_from
from hwlease.engine.pool import Request, Service, acquire_after, hold_reservation
from hwlease.errors import UsageError

EXAMPLE = """\
hwlease reserve -n 2 --for 4h --name afternoon
hwlease run --in afternoon -- python train.py
hwlease stop afternoon"""
TAKES_PLUGIN_FLAGS = True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hwlease reserve [request] --for T [--name S]"
    add = parser.add_argument
    add("--for", dest="time_limit", type=duration, required=True, metavar="T", help="how long: 30m, 4h")
    add("--name", default="reservation", metavar="S", help="a name for `--in`, `status` and `stop`")
    add("-q", "--quiet", action="store_true", help="print only the id and errors")
    add_resource_flags(parser)


def execute(args: argparse.Namespace) -> int:
    if not args.time_limit:
        raise UsageError("--for must be above 0, as in `--for 4h`")
    request = request_from(args)
    if not request.wants_devices and not request.cpus:
        raise UsageError("that would reserve nothing; ask for devices with -n, or for CPUs with --cpus")
    submission = Submission("reservation", ["hwlease", *sys.argv[1:]], args.name, args.quiet)
    return submit(submission, lambda job: _hold(request, args, submission, job))


def _hold(request: Request, args: argparse.Namespace, submission: Submission, job: DetachedJob) -> None:
    hardware = startup.start_reading_devices(request, args.wait)
    service = Service(hardware, command=submission.command, flag_values=args.flag_values)
    lease = acquire_after(service, request, (), args.wait, job.take_place, job.id)
    # A site's plugin or a parent lease may have made the time limit shorter than `--for`.
    until = lease.until or datetime.now() + timedelta(seconds=args.time_limit)
    job.take_lease(lease, f"holds {describe_grant(lease)} until {until.astimezone():%Y-%m-%d %H:%M}")
    hold_reservation(lease, args.time_limit, job.record, args.quiet)
