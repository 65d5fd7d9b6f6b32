"""Waiting for a grant: asleep, on the FIFOs of those whose end could change something.

Of the waiters who ask the same, only the first watches the holders. Each other one sleeps on its
predecessor, so a hand-off wakes two processes however long the queue is.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from hwlease._base.descriptors import CloseOnForkFd
from hwlease._base.units import format_duration
from hwlease._base.waits import Sleep, Wait
from hwlease.engine.placement.request import Request
from hwlease.engine.queue.acquisition import Acquisition, Blocked, Detail, Granted
from hwlease.engine.store import queue_entries
from hwlease.engine.store.directory import HOLDER, WAITER
from hwlease.engine.store.fifo_watcher import FifoWatcher
from hwlease.engine.store.format1 import WaiterRecord
from hwlease.engine.store.held_grant import fifo_tag, holder_ids
from hwlease.errors import Error, Timeout, Unsatisfiable

T = TypeVar("T")

_FIRST_RETRY_S = 0.001
"""A killed holder's FIFO can signal before its claims are gone, so retries follow a fruitless wake."""
_FIRST_REREAD_S = 0.25
"""A driver takes a moment to notice that a job has ended."""
_SLOWEST_RETRY_S = 2.0
_UNWATCHED_RETRY_S = 0.1
_MOST_LEASES_AT_ARRIVAL = 2048
_FAILED_READINGS_TOLERATED = 2


class Stopped(Error):
    """Taken out of the queue by `hwlease stop`."""

    exit_code = 143


def timed_out(blocked: Blocked, seconds: float) -> Timeout:
    within = f"within {format_duration(seconds)}" if seconds else "at once"
    return Timeout(f"not granted {within}: {blocked.explanation}. Wait longer, or ask for less.")


def wait(
    acquisition: Acquisition,
    blocked: Blocked,
    deadline: float | None,
    on_queued: Callable[[Blocked], None] | None,
) -> Wait[Granted | Blocked]:
    """Join the queue, and stay until granted or until the deadline."""
    with closing(_Wait(acquisition, blocked, math.inf if deadline is None else deadline)) as waiting:
        if on_queued:
            on_queued(blocked)
        return (yield from waiting.until_granted())


