"""Waiting in the queue for a grant.

A waiter sleeps on the FIFOs of the leases and waiters that block it, and tries again when one of them ends.
Of the waiters that ask for the same devices and CPUs, in whatever amounts, only the first watches the leases.
Each of the others watches one before it, so a freed device wakes a few of them however long the queue is.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

from hwlease._base.units import format_duration
from hwlease._base.waits import Sleep, Wait
from hwlease.engine.queue.acquisition import Acquisition, Blocked, Detail, Granted
from hwlease.engine.queue.predecessor import Predecessor, PredecessorSearch
from hwlease.engine.queue.reasons import describe_turn
from hwlease.engine.store import queue_entries
from hwlease.engine.store.fifo_watcher import FifoWatcher
from hwlease.engine.store.format1 import request_fields
from hwlease.engine.store.held_grant import lease_ids
from hwlease.engine.store.model import WaiterRecord
from hwlease.errors import Error, Timeout, Unsatisfiable

T = TypeVar("T")

_FIRST_RETRY_S = 0.001
"""A killed holder's FIFO can close just before its claims end, so a waiter that woke retries soon."""
_FIRST_REREAD_S = 0.25
"""The shortest pause between retries that read the hardware. A driver is slow to notice a job's end."""
_SLOWEST_RETRY_S = 2.0
_UNWATCHED_RETRY_S = 0.1
"""How often a waiter retries if it could not watch every FIFO."""
_MOST_LEASES_AT_ARRIVAL = 2048
"""This limit keeps a waiter's record small. It is part of the store's format."""
_FAILED_READINGS_TOLERATED = 2


class Stopped(Error):
    """`hwlease stop` took the request out of the queue."""

    exit_code = 143


def timed_out(blocked: Blocked, seconds: float) -> Timeout:
    """Return the error for a request that was still blocked after this many seconds."""
    within = f"within {format_duration(seconds)}" if seconds else "at once"
    return Timeout(f"not granted {within}: {blocked.explanation}. Wait longer, or ask for less.")


def wait(
    acquisition: Acquisition,
    blocked: Blocked,
    deadline: float | None,
    on_queued: Callable[[Blocked], None] | None,
) -> Wait[Granted | Blocked]:
    """Join the queue, and wait for a grant. At the deadline, return the last `Blocked` outcome instead.

    `on_queued` is called once the request is in the queue. Raises `Stopped` and `Unsatisfiable`.
    """
    with closing(_Waiter(acquisition, blocked, math.inf if deadline is None else deadline)) as waiter:
        acquisition.on_abandon(waiter.close)
        waiter.join()
        if on_queued:
            on_queued(blocked)
        return (yield from waiter.until_granted())


