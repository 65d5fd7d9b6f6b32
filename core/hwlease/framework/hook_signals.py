"""Keeping the thread of a site hook from taking the signals that a launcher reads from a descriptor.

The kernel gives a signal to any thread that has not blocked it, and a hook that hangs keeps its thread for
good. But a program inherits the blocked signals of the thread that starts it, so that `timeout 3 curl` could
never end curl. The signals are therefore unblocked for the instant in which `subprocess` starts a program.
"""

from __future__ import annotations

import signal
import sys
from typing import Any

_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGCHLD")
_STARTS_A_PROGRAM = ("fork_exec", "posix_spawn", "posix_spawnp")


def block_in_this_thread() -> None:
    """Block the signals in this thread, but not in the programs that it starts."""
    _block()
    # A profile function is the only way to run code around a C call, and it applies to this thread alone.
    sys.setprofile(_around_c_call)


def _block() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[name] for name in _SIGNALS])


def _around_c_call(_: object, event: str, function: Any) -> None:
    if event.startswith("c_") and function.__name__ in _STARTS_A_PROGRAM:
        if event == "c_call":
            # A SIGTERM that the launcher has yet to read would kill it if it were unblocked.
            signal.pthread_sigmask(signal.SIG_SETMASK, signal.sigpending() - {signal.SIGCHLD})
        else:
            _block()
