"""A supervisor's descendants: reaping those that have ended, and ending the rest."""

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
    """All the processes below this one, which must be a subreaper so that it adopts their orphans.

    Args:
        pause: Sleeps for up to that many seconds. It returns early when a child ends or a command arrives.
        since: If given, children that are older than this process are not the job's and are left alone.
    """

    def __init__(self, pause: Callable[[float], None], since: ProcessInfo | None = None) -> None:
        self.first_pid: int | None = None
        self.first_status: int | None = None
        """The wait status of the job's first process, once that has been reaped."""
        self.cpu_s, self.peak_rss_kib = 0.0, 0
        """What the reaped processes used, together with the children that they had reaped themselves."""
        self.kill_at = float("inf")
        """The monotonic time at which the grace ends. `pause` may make it earlier while `end_all` runs."""
        self._pause, self._since = pause, since

    def reap_and_check(self) -> bool:
        """Reap the children that have ended, and return whether any process of the job is left."""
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

    def wait_briefly(self, seconds: float) -> None:
        """Give the processes up to `seconds` to end by themselves."""
        deadline = time.monotonic() + seconds
        while self.reap_and_check() and (left_s := deadline - time.monotonic()) > 0:
            self._pause(left_s)

    def running(self) -> list[ProcessInfo]:
        """Return the processes that have not ended, with each parent before its children."""
        return [process for process in descendants(self._since) if not process.zombie]

    def end_all(self, grace_s: float) -> None:
        """Send each process SIGTERM once, and SIGKILL after the grace.

        This returns only when all are gone. A process that is stuck in a driver still uses its device.
        """
        self.kill_at = min(self.kill_at, time.monotonic() + grace_s)
        terminated: set[tuple[int, int]] = set()
        while self.reap_and_check():
            left_s = self.kill_at - time.monotonic()
            running, is_first_round, me = self.running(), not terminated, own_pid()
            nested = _under_other_keepers(running)
            for process in running:
                if left_s <= 0 and not is_first_round:
                    process.send(signal.SIGKILL)
                elif process.pid in nested:
                    continue
                # Do not send SIGTERM to a child started during shutdown (a checkpoint writer, say) while its
                # parent lives. Once it is orphaned and this process adopts it, it gets SIGTERM too.
                elif process[:2] not in terminated and (is_first_round or process.parent == me):
                    terminated.add(process[:2])
                    process.send(signal.SIGTERM, signal.SIGCONT)
            if running and is_first_round and left_s <= 0:
                continue
            self._pause(min(left_s, _RESCAN_S) if left_s > 0 else _KILL_AGAIN_S)


def _under_other_keepers(processes: Sequence[ProcessInfo]) -> set[int]:
    """Return the pids of nested jobs. Their own keepers send SIGTERM, and a second one could abort a save."""
    keepers = {process.pid for process in processes if process.name == KEEPER_NAME}
    below: set[int] = set()
    for process in processes:
        if process.parent in keepers or process.parent in below:
            below.add(process.pid)
    return below
