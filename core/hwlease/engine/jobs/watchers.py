"""The launcher's end of a job's watchers. Each runs in a probe, so that it can hold up nothing.

With a watching plugin installed every launch imports this module, so all other work is left to the probes.
"""

from __future__ import annotations

import time
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.publish import say_unless_stalled
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import Shortage
from hwlease.framework.probe import Probe, ProbeCache

_PROMPT_S = 0.05
_FINISH_S = 1.0
"""How long a job's report waits for the summaries."""
_START_S = 2.0
"""After a short job the wait lasts until this long after its start, since a plugin may still be loading."""


class Watchers:
    """The watchers of one job. The constructor starts them, so the process must still have one thread.

    Args:
        spec: The job.
        keeper_pid: The process whose descendants are the job's.
        probes: Starts the probes, and may keep them for the launcher's next job.
        stderr: The job's stderr, on which warnings are printed.
    """

    def __init__(self, spec: JobSpec, keeper_pid: int, probes: ProbeCache, stderr: int) -> None:
        self._probes, self._stderr, self._began = probes, stderr, time.monotonic()
        self._running: dict[int, tuple[str, Probe]] = {}
        self._finish_by = 0.0
        self.summaries: dict[str, Any] = {}
        self.closing_words: list[str] = []
        for entry_point in spec.watch_hooks:
            try:
                probe = probes.get_or_start(entry_point.name, _watch, entry_point, spec, keeper_pid)
            except Shortage as shortage:
                self._warn_of_loss(entry_point.name, str(shortage))
            else:
                self._running[probe.channel.fd] = entry_point.name, probe

    @property
    def fds(self) -> list[int]:
        return list(self._running)

    def receive(self, fd: int) -> str | None:
        """Act on a watcher's next message, and return the reason if it asks for a stop."""
        name, probe = self._running[fd]
        try:
            kind, value = probe.channel.receive()
        except (EOFError, Shortage):
            self._running.pop(fd)[1].close()
            self._warn_of_loss(name, "its process crashed or exited")
            return None
        if kind == "warning":
            say_unless_stalled(value, self._stderr)
        elif kind == "summary":
            self.summaries[name] = value
        elif kind == "closing words":
            self.closing_words.append(value)
        elif kind == "finished":
            self._probes.put(*self._running.pop(fd))
        elif kind == "gave up":
            self._running.pop(fd)[1].close()
        return value if kind == "stop" else None

    def ask_to_finish(self) -> None:
        """Tell the watchers that the job has ended."""
        self._finish_by = max(time.monotonic() + _FINISH_S, self._began + _START_S)
        for _, probe in self._running.values():
            probe.channel.send("finish")

    def finish_promptly(self) -> bool:
        """Wait a moment for the summaries, and return whether every watcher has finished."""
        self._receive_until(time.monotonic() + _PROMPT_S)
        return not self._running

    def _receive_until(self, deadline: float) -> None:
        while self._running and (ready := poll_readable(self.fds, deadline - time.monotonic())):
            for fd in ready:
                self.receive(fd)

    def collect(self) -> None:
        """Wait for the summaries, and kill the watchers that have not given theirs in time."""
        self._receive_until(self._finish_by)
        while self._running:
            _, (name, probe) = self._running.popitem()
            probe.close()
            self._warn_of_loss(name, "it did not finish in time")

    def _warn_of_loss(self, name: str, why: str) -> None:
        say_unless_stalled(f"going on without the {name} plugin's watcher, as {why}", self._stderr)


def _watch(channel: Channel, *arguments: Any) -> None:
    from hwlease.engine.jobs.watcher_process import watch

    watch(channel, *arguments)
