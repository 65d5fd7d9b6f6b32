"""Noticing that a driver fails for one waiter only, as when a container has lost access to its devices.

If the driver fails for everybody, the queue keeps its order for as long as the outage lasts. If it fails for
one waiter only, that waiter must let later waiters pass, or they would starve while the devices stand idle.
"""

from __future__ import annotations

import time
from itertools import chain

from hwlease.engine.queue.faults import OUTAGE
from hwlease.engine.store.directory import Store
from hwlease.engine.store.model import Demand
from hwlease.engine.store.queue_entries import QueueEntry, read_queue, runs_of_waiters

_TIME_TO_REPORT_S = 40
"""A later waiter gets this long, plus the duration of two readings, to report that the driver has failed.

This must exceed the longest pause between a waiter's readings, which is 30 s.
"""


class OwnOutage:
    """Judges, for one waiter and one outage, whether the driver still works for a later waiter.

    In an outage that affects everybody, the waiters report the failure in their records one after another. So
    if the same later waiter still reports no failure after 40 s, the driver must work for that waiter.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unaffected_id: str | None = None
        self._unaffected_since = 0.0
        self._is_proven = False

    def is_proven(self, own: QueueEntry, demand: Demand, reading_s: float) -> bool:
        """Check the queue again. A true answer is final, as the later waiter will then leave the queue."""
        if not self._is_proven:
            now, unaffected_id = time.monotonic(), self._first_unaffected(own, demand)
            if unaffected_id is None or unaffected_id != self._unaffected_id:
                self._unaffected_id, self._unaffected_since = unaffected_id, now
            self._is_proven = now > self._unaffected_since + _TIME_TO_REPORT_S + 2 * reading_s
        return self._is_proven

    def _first_unaffected(self, own: QueueEntry, demand: Demand) -> str | None:
        """Return the id of the first later waiter that wants one of our devices and reports no outage."""
        names = {option.claim_name for option in demand.options}
        later = [entry for entry in read_queue(self._store) if entry > own]
        for waiter in chain.from_iterable(runs_of_waiters(self._store, later, consulted=[])):
            competes = any(option.claim_name in names for option in waiter.demand.options)
            if competes and not waiter.reason.startswith(OUTAGE):
                return waiter.owner.id
        return None