class _Wait:
    def __init__(self, acquisition: Acquisition, blocked: Blocked, deadline: float) -> None:
        self._acquisition, self._store, self._blocked, self._deadline = (
            acquisition,
            acquisition.store,
            blocked,
            deadline,
        )
        leases_at_arrival = sorted(holder_ids(self._store.names()))[:_MOST_LEASES_AT_ARRIVAL]
        asked = _as_posted(acquisition.request, blocked)
        demand = blocked.candidates.demand
        waiter = WaiterRecord(
            acquisition.owner,
            os.geteuid(),
            demand,
            asked,
            blocked.reason,
            blocked.blocked_from_outside,
            leases_at_arrival,
        )
        self._entry, self._watcher = (
            queue_entries.OwnQueueEntry(self._store, waiter),
            FifoWatcher(self._store),
        )
        self._earlier: Sequence[queue_entries.QueueEntry] = ()
        self._failed_readings = 0

    def close(self) -> None:
        self._entry.close()
        self._watcher.close()

    def until_granted(self) -> Wait[Granted | Blocked]:
        retry_s = _FIRST_RETRY_S
        self._look_ahead()
        while True:
            while time.monotonic() < self._deadline and (predecessor := self._predecessor()):
                self._watcher.close()
                self._earlier = ()  # or a long queue would hold a copy of itself for each waiter
                with closing(predecessor):
                    yield from self._sleep([predecessor.fd], math.inf, unless_stopped=predecessor)
                retry_s = _FIRST_RETRY_S
                self._look_ahead()
            if granted := (yield from self._try()):
                return granted
            if time.monotonic() >= self._deadline:
                return self._blocked
            self._watcher.watch(self._worth_watching(self._look_ahead()))
            ended = yield from self._sleep(self._watcher.fds, self._pause_s(retry_s))
            if any(name.startswith(WAITER) for name in self._watcher.forget(ended)):
                self._look_ahead()  # it may only have posted itself under another name
            retry_s = _FIRST_RETRY_S if ended else min(4 * retry_s, _SLOWEST_RETRY_S)

    def _look_ahead(self) -> list[str]:
        """Nobody joins ahead, so this holds across a sleep, and a hand-off needs no listing."""
        names = self._store.names()
        self._earlier = queue_entries.entries(names, before=self._entry.place)
        return names

    def _predecessor(self) -> CloseOnForkFd | None:
        for place in reversed(self._earlier):
            if place.demand_digest == self._entry.place.demand_digest and (
                fifo := queue_entries.watch(self._store, place)
            ):
                if not queue_entries.is_suspended(fifo):
                    return fifo
                fifo.close()
        return None

    def _worth_watching(self, names: Sequence[str]) -> list[str]:
        demand = self._blocked.candidates.demand
        useful = tuple(
            f"{HOLDER}{each}." for each in ("dc", *fifo_tag(demand.device_count, demand.cpu_count))
        )
        return [name for name in names if name.startswith(useful)] + [p.file for p in self._blocked.consulted]

    def _pause_s(self, retry_s: float) -> float:
        if self._blocked.costly_to_retry:
            retry_s = max(retry_s, _FIRST_REREAD_S)
        if self._blocked.consulted:  # one of them may be stopped by now
            retry_s = min(retry_s, queue_entries.TICK_S)
        return retry_s if self._watcher.complete else min(retry_s, _UNWATCHED_RETRY_S)

    def _try(self) -> Wait[Granted | None]:
        latest, after_s = self._acquisition.readings.latest, self._blocked.reread_after_s
        reread = latest is not None and after_s is not None and time.monotonic() > latest.ended + after_s
        detail: Detail = "culprits" if time.monotonic() >= self._deadline else "reason"
        try:
            outcome = yield from self._ticking(
                self._acquisition.try_once(self._earlier, explain=detail, reread=reread)
            )
        except Unsatisfiable:
            # One bad answer from a driver should not cost a place in the queue.
            self._failed_readings += 1
            if (
                self._failed_readings > _FAILED_READINGS_TOLERATED
                or not self._acquisition.readings.has_real_hardware
            ):
                raise
            yield from self._sleep((), _SLOWEST_RETRY_S)
            return None
        self._failed_readings = 0
        if isinstance(outcome, Blocked):
            self._blocked = outcome
            self._entry.update(outcome.candidates.demand, outcome.reason, outcome.blocked_from_outside)
            return None
        return outcome

    def _sleep(
        self, fds: Sequence[int], seconds: float, unless_stopped: CloseOnForkFd | None = None
    ) -> Wait[Sequence[int]]:
        until = min(time.monotonic() + seconds, self._deadline)
        while True:
            ended = yield Sleep(fds, min(until - time.monotonic(), self._entry.next_tick_s))
            if self._tick():
                self._look_ahead()
                return ended
            if (
                ended
                or time.monotonic() >= until
                or (unless_stopped and queue_entries.is_suspended(unless_stopped))
            ):
                return ended

    def _ticking(self, steps: Wait[T]) -> Wait[T]:
        """Keep showing life through a slow probe."""
        with closing(steps):
            try:
                fds, seconds = next(steps)
                while True:
                    until = time.monotonic() + (math.inf if seconds is None else seconds)
                    while True:
                        ready = yield Sleep(fds, min(until - time.monotonic(), self._entry.next_tick_s))
                        self._tick()
                        if ready or time.monotonic() >= until:
                            break
                    fds, seconds = steps.send(ready)
            except StopIteration as finished:
                result: T = finished.value
                return result

    def _tick(self) -> bool:
        """True if the store had lost this waiter."""
        if self._entry.next_tick_s > 0:
            return False
        if self._store.is_asked_to_stop(self._acquisition.owner.id):
            self._store.forget_stop(self._acquisition.owner.id)
            raise Stopped("taken out of the queue by `hwlease stop`")
        return self._entry.tick()


def _as_posted(request: Request, blocked: Blocked) -> dict[str, Any]:
    asked = {
        "device_ids": list(request.device_ids),
        "backend": request.backend,
        "memory": request.memory,
        "cpus": request.cpus,
        "allow": sorted(request.allow),
        "time_limit_s": request.time_limit_s,
    }
    return {"devices": blocked.candidates.demand.device_count} | {
        name: value for name, value in asked.items() if value
    }
