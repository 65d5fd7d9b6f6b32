"""Running a function in a child process.

Forking is safe only in a process with one thread. The command line starts no thread, so it forks directly.
The Python API cannot know how many threads its caller has, so it uses the fork server in `fork_server.py`.
"""

from __future__ import annotations

import errno
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

from hwlease._base.channel import Channel
from hwlease._base.descriptors import explain_exhaustion
from hwlease.errors import Shortage

_EXIT_TIMEOUT_S = 0.5

Task = Callable[..., None]
"""A module-level function, called in the new process as `task(channel, fds, *arguments)`."""


class Forker(Protocol):
    """The interface for starting child processes, which `DirectForker` and `ForkServer` implement."""

    def start(self, task: Task, *arguments: Any, fds: Sequence[int] = ()) -> Channel:
        """Start the task with its own copies of `fds`, and return a channel to it.

        If no process can be started, `Shortage` is raised either here or by the channel's first `receive()`.
        """

    def close(self) -> None:
        """Clean up the forker's own child processes. The forker can still be used afterwards."""


class DirectForker:
    """A forker that calls `os.fork()` in this process, which must have only one thread."""

    def __init__(self) -> None:
        self._unreaped: list[int] = []

    def start(self, task: Task, *arguments: Any, fds: Sequence[int] = ()) -> Channel:
        self._reap()
        pid, channel = fork(task, arguments, fds)
        self._unreaped.append(pid)
        return channel

    def close(self) -> None:
        """Reap the children, which the caller must already have told to exit.

        A child that is stuck in a driver call may never exit, so stop waiting after `_EXIT_TIMEOUT_S`.
        """
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while self._reap() and time.monotonic() < deadline:
            time.sleep(0.001)

    def _reap(self) -> bool:
        """Reap the children that have ended, and return whether any are left."""
        self._unreaped = [pid for pid in self._unreaped if not _try_reap(pid)]
        return bool(self._unreaped)


@contextmanager
def raising_shortage() -> Iterator[None]:
    """Wrap code that starts a process, so that a lack of processes or descriptors raises `Shortage`."""
    try:
        yield
    except OSError as error:
        explain_exhaustion(error)
        if error.errno in (errno.EAGAIN, errno.ENOMEM):
            raise Shortage(
                f"cannot start another process ({error.strerror}); end some, "
                "or raise the limit, which is `ulimit -u` or the container's"
            ) from None
        raise


@raising_shortage()
def fork(task: Task, arguments: Sequence[Any], fds: Sequence[int]) -> tuple[int, Channel]:
    """Run a task in a forked child with copies of `fds`. Return the child's pid and a channel to it."""
    ours, theirs = Channel.pair()
    # A fork hook closes every `CloseOnForkFd` in the child, so the child needs plain duplicates.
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
    """Fork with SIGINT blocked.

    Otherwise a Ctrl-C could raise KeyboardInterrupt inside a fork hook. Exceptions in fork hooks are
    discarded, so the program would ignore that Ctrl-C.
    """
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return os.fork()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)


def run_child(task: Task, arguments: Sequence[Any], fds: Sequence[int]) -> NoReturn:
    """Run a task in a process that has just been forked, and then exit. `fds[0]` is the task's channel."""
    try:
        channel = Channel(fds[0])
        with raising_shortage():
            task(channel, fds[1:], *arguments)
        os._exit(0)
    except Shortage as shortage:
        channel.send(shortage)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(125)


def is_open(fd: int) -> bool:
    """Return whether a descriptor is open. Even stdin, stdout and stderr may be closed in a daemon."""
    try:
        os.fstat(fd)
    except OSError:
        return False
    return True


def _try_reap(pid: int) -> bool:
    """Reap a child if it has ended, and return whether it is gone."""
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
