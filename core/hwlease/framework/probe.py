"""Probes: child processes that call a driver, which may hang or crash, and that can always be killed."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.children import Forker, raising_shortage
from hwlease._base.descriptors import CloseOnForkFd, fork_lock
from hwlease._base.linux import set_command_line, signal_on_hangup
from hwlease._base.log import is_debugging
from hwlease._base.waits import poll_readable


class Probe:
    """A child process that runs `task(channel, *arguments)`.

    Calling `close()` kills the probe and every tool that it started, and so does the death of this process.
    In both cases the write end of a pipe, the *kill pipe*, is closed. The probe has asked the kernel to send
    SIGKILL to its process group when that happens. So the kill needs no pid, and works even if the probe is
    stuck.
    """

    def __init__(self, forker: Forker, task: Callable[..., None], *arguments: Any) -> None:
        self.is_idle: Callable[[Channel], bool] = lambda _: True
        """A function that says whether a kept probe has finished its task, and so can take a new task."""
        with raising_shortage(), fork_lock:
            self._kill_pipe_read, self._kill_pipe_write = map(CloseOnForkFd, os.pipe())
        try:
            self.channel = forker.start(_run, task, arguments, fds=[self._kill_pipe_read.fd])
        except BaseException:
            self._kill()
            raise

    def close(self) -> None:
        self._kill()
        self.channel.close()

    def _kill(self) -> None:
        # The kernel sends the signal only if a read end is still open when the write end closes. If the probe
        # has crashed and left a tool running, only our read end is left, so close that end second.
        self._kill_pipe_write.close()
        self._kill_pipe_read.close()


class ProbeCache:
    """Starts probes. With `keep`, it holds each backend's finished probe for one more task.

    `hwlease run` lists the devices and then measures the job's energy. If one probe does both tasks, the
    driver is loaded only once. A batch's launcher likewise keeps its probes from one job to the next.
    """

    def __init__(self, forker: Forker, keep: bool = False) -> None:
        self.forker, self._keep = forker, keep
        self._finished: dict[str, Probe] = {}

    def get_or_start(self, backend: str, task: Callable[..., None], *arguments: Any) -> Probe:
        """Run a task in the backend's finished probe if that was kept, and otherwise in a new probe."""
        if probe := self._finished.pop(backend, None):
            if probe.is_idle(probe.channel) and probe.channel.send((task, arguments)):
                return probe
            probe.close()
        return Probe(self.forker, task, *arguments)

    def put(self, backend: str, probe: Probe) -> None:
        """Take back a probe whose task is over, and either keep it or close it."""
        if self._keep and backend not in self._finished:
            self._finished[backend] = probe
        else:
            probe.close()

    def stop_keeping(self) -> None:
        """Close the probes that were kept, and keep no more."""
        self._keep = False
        self.close_kept()

    def close_kept(self) -> None:
        while self._finished:
            self._finished.popitem()[1].close()


def _run(channel: Channel, fds: Sequence[int], task: Callable[..., None], arguments: Sequence[Any]) -> None:
    [kill_pipe] = fds
    os.setsid()
    signal_on_hangup(kill_pipe, signal.SIGKILL, -os.getpid())
    # If the parent closed the pipe before the signal was set up, no signal will come, so exit now.
    if poll_readable([kill_pipe], 0):
        return
    _detach_streams()
    # A forked probe has the command line of `hwlease run`, which contains the job's. Change it, so that a
    # `pgrep -f` for the job does not match the probe.
    set_command_line(["hwlease-probe"])
    with suppress(EOFError):
        while True:
            task(channel, *arguments)
            task, arguments = channel.receive()


def _detach_streams() -> None:
    """Point the probe's standard streams at /dev/null, except that HWLEASE_DEBUG keeps output on stderr.

    A driver's messages then cannot mix with the job's output, and a program that reads that output from a
    pipe does not have to wait for the probe to close the pipe.
    """
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    if not is_debugging():
        os.dup2(null, 2)
    os.dup2(2, 1)
