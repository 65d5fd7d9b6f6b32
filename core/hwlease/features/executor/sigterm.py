"""Detecting a SIGTERM that a task's own handler has caught, so that a reused worker takes no more tasks."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.waits import poll_readable

_PIPE_BYTES = 65536


class SigtermWatch:
    """Detects SIGTERM through the pipe to which Python writes the number of each signal that has a handler.

    It misses a signal that a task receives with `sigwait`, and every signal once a task has called
    `set_wakeup_fd` itself.
    """

    def __init__(self) -> None:
        self._fd, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        # A child that a task forks, such as a data loader's worker, would write to the same pipe. A SIGTERM
        # to that child would then be mistaken for a SIGTERM to this process.
        register_own_fork_hooks(child=lambda: signal.set_wakeup_fd(-1))

    def has_come(self) -> bool:
        """Return whether a SIGTERM has come since the last call."""
        with suppress(BlockingIOError):
            return signal.SIGTERM in os.read(self._fd, _PIPE_BYTES)
        return False

    def comes_before(self, fd: int) -> bool:
        """Wait until `fd` is readable, and return False then. Return True if a SIGTERM comes first."""
        while True:
            readable = poll_readable([self._fd, fd], None)
            # A signal that arrives together with a task is written to the pipe only after the poll returns.
            if self.has_come():
                return True
            if fd in readable:
                return False
