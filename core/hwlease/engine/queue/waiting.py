"""Waiting in the queue for a grant.

A waiter sleeps on the FIFOs of the leases and waiters that block it, and tries again when one of them ends.
Among waiters that compete for the same devices and CPUs, only the first watches the leases. Each of the
others watches an earlier waiter, its predecessor. So a freed device wakes only a few waiters, however long
the queue is.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from hwlease._base.units import format_duration
from hwlease._base.waits import Sleep, Wait, together
from hwlease.engine.policy.fairness import is_alike
from hwlease.engine.queue.acquisition import NO_ANSWER, Acquisition, Blocked, Detail, Granted
from hwlease.engine.queue.faults import OUTAGE
from hwlease.engine.queue.own_outage import OwnOutage
from hwlease.engine.queue.places import PassCounter, place_for
from hwlease.engine.queue.predecessor import Predecessor, PredecessorSearch
from hwlease.engine.queue.reasons import describe_turn
from hwlease.engine.queue.shown_request import shown_request
from hwlease.engine.readings.cache import Reading
from hwlease.engine.store import queue_entries
from hwlease.engine.store.arrivals import Arrival, may_have_been_passed
from hwlease.engine.store.directory import Store
from hwlease.engine.store.fifo_watcher import FifoWatcher
from hwlease.engine.store.format1 import read_waiter
from hwlease.engine.store.held_grant import lease_ids
from hwlease.engine.store.model import WaiterRecord
from hwlease.errors import Error, Timeout

_FIRST_RETRY_S = 0.001
"""A waiter retries this soon after it wakes, as a killed job's FIFO can close just before its locks end."""
_FIRST_REREAD_S = 0.25
"""The shortest pause between retries that read the hardware. A driver shows an ended job for a while."""
_SLOWEST_RETRY_S = 2.0
_AFTER_STALL_S = 0.05
"""How long a waiter pauses after it has been unable to run, for example because its event loop was blocked.

Earlier waiters in the same event loop were stalled too, and look suspended until they have run again. Without
the pause, this waiter would pass them.
"""
_UNWATCHED_RETRY_S = 0.1
"""How often a waiter retries if it could not watch every FIFO."""
_MOST_LEASES_AT_ARRIVAL = 2048
"""The most lease ids that a waiter's record lists. The store's format sets this, to keep the record small."""
_READ_AHEAD_FOR_READINGS, _LONGEST_READ_AHEAD_S = 30, 60
"""On a slow driver, a new waiter keeps its reading recent, so that it can take a freed device at once.

The waiter does so for the duration of 30 readings, and at most 60 s. After a longer wait, the delay of one
reading before the grant hardly matters, and avoiding it is not worth the constant driver calls.
"""
_SHORT_FAULT_S = 5
"""If a waiter's devices have been gone for this long, later requests may pass that waiter."""
_RECHECK_OUTAGE_S = 30
"""How often a waiter whose driver has failed asks the driver again, while it sleeps behind a predecessor."""
_MOST_RECORDS_SEARCHED = 16
"""How many records a waiter that has timed out reads, to name the earlier waiter that it was behind."""


