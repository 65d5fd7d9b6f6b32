"""Wait for devices and CPUs, run a command on them, and take them back."""

from __future__ import annotations

import argparse
from importlib import import_module

from hwlease.cli.request_flags import add_request_flags, request_from
from hwlease.engine.readings.hardware import Surveyor
from hwlease.errors import UsageError
from hwlease.framework.probe import ThriftyForker

EXAMPLE = """\
hwlease run -n 2 --cpus auto -- python train.py
hwlease run --memory 20G --time-limit 30m --report out.json -- python eval.py"""
TAKES_COMMAND = True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hwlease run [request] [options] -- COMMAND [ARGUMENT ...]"
    add_request_flags(parser)
    parser.add_argument("--report", metavar="FILE", help="write a JSON report there, however the job ends")
    parser.add_argument("--dry-run", action="store_true", help="print what would be given, and start nothing")
    parser.add_argument("-q", "--quiet", action="store_true", help="print errors only")


def execute(args: argparse.Namespace) -> int:
    request, forker = request_from(args), ThriftyForker()
    if not args.command and not args.dry_run:
        raise UsageError("no command to run; put it after `--`, as in `hwlease run -n 1 -- python train.py`")
    surveyor = Surveyor(forker)
    survey = surveyor.survey(request.backend, request.wants_devices, bool(request.cpus))
    survey.begin()

    # The drivers answer while the rest of hwlease is imported.
    from hwlease.engine.pool.service import Service

    service = Service(surveyor, args.command)
    if args.dry_run:
        from hwlease.cli.dry_run import dry_run

        return dry_run(service, request, args.quiet)

    from hwlease.cli.launch import launch

    if survey.changes:  # real devices have sensors
        import_module("hwlease.engine.energy.sampler")
    return launch(service, forker, request, args)
