"""Wait until jobs have ended, and exit with the first status that is not 0."""

from __future__ import annotations

import argparse
import os

from hwlease._base import waits
from hwlease._base.messages import say
from hwlease.cli.job_arguments import JOB_HELP, find_dependencies
from hwlease.engine.pool import Store, describe_outcome, is_success, wait_for_report
from hwlease.errors import Error

EXAMPLE = """\
hwlease wait train eval
hwlease wait "$(hwlease run --detach -- python train.py)\""""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="+", metavar="JOB", help=JOB_HELP)


def execute(args: argparse.Namespace) -> int:
    store, first_failure = Store(os.environ), 0
    for job in find_dependencies(args.jobs):
        report = waits.run(wait_for_report(store, os.environ, job))
        if report is None or not is_success(report["ended"], report["exit_code"]):
            say(f"{job.label} {describe_outcome(report)}")
            first_failure = first_failure or (report and report["exit_code"]) or Error.exit_code
    return first_failure
