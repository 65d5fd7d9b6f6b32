"""Wait for devices and CPUs, run a command on them, and take them back."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

from hwlease.cli import startup
from hwlease.cli.request_flags import add_request_flags, request_from
from hwlease.errors import UsageError

EXAMPLE = """\
hwlease run -n 2 --cpus auto -- python train.py
hwlease run --memory 20G --time-limit 30m --report out.json -- python eval.py
hwlease run --detach --name train --after prepare -- python train.py"""
TAKES_COMMAND = True
TAKES_PLUGIN_FLAGS = True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hwlease run [request] [options] -- COMMAND [ARGUMENT ...]"
    add_request_flags(parser)
    parser.add_argument(
        "-d", "--detach", action="store_true", help="print the job's id and return; it survives logging out"
    )
    parser.add_argument("--log", metavar="FILE", help="append a detached job's output there")
    parser.add_argument(
        "--after", action="append", metavar="JOB[,JOB]", help="join the queue when these have succeeded"
    )
    parser.add_argument("--report", metavar="FILE", help="write a JSON report there, however the job ends")
    parser.add_argument("--dry-run", action="store_true", help="print what would be given, and start nothing")
    parser.add_argument("-q", "--quiet", action="store_true", help="print errors only")


def on_bad_flags(flags: Sequence[str], command: Sequence[str]) -> None:
    from hwlease.cli.report_flag import report_usage_error

    report_usage_error(flags, command)


def execute(args: argparse.Namespace) -> int:
    if args.report is None or args.dry_run:
        return _run(args)
    from hwlease.cli.report_flag import guard_report

    with guard_report(args):
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    request = request_from(args)
    if not args.command and not args.dry_run:
        raise UsageError("no command to run; put it after `--`, as in `hwlease run -n 1 -- python train.py`")
    _refuse_fixed_devices(args.command)
    if args.log is not None and not args.detach:
        raise UsageError(
            "--log is for a job with --detach; otherwise redirect the output, as in `> FILE 2>&1`"
        )
    if args.inside is not None:
        from hwlease.cli.job_arguments import run_inside

        run_inside(args.inside)
    if (args.detach or args.after) and not args.dry_run:
        from hwlease.cli.later_run import run_later

        return run_later(request, args)
    hardware = startup.start_reading_devices(request, args.wait)
    # Import the rest of hwlease only now, so that the imports overlap with the probes' driver calls.
    if args.dry_run:
        from hwlease.cli.dry_run import dry_run

        return dry_run(hardware, request, args)
    from hwlease.cli.launch import launch

    return launch(hardware, request, args)


def _refuse_fixed_devices(command: list[str]) -> None:
    # Importing the shell parser is slow, so do it only if the command has text that looks like
    # `CUDA_VISIBLE_DEVICES=0`, or names a tool whose flags choose devices.
    if re.search(r"_[A-Z]+\+?=|deepspeed|accelerate", " ".join(command)):
        from hwlease.cli.fixed_devices import fixed_devices_in_command

        if problem := fixed_devices_in_command(command):
            raise UsageError(problem)