class Stopped(Error):
    """`hwlease stop` took the request out of the queue."""

    exit_code = 143

    def __init__(self, message: str, stopped_by: str | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.stopped_by, self.reason = stopped_by, reason


def raise_if_stopped(store: Store, request_id: str) -> None:
    """If a request that waits has been asked to stop, remove the stop request and raise `Stopped`."""
    if not store.is_asked_to_stop(request_id):
        return
    from hwlease.engine.store.stop_requests import read_stop_request

    if request := read_stop_request(store, request_id):
        store.forget_stop(request_id)
        raise Stopped(f"taken out of the queue with `hwlease stop` {request.describe()}", *request)


def timed_out(blocked: Blocked, seconds: float) -> Timeout:
    """Return the error for a request that was still blocked after this many seconds."""
    within = f"within {format_duration(seconds)}" if seconds else "at once"
    return Timeout(f"not granted {within}: {blocked.explanation}. Wait longer, or ask for less.")


def wait(
    acquisition: Acquisition,
    blocked: Blocked,
    on_queued: Callable[[Blocked], None],
    on_fault: Callable[[str], None] | None,
) -> Wait[Granted | Blocked]:
    """Join the queue, and wait for a grant. At the deadline, return the last `Blocked` outcome instead.

    `on_queued` is called once the request is in the queue. After that, `on_fault` is called with the reason
    each time that the driver or a device fails. Raises `Stopped` and `Unsatisfiable`.
    """
    with closing(_Waiter(acquisition, blocked, on_fault)) as waiter:
        acquisition.on_abandon(waiter.close)
        waiter.join()
        on_queued(blocked)
        outcome = yield from waiter.until_granted()
        # `hwlease stop --all` frees devices by ending jobs. A waiter that it stopped must not take them.
        raise_if_stopped(acquisition.store, acquisition.owner.id)
        return outcome


class _Waiter:
    """One request while it is in the queue."""

    def __init__(
        self, acquisition: Acquisition, blocked: Blocked, on_fault: Callable[[str], None] | None
    ) -> None:
        self._acquisition, self._store = acquisition, acquisition.store
        self._blocked, self._deadline, self._on_fault = blocked, acquisition.deadline, on_fault
        demand = blocked.candidates.demand
        listing = self._store.listing()
        leases_at_arrival = sorted(lease_ids(listing))[:_MOST_LEASES_AT_ARRIVAL]
        waiter = WaiterRecord(
            owner=acquisition.owner,
            uid=os.geteuid(),
            demand=demand,
            request=shown_request(acquisition.request, blocked.candidates),
            reason=blocked.reason,
            blocked_from_outside=blocked.blocked_from_outside,
            leases_at_arrival=leases_at_arrival,
            gives_way=True,
        )
        place = place_for(self._store, demand, listing)
        self._own = queue_entries.OwnQueueEntry(self._store, waiter, listing, place)
        self._arrival = Arrival(self._store)
        self._passes = PassCounter(self._store)
        self._search = PredecessorSearch(self._store)
        self._watcher = FifoWatcher(self._store)
        self._earlier: Sequence[queue_entries.QueueEntry] = ()
        self._listed_at = -math.inf
        self._joined_at = self._fault_since = time.monotonic()
        self._own_outage = OwnOutage(self._store)
        self._predecessor_had_outage = False
        self._recheck_outage_at = self._joined_at + _RECHECK_OUTAGE_S

    def join(self) -> None:
        self._arrival.announce()
        self._own.publish()

    def close(self) -> None:
        self._own.close()
        self._arrival.end()
        self._watcher.close()

    def until_granted(self) -> Wait[Granted | Blocked]:
        retry_s, has_real_hardware = _FIRST_RETRY_S, self._acquisition.readings.has_real_hardware
        last = queue_entries.last_entry(self._store, self._list_earlier())
        self._arrival.note_joined(is_last=last == self._own.entry)
        while True:
            while time.monotonic() < self._deadline and (predecessor := self._find_predecessor()):
                with closing(predecessor.fifo):
                    if not (has_real_hardware and self._must_ask_driver(predecessor)):
                        yield from self._sleep_behind(predecessor)
                    elif granted := (yield from self._try(reread=True)):
                        return granted
                retry_s = _FIRST_RETRY_S
                self._list_earlier()
                # A lease may have ended unseen while we slept. If the driver still shows its job's memory,
                # do not mistake that for a process outside hwlease.
                self._acquisition.assume_just_leased(self._blocked.candidates.devices)
            if granted := (yield from self._try()):
                return granted
            if time.monotonic() >= self._deadline:
                return self._blocked
            self._watch_blockers()
            ended = yield from self._sleep(self._watcher.fds, self._pause_s(retry_s))
            self._watcher.forget(ended)
            # The first waiter skips the listing unless a request may have gone ahead of it. Listing a long
            # queue would be most of the delay before it takes a freed device.
            if self._earlier or may_have_been_passed(self._store, self._listed_at):
                self._list_earlier()
            retry_s = _FIRST_RETRY_S if ended else min(4 * retry_s, _SLOWEST_RETRY_S)

    def _list_earlier(self) -> list[str]:
        """List the store again, remember the waiters that are ahead of us now, and return the listing."""
        self._listed_at, listing = time.monotonic(), self._store.listing()
        self._earlier = queue_entries.read_queue(self._store, ahead_of=self._own.entry, listing=listing)
        self._own.note_waiters_ahead(len(self._earlier))
        self._passes.count(self._earlier)
        if self._passes.is_used_up:
            self._own.stop_giving_way()
        return listing

    def _watch_blockers(self) -> None:
        self._watcher.watch(self._list_earlier(), self._blocked.candidates.demand, self._blocked.consulted)

    def _find_predecessor(self) -> Predecessor | None:
        if self._blocked.may_pass_soon:
            return None
        return self._search.find(self._earlier, self._own.entry, self._blocked)

    def _must_ask_driver(self, predecessor: Predecessor) -> bool:
        """Return whether to ask the driver now, instead of sleeping behind the predecessor.

        If the predecessor reports a failed driver, the fault may be confined to its container. We check, and
        the predecessor learns the answer from our record (see `OwnOutage`).
        """
        if self._blocked.fault == "driver":
            return time.monotonic() >= self._recheck_outage_at
        had_outage = self._predecessor_had_outage
        self._predecessor_had_outage = predecessor.reports_outage()
        return self._predecessor_had_outage and not had_outage

    def _sleep_behind(self, predecessor: Predecessor) -> Wait[None]:
        self._watcher.close()
        # Drop the list while we sleep. Otherwise a program with N waiters would hold N copies of the queue.
        self._earlier = ()
        seconds = math.inf
        if self._blocked.fault == "driver":
            seconds = self._recheck_outage_at - time.monotonic()
        elif predecessor.record:
            # We make no attempts while we sleep, so replace a reason such as "0 are free", which would age.
            reason = describe_turn(self._blocked.wanted, predecessor.record)
            self._own.update(self._blocked.candidates.demand, reason, blocked_from_outside=False)
        yield from self._sleep([predecessor.fifo.fd], seconds, predecessor)

    def _pause_s(self, retry_s: float) -> float:
        """Return how long to sleep before trying again, if no FIFO wakes us first."""
        retry_s = min(retry_s, max(_FIRST_RETRY_S, self._next_reading_at() - time.monotonic()))
        if self._blocked.retry_reads_hardware:
            retry_s = max(retry_s, _FIRST_REREAD_S)
        if self._blocked.consulted:
            # We may pass an earlier waiter once it is suspended. Nothing wakes us for that, so poll.
            retry_s = min(retry_s, queue_entries.TICK_S)
        return retry_s if self._watcher.complete else min(retry_s, _UNWATCHED_RETRY_S)

    @property
    def _latest_reading(self) -> Reading:
        latest = self._acquisition.readings.latest
        assert latest
        return latest

    def _next_reading_at(self) -> float:
        """Return the monotonic time at which to read the hardware even if no lease has ended."""
        latest = self._latest_reading
        due, took_s = latest.ended + self._blocked.reread_after_s, latest.took_s
        read_ahead_s = min(_READ_AHEAD_FOR_READINGS * took_s, _LONGEST_READ_AHEAD_S)
        if self._acquisition.may_reuse(latest) and time.monotonic() < self._joined_at + read_ahead_s:
            # Start the next reading so that it ends `margin_s` before the latest reading stops being recent.
            # But leave at least `pause_s` between readings, so that the driver is not called without a break.
            margin_s = pause_s = min(max(took_s, 0.1), 1)
            in_time = latest.recent_until - took_s - margin_s
            due = min(due, max(in_time, max(latest.ended, self._joined_at) + pause_s))
        return due

    def _try(self, reread: bool = False) -> Wait[Granted | None]:
        """Try for a grant. If the request is still blocked, update its record and return None."""
        is_last = time.monotonic() >= self._deadline
        reread = not is_last and (reread or time.monotonic() >= self._next_reading_at())
        detail: Detail = "holders" if is_last else "reason"
        attempt = self._acquisition.try_once(self._earlier, explain=detail, reread=reread)
        [outcome] = (yield from together([attempt, self._meanwhile()], enough=1)).values()
        if isinstance(outcome, Blocked):
            self._publish(outcome)
        elif outcome is None:
            self._explain_unfinished_reading(was_due=reread)
        return outcome if isinstance(outcome, Granted) else None

    def _explain_unfinished_reading(self, was_due: bool) -> None:
        """Correct the message for a request that has timed out in the middle of a reading.

        `was_due` says that the reading was only a routine check. Any other reading began because leases had
        stopped blocking the request, so a message that names their holders would be wrong.
        """
        if was_due or self._blocked.fault:
            return
        records = (read_waiter(self._store, entry.id) for entry in self._earlier[:_MOST_RECORDS_SEARCHED])
        demand = self._blocked.candidates.demand
        if first := next((record for record in records if record and is_alike(record.demand, demand)), None):
            outage = f", and {first.reason}" if first.reason.startswith(OUTAGE) else ""
            reason = describe_turn(self._blocked.wanted, first) + outage
            self._blocked = self._blocked._replace(reason=reason, holders="")
        elif not self._blocked.retry_reads_hardware:
            self._blocked = self._blocked._replace(reason=NO_ANSWER, holders="")

    def _meanwhile(self) -> Wait[Granted | None]:
        """During a reading, keep our queue entry alive, and take a freed device if the last reading allows.

        This returns None at the deadline, so that a hung driver cannot make the request outstay its limit.
        """
        retry_s = math.inf
        if not self._watcher.fds:
            # We have just joined or slept behind another waiter, so a lease may have ended unseen.
            self._watch_blockers()
            retry_s = _FIRST_RETRY_S
        while time.monotonic() < self._deadline:
            if ended := (yield from self._sleep(self._watcher.fds, retry_s)):
                self._watcher.forget(ended)
                self._list_earlier()
            retry_s = _FIRST_RETRY_S if ended else 4 * retry_s
            if granted := (yield from self._acquisition.try_with_latest(self._earlier)):
                return granted
        return None

    def _publish(self, blocked: Blocked) -> None:
        """Remember why the request is blocked, and write it into the waiter's record."""
        is_new_fault = blocked.fault and blocked.fault != self._blocked.fault
        self._blocked, demand = blocked, blocked.candidates.demand
        self._recheck_outage_at = time.monotonic() + _RECHECK_OUTAGE_S
        if is_new_fault:
            self._fault_since, self._own_outage = time.monotonic(), OwnOutage(self._store)
            if self._on_fault:
                self._on_fault(blocked.reason)
        may_be_passed = blocked.blocked_from_outside
        if blocked.fault == "devices":
            may_be_passed = time.monotonic() > self._fault_since + _SHORT_FAULT_S
        elif blocked.fault == "driver" and self._own_outage.is_proven(
            self._own.entry, demand, self._latest_reading.took_s
        ):
            # The driver fails only for us, so let others pass. A waiter with the same demand would go on
            # sleeping behind us, so change our published demand to one without devices.
            demand, may_be_passed = demand._replace(device_count=0, groups=()), True
        self._own.update(demand, blocked.reason, may_be_passed)
        if is_new_fault and blocked.fault == "driver":
            # Replacing our FIFO wakes the waiter that sleeps behind us, which then asks the driver too.
            self._own.publish()

    def _sleep(
        self, fds: Sequence[int], seconds: float, predecessor: Predecessor | None = None
    ) -> Wait[Sequence[int]]:
        """Sleep until a descriptor is ready or the time is up, and return the ready descriptors.

        The sleep also ends if `predecessor` may be passed, or if this waiter's files had to be restored.
        Raises `Stopped`.
        """
        until = min(time.monotonic() + seconds, self._deadline)
        while True:
            ended = yield Sleep(fds, min(until - time.monotonic(), self._own.next_tick_s))
            raise_if_stopped(self._store, self._acquisition.owner.id)
            self._arrival.end_if_due()
            late_s = -self._own.next_tick_s
            if late_s >= 0 and self._own.tick():
                self._list_earlier()
                return ended
            if late_s > queue_entries.TICK_S:
                yield Sleep((), _AFTER_STALL_S)
            if ended or time.monotonic() >= until or (predecessor and predecessor.may_be_passed()):
                return ended
