"""The fork server: a process with one thread that forks on behalf of a program that may have many."""

from __future__ import annotations

import os
import signal
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.children import Task, is_open, raising_shortage, run_child
from hwlease._base.descriptors import fork_lock
from hwlease._base.linux import libc
from hwlease.errors import Error, Shortage

_PROGRAM = """\
import sys
sys.path[:] = sys.argv[1:]
from hwlease._base.fork_server import serve
serve()  # This is hwlease's fork server. It starts probes and jobs for its parent.
"""


class ForkServer:
    """A forker that asks a fork server to do the forking.

    The server starts on first use, and again if it has died. It ends with this object or this process.
    """

    def __init__(self) -> None:
        self._server: _ServerProcess | None = None
        # A KeyboardInterrupt can leave this lock held. It is reentrant so that the interrupted thread does
        # not deadlock at its next call.
        self._send_lock = threading.RLock()
        self._pid = os.getpid()

    @raising_shortage()
    def start(self, task: Task, *arguments: Any, fds: Sequence[int] = ()) -> Channel:
        ours, theirs = Channel.pair()
        try:
            self._submit((task, arguments), (theirs.fd, *fds))
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
        return ours

    def _submit(self, message: object, fds: Sequence[int]) -> None:
        with fork_lock:
            # A forked child needs a new lock, since a thread of its parent may have held the old lock.
            if self._pid != os.getpid():
                self._pid, self._send_lock = os.getpid(), threading.RLock()
        with self._send_lock:
            if self._server and self._server.requests.send(message, fds):
                return
            self.close()
            self._server = _ServerProcess()
            self._stop_server = weakref.finalize(self, self._server.stop)
            if not self._server.requests.send(message, fds):
                raise Error(f"hwlease's fork server did not start; check that {sys.executable} runs")

    def close(self) -> None:
        if self._server:
            self._server = None
            self._stop_server()


class _ServerProcess:
    """A running fork server, and the channel on which it takes requests."""

    def __init__(self) -> None:
        import subprocess

        self.requests, theirs = Channel.pair()
        self._owner_pid = os.getpid()
        try:
            # The server inherits our working folder and never leaves it, so relative entries of `sys.path`
            # mean the same there as here.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *sys.path],
                stdin=theirs.fd,
                stdout=subprocess.DEVNULL,
                stderr=None if is_open(2) and os.get_inheritable(2) else subprocess.DEVNULL,
                start_new_session=True,
            )
        except BaseException:
            self.requests.close()
            raise
        finally:
            theirs.close()

    def stop(self) -> None:
        self.requests.close()
        if self._owner_pid == os.getpid():
            self._process.kill()
            self._process.wait()
        else:
            # This process is a forked child of the one that started the server, and that parent still needs
            # the server. Setting a return code keeps Popen from warning that its process is still running.
            self._process.returncode = 0


def serve() -> None:
    """Run the fork server: fork a child for each request, until the owner closes the channel on stdin."""
    requests = Channel(os.dup(0))
    os.dup2(1, 0)
    # Unblock any signals that were blocked in the thread that started this process.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # This makes the kernel reap the children.
    libc()  # Load ctypes and libc once here, so that each forked launcher need not.
    while True:
        try:
            (task, arguments), fds = requests.receive_with_fds()
        except EOFError:
            os._exit(0)
        try:
            with raising_shortage():
                pid = os.fork()
        except Shortage as shortage:
            with closing(Channel(fds.pop(0))) as requester:
                requester.send(shortage)
        else:
            if pid == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                run_child(task, arguments, fds)
        for fd in fds:
            os.close(fd)
