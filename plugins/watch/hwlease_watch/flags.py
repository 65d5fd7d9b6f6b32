"""The flags that this plugin adds to `run` and `batch`."""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING

import hwlease

if TYPE_CHECKING:
    from hwlease_watch.trace_file import TraceTarget


def add_flags(parser: argparse.ArgumentParser) -> None:
    is_batch = parser.prog.endswith(" batch")
    parser.add_argument(
        "--idle-timeout",
        type=_idle_timeout,
        metavar="T",
        help="stop a job once none of its devices has been used for T",
    )
    parser.add_argument(
        "--enforce",
        action="store_true",
        help="stop a job that is over its share, or on a device outside its lease",
    )
    parser.add_argument(
        "--trace",
        type=partial(_trace_target, for_each_job=is_batch),
        metavar="FILE",
        help="write power, use and memory there as CSV, for `hwlease plot`"
        + ("; t.csv gives each job a t.ID.csv" if is_batch else ""),
    )


def _idle_timeout(text: str) -> float:
    try:
        seconds = hwlease.toolkit.parse_duration(text)
    except hwlease.UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not seconds:
        raise argparse.ArgumentTypeError("it must be above 0; leave it out to let the job sit idle")
    return seconds


def _trace_target(path: str, for_each_job: bool) -> TraceTarget:
    from hwlease_watch.trace_file import checked_target

    try:
        return checked_target(path, for_each_job)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write the trace to {path!r}: {error.strerror}") from None
