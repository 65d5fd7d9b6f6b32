"""A child process that may hang or crash in a driver, and can always be got rid of."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.children import DirectForker, Forker
from hwlease._base.descriptors import CloseOnForkFd, fork_lock
from hwlease._base.linux import signal_on_hangup
from hwlease._base.waits import poll_readable


class Probe:
    """Runs `task(channel, *arguments)`. `close()`, or the owner's death, kills it and every tool it ran.

    It hangs on a lifeline: a pipe whose closing makes the kernel itself send SIGKILL to the probe's process
    group. That needs no pid, and no help from a probe that is stuck.
    """

    def __init__(self, forker: Forker, task: Callable[..., None], *arguments: Any) -> None:
        with fork_lock:
            self._noose, self._lifeline = map(CloseOnForkFd, os.pipe())
        try:
            self.channel = forker.start(_run, task, arguments, fds=[self._noose.fd])
        except BaseException:
            self._cut()
            raise

    def close(self) -> None:
        self._cut()
        self.channel.close()

    def _cut(self) -> None:
        # In this order: our copy of the read end keeps the signal armed for the tools of a crashed probe.
        self._lifeline.close()
        self._noose.close()


class ThriftyForker(DirectForker):
    """Keeps the probes that have finished, so that a job's meter need not start each driver a second time."""

    def __init__(self) -> None:
        super().__init__()
        self.spares: dict[str, Probe] | None = {}

    def stop_keeping(self) -> None:
        for probe in (self.spares or {}).values():
            probe.close()
        self.spares = None


def retire(forker: Forker, backend: str, probe: Probe) -> None:
    """Close a probe whose task has returned, unless the forker keeps it."""
    if isinstance(forker, ThriftyForker) and forker.spares is not None and backend not in forker.spares:
        forker.spares[backend] = probe
    else:
        probe.close()


def spare_or_new(forker: Forker, backend: str, task: Callable[..., None], *arguments: Any) -> Probe:
    if isinstance(forker, ThriftyForker) and forker.spares and (spare := forker.spares.pop(backend, None)):
        if spare.channel.send((task, arguments)):
            return spare
        spare.close()
    return Probe(forker, task, *arguments)


def _run(channel: Channel, fds: Sequence[int], task: Callable[..., None], arguments: Sequence[Any]) -> None:
    [noose] = fds
    os.setsid()
    signal_on_hangup(noose, signal.SIGKILL, -os.getpid())
    if poll_readable([noose], 0):
        return
    _silence()
    with suppress(EOFError):
        while True:
            task(channel, *arguments)
            task, arguments = channel.receive()


def _silence() -> None:
    """Keep a driver's chatter off the job's streams, and hold open no pipe that someone waits on."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    if not os.environ.get("HWLEASE_DEBUG"):
        os.dup2(nowhere, 2)
    os.dup2(2, 1)
