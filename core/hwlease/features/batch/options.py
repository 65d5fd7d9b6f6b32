"""The command line's choices of how to run a batch's jobs."""

from __future__ import annotations

import argparse
import os
from typing import NamedTuple

from hwlease._base.environ import original_cpus
from hwlease.cli.request_flags import request_from
from hwlease.engine.pool import Request
from hwlease.errors import UsageError

_FDS_PER_JOB = 5
_RESERVED_FDS = 192
"""File descriptors kept free. The batch's waiter opens a descriptor for each lease whose end it waits for."""


class BatchOptions(NamedTuple):
    """How to run the jobs. Each job makes the same request."""

    request: Request
    most_running: int
    wait_s: float | None
    grace_s: float | None
    retries: int
    fail_fast: bool


def options_from(args: argparse.Namespace) -> BatchOptions:
    """Return the options that the flags give, or raise `UsageError`."""
    if args.jobs == 0:
        raise UsageError("-j 0 would run nothing; leave it out to run as many jobs at once as fit")
    request = request_from(args)
    most = max(1, (os.sysconf("SC_OPEN_MAX") - _RESERVED_FDS) // _FDS_PER_JOB)
    # Jobs that ask for neither devices nor CPUs never wait for a lease, so they would all start at once. By
    # default, run one job for each CPU.
    default = most if request.wants_devices or request.cpus else len(original_cpus())
    return BatchOptions(
        request, min(args.jobs or default, most), args.wait, args.grace, args.retries, args.fail_fast
    )
