"""Deciding whether a watcher hangs, or is only slow because the machine is busy."""

from __future__ import annotations

import os
import time

from hwlease._base.procfs import read_stat

_LONGEST_CALL_S = 2.0
"""A watcher that has been in one call for this long counts as hung, even if it waits for a CPU or a disk."""
_ALLOWANCE_S = 0.25
"""How long a watcher may sleep or compute once its job has ended."""


class WatcherClock:
    """Decides when to stop waiting for a watcher's summary.

    The watcher may use `_ALLOWANCE_S` after its job has ended. Time in which its process waits for a CPU or a
    disk does not count, or a busy machine would cost healthy watchers their summaries.
    """

    def __init__(self) -> None:
        self._pid: int | None = None
        self._call_began = time.monotonic()
        self._is_in_call = True
        self._used_s = 0.0
        self._cpu_s: float | None = None

    def note_call(self, pid: int) -> None:
        self._pid, self._call_began, self._is_in_call = pid, time.monotonic(), True

    def note_return(self) -> None:
        self._call_began, self._is_in_call = time.monotonic(), False

    def note_end_of_job(self) -> None:
        if not self._is_in_call:
            self._call_began = time.monotonic()

    @property
    def deadline(self) -> float:
        """The monotonic time by which the watcher's present call must have returned."""
        return self._call_began + _LONGEST_CALL_S

    def is_overdue_after(self, waited_s: float) -> bool:
        """Count a short wait that has just ended, and return whether the watcher's time is up."""
        # A watcher's first act is to send its pid. Until then it waits for a CPU, which does not count.
        if self._pid is not None:
            is_asleep, cpu_s = _read_activity(self._pid)
            if is_asleep:
                self._used_s += waited_s
            elif self._cpu_s is not None:
                self._used_s += cpu_s - self._cpu_s
            self._cpu_s = cpu_s
        return self._used_s >= _ALLOWANCE_S or time.monotonic() >= self.deadline


def _read_activity(pid: int) -> tuple[bool, float]:
    """Return whether a process is asleep or suspended, and the CPU time that it has used."""
    try:
        _, fields = read_stat(pid)
        state, ticks = fields[0], int(fields[11]) + int(fields[12])
    except (OSError, IndexError):
        return True, 0.0
    # State R includes waiting for a CPU, and D is waiting for a disk.
    return state not in (b"R", b"D"), ticks / os.sysconf("SC_CLK_TCK")
