"""Finding a waiter's predecessor: an earlier waiter for the same devices, which must be served first.

A waiter sleeps until its predecessor leaves the queue, so a freed device wakes one waiter and not hundreds.
"""

from __future__ import annotations

from collections.abc import Sequence

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.policy import fairness
from hwlease.engine.queue.acquisition import Blocked
from hwlease.engine.queue.faults import OUTAGE
from hwlease.engine.store import queue_entries
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import read_waiter, waiter_version
from hwlease.engine.store.held_grant import read_grants
from hwlease.engine.store.model import WaiterRecord
from hwlease.engine.store.queue_entries import QueueEntry


class Predecessor:
    """An earlier waiter that must be served first. Its `fifo` closes when it leaves the queue."""

    def __init__(
        self, store: Store, waiter_id: str, fifo: CloseOnForkFd, record: WaiterRecord | None = None
    ) -> None:
        self._store, self._id, self.fifo, self.record = store, waiter_id, fifo, record
        """The predecessor's record. It is left unread (None) if both waiters ask for exactly the same."""
        self._version: object = None

    def may_be_passed(self) -> bool:
        """Return whether the predecessor is now suspended, or blocked by processes outside hwlease."""
        if queue_entries.is_suspended(self.fifo):
            return True
        # Every waiter calls this once a second, so read the record only if its file has changed.
        if not self.record or self._version == (version := waiter_version(self._store, self._id)):
            return False
        self._version, record = version, read_waiter(self._store, self._id)
        return record is None or record.blocked_from_outside

    def reports_outage(self) -> bool:
        """Return whether the predecessor's record now says that the driver has failed."""
        record = read_waiter(self._store, self._id)
        return record is not None and record.reason.startswith(OUTAGE)


class PredecessorSearch:
    """Finds one waiter's predecessor."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unrelated: set[tuple[str, str]] = set()
        """The digests (an earlier waiter's and our own) of pairs of demands for which `is_alike` is false."""

    def find(self, earlier: Sequence[QueueEntry], own: QueueEntry, blocked: Blocked) -> Predecessor | None:
        """Return the nearest earlier waiter with an identical demand, or else with one that `is_alike`."""
        for entry in reversed(earlier):
            if entry.demand_digest == own.demand_digest and (fifo := self._watch(entry)):
                return Predecessor(self._store, entry.id, fifo)
        return None if blocked.blocked_from_outside else self._find_alike(earlier, own, blocked)

    def _find_alike(
        self, earlier: Sequence[QueueEntry], own: QueueEntry, blocked: Blocked
    ) -> Predecessor | None:
        # Of several waiters with the same demand, use the first. The others sleep, so their records are old.
        first_entries: dict[str, QueueEntry] = {}
        for entry in earlier:
            first_entries.setdefault(entry.demand_digest, entry)
        demand = blocked.candidates.demand
        for digest, entry in reversed(first_entries.items()):
            pair = digest, own.demand_digest
            if pair in self._unrelated or not (record := read_waiter(self._store, entry.id)):
                continue
            if not fairness.is_alike(record.demand, demand):
                self._unrelated.add(pair)
            elif fairness.may_pass(
                demand,
                record,
                blocked.persistent_outside_mib,
                lambda waiter: read_grants(self._store, waiter.leases_at_arrival),
            ):
                return None
            elif fifo := self._watch(entry):
                return Predecessor(self._store, entry.id, fifo, record)
        return None

    def _watch(self, entry: QueueEntry) -> CloseOnForkFd | None:
        """Open a waiter's FIFO, unless the waiter is gone or suspended."""
        if (fifo := queue_entries.watch(self._store, entry)) and queue_entries.is_suspended(fifo):
            fifo.close()
            return None
        return fifo
