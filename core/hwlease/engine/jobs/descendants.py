"""A subreaper's descendants: reaping them, and ending them all."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Sequence

from hwlease._base.procfs import ProcessInfo, descendants, own_pid

KEEPER_NAME = "hwlease-keeper"

_RESCAN_S = 0.5
_KILL_AGAIN_S = 0.1


class Descendants:
    """With `since`, children older than that process are someone else's business and are left alone.

    `pause(seconds)` sleeps until a child ends, something else happens, or the time is up.
    """

    def __init__(self, pause: Callable[[float], None], since: ProcessInfo | None = None) -> None:
        self.first_pid: int | None = None
        self.first_status: int | None = None
        self.cpu_s, self.peak_rss_kib = 0.0, 0
        """Of those reaped so far, and of all that they had reaped."""
        self.kill_at = float("inf")
        """When the grace ends. May be brought forward while `end_all` runs."""
        self._pause, self._since = pause, since

    def lives(self) -> bool:
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self.cpu_s += usage.ru_utime + usage.ru_stime
                self.peak_rss_kib = max(self.peak_rss_kib, usage.ru_maxrss)
                if pid == self.first_pid and self.first_status is None:
                    self.first_status = status
        except ChildProcessError:
            return False
        return self._since is None or bool(descendants(self._since))

    def linger(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.lives() and (left := deadline - time.monotonic()) > 0:
            self._pause(left)

    def running(self) -> list[ProcessInfo]:
        return [process for process in descendants(self._since) if not process.zombie]

    def end_all(self, grace_s: float) -> None:
        """SIGTERM once each, then SIGKILL. Returns only when all are gone, even one stuck in a driver."""
        self.kill_at = min(self.kill_at, time.monotonic() + grace_s)
        warned: set[tuple[int, int]] = set()
        while self.lives():
            left = self.kill_at - time.monotonic()
            running, first_round, me = self.running(), not warned, own_pid()
            delegated = _under_other_keepers(running)
            for process in running:
                if left <= 0 and not first_round:
                    process.send(signal.SIGKILL)
                elif process.pid in delegated:
                    continue
                # What a process starts while it cleans up is its own business, until it leaves it behind.
                elif process[:2] not in warned and (first_round or process.parent == me):
                    warned.add(process[:2])
                    process.send(signal.SIGTERM, signal.SIGCONT)
            if running and first_round and left <= 0:
                continue
            self._pause(min(left, _RESCAN_S) if left > 0 else _KILL_AGAIN_S)


def _under_other_keepers(processes: Sequence[ProcessInfo]) -> set[int]:
    """A nested job's own keeper passes SIGTERM on, and a second one could interrupt a checkpoint."""
    keepers = {process.pid for process in processes if process.name == KEEPER_NAME}
    below: set[int] = set()
    for process in processes:  # parents come first
        if process.parent in keepers or process.parent in below:
            below.add(process.pid)
    return below
