"""Running a function in a new process.

Forking is only safe with one thread. The command line has one; a library cannot know, so it asks a helper.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

from hwlease._base.channel import Channel

_EXIT_TIMEOUT_S = 0.5

Task = Callable[..., None]
"""A module-level function, called in the new process as `task(channel, fds, *arguments)`."""


class Forker(Protocol):
    def start(self, task: Task, *arguments: Any, fds: Sequence[int] = ()) -> Channel:
        """Start the task with its own copies of `fds`, and return a channel to it."""

    def close(self) -> None:
        """Leave no child process of the forker's own behind. It can still be used afterwards."""


class DirectForker:
    """For a process that has one thread."""

    def __init__(self) -> None:
        self._unreaped: list[int] = []

    def start(self, task: Task, *arguments: Any, fds: Sequence[int] = ()) -> Channel:
        self._reap()
        pid, channel = fork(task, arguments, fds)
        self._unreaped.append(pid)
        return channel

    def close(self) -> None:
        """Reap the children, which must have been told to end. One that is stuck in a driver is left."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while self._reap() and time.monotonic() < deadline:
            time.sleep(0.001)

    def _reap(self) -> bool:
        """Reap the children that have ended, and return whether any are left."""
        self._unreaped = [pid for pid in self._unreaped if not _reaped(pid)]
        return bool(self._unreaped)


def fork(task: Task, arguments: Sequence[Any], fds: Sequence[int]) -> tuple[int, Channel]:
    ours, theirs = Channel.pair()
    # The fork hook closes every Descriptor in the child, so the child gets plain copies.
    copies: list[int] = []
    try:
        copies.extend(map(os.dup, (theirs.fd, *fds)))
        if (pid := _fork_uninterrupted()) == 0:
            run_child(task, arguments, copies)
    except BaseException:
        ours.close()
        raise
    finally:
        theirs.close()
        for fd in copies:
            os.close(fd)
    return pid, ours


def _fork_uninterrupted() -> int:
    """Python would swallow a KeyboardInterrupt that fell inside a fork hook, and Ctrl-C would be lost."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return os.fork()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def run_child(task: Task, arguments: Sequence[Any], fds: Sequence[int]) -> NoReturn:
    try:
        task(Channel(fds[0]), fds[1:], *arguments)
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(125)


def _reaped(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
