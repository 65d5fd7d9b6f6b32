"""Waiting for a job under asyncio."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from threading import RLock

from hwlease._base.children import raising_shortage
from hwlease._base.shared_fds import shared_fd
from hwlease._base.waits import Sleep, Wait
from hwlease.engine.jobs.report import Report

_RECHECK_S = 1.0
"""How often a waiting task polls the job unprompted, in case another thread has received the report."""


def until_ended(
    poll: Callable[[], Report | None], lock: RLock, get_fd: Callable[[], int], timeout_s: float | None
) -> Wait[Report | None]:
    """Wait for a job's report, or return None after `timeout_s`.

    Args:
        poll: The job's `poll` method.
        lock: The job's lock, under which its connection is closed.
        get_fd: Returns the descriptor of that connection.
        timeout_s: The longest time to wait, or None to wait for ever.
    """
    deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s
    # Poll before taking the lock. In a forked child the lock may be held for ever by a thread that no longer
    # exists, and `poll` raises an error there instead of waiting for it.
    if report := poll():
        return report
    with ExitStack() as stack:
        with lock, raising_shortage():
            if report := poll():
                return report
            # The first thread or task that sees the job's end closes the connection. An event loop must not
            # watch a closed descriptor, so it gets a duplicate.
            fd = stack.enter_context(shared_fd(lock, lambda: os.dup(get_fd())))
        while (report := poll()) is None and (left_s := deadline - time.monotonic()) > 0:
            yield Sleep([fd], min(left_s, _RECHECK_S))
    return report