class _Waiter:
    """One request while it is in the queue."""

    def __init__(self, acquisition: Acquisition, blocked: Blocked, deadline: float) -> None:
        self._acquisition, self._store = acquisition, acquisition.store
        self._blocked, self._deadline = blocked, deadline
        request, demand = acquisition.request, blocked.candidates.demand
        listing = self._store.listing()
        leases_at_arrival = sorted(lease_ids(listing))[:_MOST_LEASES_AT_ARRIVAL]
        waiter = WaiterRecord(
            owner=acquisition.owner,
            uid=os.geteuid(),
            demand=demand,
            request=request_fields(
                device_count=demand.device_count,
                device_ids=request.device_ids,
                backend=request.backend,
                memory=request.memory,
                cpus=request.cpus,
                allow=request.allow,
                time_limit_s=request.time_limit_s,
            ),
            reason=blocked.reason,
            blocked_from_outside=blocked.blocked_from_outside,
            leases_at_arrival=leases_at_arrival,
        )
        self._own = queue_entries.OwnQueueEntry(self._store, waiter, listing)
        self._search = PredecessorSearch(self._store)
        self._watcher = FifoWatcher(self._store)
        self._earlier: Sequence[queue_entries.QueueEntry] = ()
        self._failed_readings = 0

    def join(self) -> None:
        self._own.publish()

    def close(self) -> None:
        self._own.close()
        self._watcher.close()

    def until_granted(self) -> Wait[Granted | Blocked]:
        retry_s = _FIRST_RETRY_S
        self._list_earlier()
        while True:
            while time.monotonic() < self._deadline and (predecessor := self._find_predecessor()):
                with closing(predecessor.fifo):
                    yield from self._sleep_behind(predecessor)
                retry_s = _FIRST_RETRY_S
                self._list_earlier()
            if granted := (yield from self._try()):
                return granted
            if time.monotonic() >= self._deadline:
                return self._blocked
            self._watcher.watch(
                self._list_earlier(), self._blocked.candidates.demand, self._blocked.consulted
            )
            ended = yield from self._sleep(self._watcher.fds, self._pause_s(retry_s))
            if self._watcher.forget(ended):
                # A waiter's FIFO has closed. That waiter may still be queued, under a new FIFO name.
                self._list_earlier()
            retry_s = _FIRST_RETRY_S if ended else min(4 * retry_s, _SLOWEST_RETRY_S)

    def _list_earlier(self) -> list[str]:
        """Remember the waiters ahead of this one, and return the store's listing.

        New waiters join at the back, so the list can only shrink while we sleep. We therefore need not list
        the store again when a device is freed.
        """
        listing = self._store.listing()
        self._earlier = queue_entries.read_queue(self._store, ahead_of=self._own.entry, listing=listing)
        return listing

    def _find_predecessor(self) -> Predecessor | None:
        return self._search.find(self._earlier, self._own.entry, self._blocked)

    def _sleep_behind(self, predecessor: Predecessor) -> Wait[None]:
        self._watcher.close()
        # Drop the list while we sleep. Otherwise a program with N waiters would hold N copies of the queue.
        self._earlier = ()
        if predecessor.record:
            # The reason from the last attempt, such as "0 are free", would go out of date.
            reason = describe_turn(self._blocked.wanted, predecessor.record)
            self._own.update(self._blocked.candidates.demand, reason, blocked_from_outside=False)
        yield from self._sleep([predecessor.fifo.fd], math.inf, predecessor)

    def _pause_s(self, retry_s: float) -> float:
        """Return how long to sleep before trying again, if no FIFO wakes us first."""
        if self._blocked.retry_reads_hardware:
            retry_s = max(retry_s, _FIRST_REREAD_S)
        if self._blocked.consulted:
            # An earlier waiter may become suspended, which lets us pass it but closes no FIFO.
            retry_s = min(retry_s, queue_entries.TICK_S)
        return retry_s if self._watcher.complete else min(retry_s, _UNWATCHED_RETRY_S)

    def _try(self) -> Wait[Granted | None]:
        """Try for a grant. If the request is still blocked, update its record and return None."""
        latest, after_s = self._acquisition.readings.latest, self._blocked.reread_after_s
        reread = latest is not None and after_s is not None and time.monotonic() > latest.ended + after_s
        detail: Detail = "holders" if time.monotonic() >= self._deadline else "reason"
        try:
            outcome = yield from self._tick_during(
                self._acquisition.try_once(self._earlier, explain=detail, reread=reread)
            )
        except Unsatisfiable:
            # A driver may fail once and then recover, so the request keeps its position for a few more tries.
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
            self._own.update(outcome.candidates.demand, outcome.reason, outcome.blocked_from_outside)
            return None
        return outcome

    def _sleep(
        self, fds: Sequence[int], seconds: float, predecessor: Predecessor | None = None
    ) -> Wait[Sequence[int]]:
        """Sleep until a descriptor is ready or the time is up, and return the ready descriptors.

        The sleep also ends if `predecessor` may be passed, or if this waiter's files had to be restored.
        """
        until = min(time.monotonic() + seconds, self._deadline)
        while True:
            ended = yield Sleep(fds, min(until - time.monotonic(), self._own.next_tick_s))
            if self._tick():
                self._list_earlier()
                return ended
            if ended or time.monotonic() >= until or (predecessor and predecessor.may_be_passed()):
                return ended

    def _tick_during(self, attempt: Wait[T]) -> Wait[T]:
        """Run an attempt and keep ticking meanwhile, so that a slow probe does not make us look suspended."""
        with closing(attempt):
            try:
                fds, seconds = next(attempt)
                while True:
                    until = time.monotonic() + (math.inf if seconds is None else seconds)
                    while True:
                        ready = yield Sleep(fds, min(until - time.monotonic(), self._own.next_tick_s))
                        self._tick()
                        if ready or time.monotonic() >= until:
                            break
                    fds, seconds = attempt.send(ready)
            except StopIteration as finished:
                result: T = finished.value
                return result

    def _tick(self) -> bool:
        """If a tick is due, obey `hwlease stop` or touch our FIFO. Return True if our files were restored."""
        if self._own.next_tick_s > 0:
            return False
        if self._store.is_asked_to_stop(self._acquisition.owner.id):
            self._store.forget_stop(self._acquisition.owner.id)
            raise Stopped("taken out of the queue by `hwlease stop`")
        return self._own.tick()
