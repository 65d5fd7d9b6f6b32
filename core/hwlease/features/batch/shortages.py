"""Pausing a batch while the host has no process or descriptor with which to start its next job."""

from __future__ import annotations

import time
from collections.abc import Callable

from hwlease._base.units import format_duration
from hwlease.errors import Shortage, Timeout

_PAUSE_S = 1.0
_PAUSE_BESIDE_JOBS_S = 30.0
"""The pause while other jobs of the batch run.

Each try to start a job takes processes that the running jobs may need. The pause ends early when a job ends.
"""


class Shortages:
    """Decides when to try again after a shortage. `wait_s` is `--wait`, and `note` shows a message."""

    def __init__(self, wait_s: float | None, note: Callable[[str], None]) -> None:
        self._wait_s, self._note, self._has_warned = wait_s, note, False
        self._paused_until: float | None = None
        self._since: float | None = None

    @property
    def pause_s(self) -> float | None:
        """The seconds left of the current pause, which are negative if it is overdue, or None if no pause."""
        return None if self._paused_until is None else self._paused_until - time.monotonic()

    def add(self, shortage: Shortage, beside_jobs: bool) -> Timeout | None:
        """Begin a pause. Return the error that ends the batch if the shortage has outlasted `--wait`."""
        now = time.monotonic()
        self._paused_until = now + (_PAUSE_BESIDE_JOBS_S if beside_jobs else _PAUSE_S)
        self._since = self._since or now
        if not self._has_warned:
            self._has_warned = True
            self._note(f"waiting: {shortage}")
        if beside_jobs or self._wait_s is None or now - self._since < self._wait_s:
            return None
        return Timeout(f"no job could start within {format_duration(self._wait_s)}: {shortage}")

    def end_pause(self) -> None:
        self._paused_until = None

    def clear(self) -> None:
        """Note that a job has run to its end, so that any shortage is over."""
        self._paused_until = self._since = None
