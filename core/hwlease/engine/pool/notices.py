"""What a program's user is told on stderr about its leases."""

from __future__ import annotations

import sys
import threading
from contextlib import suppress

from hwlease._base.messages import plural, printable
from hwlease.engine.pool.lease import held_leases


def notify(text: str) -> None:
    """Print a message on `sys.stderr` and not on descriptor 2, so that a notebook shows it under the cell."""
    if sys.stderr:
        with suppress(OSError, ValueError):
            sys.stderr.write(f"hwlease: {printable(text)}\n")
            sys.stderr.flush()


def announce_wait(reason: str) -> None:
    """Say why a request waits, and whether it may be waiting for this very process."""
    notify(f"waiting: {reason}")
    if own := held_leases():
        notify(
            f"this process itself holds {plural(len(own), 'lease')}; "
            "a restart ends any that earlier cells have left, and hwlease.use() leaves none"
        )


def is_at_prompt() -> bool:
    """Return whether a person is waiting for this thread at a prompt. IPython's kernel sets `sys.ps1` too."""
    return hasattr(sys, "ps1") and threading.current_thread() is threading.main_thread()
