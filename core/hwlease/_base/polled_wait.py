"""Running a `Wait` (see `waits.py`) inside a loop that also watches other descriptors."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Generic, TypeVar

from hwlease._base.waits import Wait, poll_readable

T = TypeVar("T")


class PolledWait(Generic[T]):
    """A `Wait` that never blocks its caller.

    The caller's loop sleeps on `fds` for up to `timeout_s`, and then calls `advance()`.
    """

    def __init__(self, wait: Wait[T]) -> None:
        self._wait = wait
        self.fds: Sequence[int] = ()
        self._due: float | None = 0.0
        self._begun = False

    @property
    def timeout_s(self) -> float | None:
        """The timeout for the sleep on `fds`, or None for no limit."""
        return None if self._due is None else self._due - time.monotonic()

    def advance(self) -> T | None:
        """Resume the wait if one of `fds` is readable or the timeout is over.

        Return the wait's result if it has ended, and otherwise None.
        """
        woken = poll_readable(self.fds, 0) if self.fds else []
        if not woken and (self._due is None or time.monotonic() < self._due):
            return None
        try:
            sleep = self._wait.send(woken) if self._begun else next(self._wait)
        except StopIteration as finished:
            result: T = finished.value
            return result
        self._begun, self.fds = True, sleep.fds
        self._due = None if sleep.seconds is None else time.monotonic() + sleep.seconds
        return None

    def withdraw(self) -> None:
        """Abandon the wait. If it was waiting for a lease, its request leaves the queue."""
        self._wait.close()
