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

from hwlease._base.descriptors import Descriptor
from hwlease._base.units import format_duration
from hwlease._base.waits import Sleep, Steps
from hwlease.engine.placement.request import Request
from hwlease.engine.queue.acquisition import Detail, Lost, Seeker, Won
from hwlease.engine.store import queue_entries as queue
from hwlease.engine.store.directory import HOLDER, WAITER
from hwlease.engine.store.fifo_watcher import Lookout
from hwlease.engine.store.format1 import Waiter
from hwlease.engine.store.held_grant import holder_ids, kinds
from hwlease.errors import Error, Timeout, Unsatisfiable

T = TypeVar("T")

_FIRST_RETRY_S = 0.001
"""A killed holder's FIFO can signal before its claims are gone, so retries follow a fruitless wake."""
_FIRST_REREAD_S = 0.25
"""A driver takes a moment to notice that a job has ended."""
_SLOWEST_RETRY_S = 2.0
_UNWATCHED_RETRY_S = 0.1
_MOST_BLOCKERS = 2048
_FAILED_READINGS_TOLERATED = 2


class Stopped(Error):
    """Taken out of the queue by `hwlease stop`."""

    exit_code = 143


def timed_out(lost: Lost, seconds: float) -> Timeout:
    within = f"within {format_duration(seconds)}" if seconds else "at once"
    return Timeout(f"not granted {within}: {lost.explanation}. Wait longer, or ask for less.")


def wait(
    seeker: Seeker, lost: Lost, deadline: float | None, on_queued: Callable[[Lost], None] | None
) -> Steps[Won | Lost]:
    """Join the queue, and stay until granted or until the deadline."""
    with closing(_Wait(seeker, lost, math.inf if deadline is None else deadline)) as waiting:
        if on_queued:
            on_queued(lost)
        return (yield from waiting.until_granted())


class _Wait:
    def __init__(self, seeker: Seeker, lost: Lost, deadline: float) -> None:
        self._seeker, self._store, self._lost, self._deadline = seeker, seeker.store, lost, deadline
        blockers = sorted(holder_ids(self._store.names()))[:_MOST_BLOCKERS]
        asked = _as_posted(seeker.request, lost)
        want = lost.candidates.want
        waiter = Waiter(seeker.about, os.geteuid(), want, asked, lost.reason, lost.hopeless, blockers)
        self._ticket, self._lookout = queue.Ticket(self._store, waiter), Lookout(self._store)
        self._earlier: Sequence[queue.Place] = ()
        self._failed_readings = 0

    def close(self) -> None:
        self._ticket.close()
        self._lookout.close()

    def until_granted(self) -> Steps[Won | Lost]:
        retry_s = _FIRST_RETRY_S
        self._look_ahead()
        while True:
            while time.monotonic() < self._deadline and (predecessor := self._predecessor()):
                self._lookout.close()
                self._earlier = ()  # or a long queue would hold a copy of itself for each waiter
                with closing(predecessor):
                    yield from self._sleep([predecessor.fd], math.inf, unless_stopped=predecessor)
                retry_s = _FIRST_RETRY_S
                self._look_ahead()
            if won := (yield from self._try()):
                return won
            if time.monotonic() >= self._deadline:
                return self._lost
            self._lookout.watch(self._worth_watching(self._look_ahead()))
            ended = yield from self._sleep(self._lookout.fds, self._pause_s(retry_s))
            if any(name.startswith(WAITER) for name in self._lookout.forget(ended)):
                self._look_ahead()  # it may only have posted itself under another name
            retry_s = _FIRST_RETRY_S if ended else min(4 * retry_s, _SLOWEST_RETRY_S)

    def _look_ahead(self) -> list[str]:
        """Nobody joins ahead, so this holds across a sleep, and a hand-off needs no listing."""
        names = self._store.names()
        self._earlier = queue.places(names, before=self._ticket.place)
        return names

    def _predecessor(self) -> Descriptor | None:
        for place in reversed(self._earlier):
            if place.shape == self._ticket.place.shape and (fifo := queue.watch(self._store, place)):
                if not queue.is_stopped(fifo):
                    return fifo
                fifo.close()
        return None

    def _worth_watching(self, names: Sequence[str]) -> list[str]:
        want = self._lost.candidates.want
        useful = tuple(f"{HOLDER}{each}." for each in ("dc", *kinds(want.device_count, want.cpu_count)))
        return [name for name in names if name.startswith(useful)] + [p.file for p in self._lost.consulted]

    def _pause_s(self, retry_s: float) -> float:
        if self._lost.costly_to_retry:
            retry_s = max(retry_s, _FIRST_REREAD_S)
        if self._lost.consulted:  # one of them may be stopped by now
            retry_s = min(retry_s, queue.TICK_S)
        return retry_s if self._lookout.complete else min(retry_s, _UNWATCHED_RETRY_S)

    def _try(self) -> Steps[Won | None]:
        latest, after_s = self._seeker.survey.latest, self._lost.reread_after_s
        reread = latest is not None and after_s is not None and time.monotonic() > latest.ended + after_s
        detail: Detail = "culprits" if time.monotonic() >= self._deadline else "reason"
        try:
            outcome = yield from self._ticking(
                self._seeker.try_once(self._earlier, explain=detail, reread=reread)
            )
        except Unsatisfiable:
            # One bad answer from a driver should not cost a place in the queue.
            self._failed_readings += 1
            if self._failed_readings > _FAILED_READINGS_TOLERATED or not self._seeker.survey.changes:
                raise
            yield from self._sleep((), _SLOWEST_RETRY_S)
            return None
        self._failed_readings = 0
        if isinstance(outcome, Lost):
            self._lost = outcome
            self._ticket.update(outcome.candidates.want, outcome.reason, outcome.hopeless)
            return None
        return outcome

    def _sleep(
        self, fds: Sequence[int], seconds: float, unless_stopped: Descriptor | None = None
    ) -> Steps[Sequence[int]]:
        until = min(time.monotonic() + seconds, self._deadline)
        while True:
            ended = yield Sleep(fds, min(until - time.monotonic(), self._ticket.next_tick_s))
            if self._tick():
                self._look_ahead()
                return ended
            if ended or time.monotonic() >= until or (unless_stopped and queue.is_stopped(unless_stopped)):
                return ended

    def _ticking(self, steps: Steps[T]) -> Steps[T]:
        """Keep showing life through a slow probe."""
        with closing(steps):
            try:
                fds, seconds = next(steps)
                while True:
                    until = time.monotonic() + (math.inf if seconds is None else seconds)
                    while True:
                        ready = yield Sleep(fds, min(until - time.monotonic(), self._ticket.next_tick_s))
                        self._tick()
                        if ready or time.monotonic() >= until:
                            break
                    fds, seconds = steps.send(ready)
            except StopIteration as finished:
                result: T = finished.value
                return result

    def _tick(self) -> bool:
        """True if the store had lost this waiter."""
        if self._ticket.next_tick_s > 0:
            return False
        if self._store.is_asked_to_stop(self._seeker.about.id):
            self._store.forget_stop(self._seeker.about.id)
            raise Stopped("taken out of the queue by `hwlease stop`")
        return self._ticket.tick()


def _as_posted(request: Request, lost: Lost) -> dict[str, Any]:
    asked = {
        "device_ids": list(request.device_ids),
        "backend": request.backend,
        "memory": request.memory,
        "cpus": request.cpus,
        "allow": sorted(request.allow),
        "time_limit_s": request.time_limit_s,
    }
    return {"devices": lost.candidates.want.device_count} | {
        name: value for name, value in asked.items() if value
    }
