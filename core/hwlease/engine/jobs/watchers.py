"""The launcher's side of a job's watchers. Each runs in a probe, so that it cannot block the launcher.

With a watching plugin installed every launch imports this module, so all other work is left to the probes.
"""

from __future__ import annotations

import time
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.publish import say_unless_stalled
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.jobs.watcher_clock import WatcherClock
from hwlease.errors import Shortage
from hwlease.framework.probe import Probe, ProbeCache

_MOMENT_S = 0.02


class Watchers:
    """The watchers of one job. The constructor starts them, so the process must still have one thread.

    Args:
        spec: The job.
        keeper_pid: The process whose descendants are the job's.
        probes: Starts the probes, and may keep them for the launcher's next job.
        stderr: The job's stderr, on which warnings are printed.
    """

    def __init__(self, spec: JobSpec, keeper_pid: int, probes: ProbeCache, stderr: int) -> None:
        self._probes, self._stderr = probes, stderr
        self._running: dict[int, tuple[str, Probe, WatcherClock]] = {}
        self.summaries: dict[str, Any] = {}
        self.closing_words: list[str] = []
        for entry_point in spec.watch_hooks:
            try:
                probe = probes.get_or_start(entry_point.name, _watch, entry_point, spec, keeper_pid)
            except Shortage as shortage:
                self._warn_of_loss(entry_point.name, str(shortage))
            else:
                self._running[probe.channel.fd] = entry_point.name, probe, WatcherClock()

    @property
    def fds(self) -> list[int]:
        return list(self._running)

    def receive(self, fd: int) -> str | None:
        """Act on a watcher's next message, and return the reason if it asks for a stop."""
        name, probe, clock = self._running[fd]
        try:
            kind, value = probe.channel.receive()
        except (EOFError, Shortage):
            self._kill(fd)
            self._warn_of_loss(name, "its process crashed or exited")
            return None
        if kind == "calling":
            clock.note_call(value)
        elif kind == "returned":
            clock.note_return()
        elif kind == "warning":
            say_unless_stalled(value, self._stderr)
        elif kind == "summary":
            self.summaries[name] = value
        elif kind == "closing words":
            self.closing_words.append(value)
        elif kind == "finished":
            del self._running[fd]
            self._probes.put(name, probe)
        elif kind == "gave up":
            self._kill(fd)
        return value if kind == "stop" else None

    def ask_to_finish(self) -> None:
        """Tell the watchers that the job has ended."""
        for _, probe, clock in self._running.values():
            clock.note_end_of_job()
            probe.channel.send("finish")

    def wait_a_moment(self) -> bool:
        """Wait briefly for the summaries, and return whether none is missing. Kill a watcher that hangs."""
        last_deadline = max((clock.deadline for *_, clock in self._running.values()), default=0)
        until = min(time.monotonic() + _MOMENT_S, last_deadline)
        while self._running and (ready := poll_readable(self.fds, until - time.monotonic())):
            for fd in ready:
                self.receive(fd)
        for fd, (name, _, clock) in list(self._running.items()):
            if clock.is_overdue_after(_MOMENT_S):
                self._kill(fd)
                self._warn_of_loss(name, "it did not finish in time")
        return not self._running

    def close(self) -> None:
        """Kill the watchers that have not finished."""
        for fd in self.fds:
            self._kill(fd)

    def _kill(self, fd: int) -> None:
        self._running.pop(fd)[1].close()

    def _warn_of_loss(self, name: str, why: str) -> None:
        say_unless_stalled(f"going on without the {name} plugin's watcher, as {why}", self._stderr)


def _watch(channel: Channel, *arguments: Any) -> None:
    from hwlease.engine.jobs.watcher_process import watch

    watch(channel, *arguments)
