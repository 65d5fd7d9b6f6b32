"""The helper: a process with one thread that forks on behalf of a program that may have many."""

from __future__ import annotations

import os
import signal
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.children import Task, run_child
from hwlease._base.descriptors import fork_lock
from hwlease._base.linux import libc
from hwlease.errors import Error

_PROGRAM = """\
import sys
sys.path[:] = sys.argv[1:]
from hwlease._base.fork_server import serve
serve()  # hwlease's helper: starts probes and jobs for its parent
"""


class ForkServer:
    """The helper starts on first need, and ends with this object or this process."""

    def __init__(self) -> None:
        self._helper: _Helper | None = None
        self._sending = threading.Lock()
        self._pid = os.getpid()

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
            if self._pid != os.getpid():
                self._pid, self._sending = os.getpid(), threading.Lock()
        with self._sending:
            if self._helper and self._helper.requests.send(message, fds):
                return
            self.close()
            self._helper = _Helper()
            self._dismiss = weakref.finalize(self, self._helper.dismiss)
            if not self._helper.requests.send(message, fds):
                raise Error(f"hwlease's helper process did not start; check that {sys.executable} runs")

    def close(self) -> None:
        if self._helper:
            self._helper = None
            self._dismiss()


class _Helper:
    def __init__(self) -> None:
        import subprocess

        self.requests, theirs = Channel.pair()
        self._owner = os.getpid()
        try:
            command = [sys.executable, "-c", _PROGRAM, *map(os.path.abspath, sys.path)]
            self._process = subprocess.Popen(
                command, stdin=theirs.fd, stdout=subprocess.DEVNULL, start_new_session=True
            )
        except BaseException:
            self.requests.close()
            raise
        finally:
            theirs.close()

    def dismiss(self) -> None:
        self.requests.close()
        if self._owner == os.getpid():
            self._process.kill()
            self._process.wait()
        else:
            self._process.returncode = 0  # no child of this fork, so nothing for Popen to warn about


def serve() -> None:
    """The helper's whole life: fork for each request until the owner hangs up."""
    requests = Channel(os.dup(0))
    os.dup2(1, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the mask of whichever thread started it
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps
    libc()  # loaded once here, and not by every launcher
    while True:
        try:
            (task, arguments), fds = requests.receive_with_fds()
        except EOFError:
            os._exit(0)
        with suppress(OSError):  # the requester sees its channel close
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                run_child(task, arguments, fds)
        for fd in fds:
            os.close(fd)
