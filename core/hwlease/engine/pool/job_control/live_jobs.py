"""Everything that waits or runs on this host, as the lease store has it."""

from __future__ import annotations

from hwlease.engine.store import queue_entries
from hwlease.engine.store.batches import BatchRecord, read_batches
from hwlease.engine.store.deferred import is_deferred, read_deferred
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import read_waiter
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.model import LeaseRecord, WaiterRecord
from hwlease.engine.store.occupancy import lease_is_held

SHORTEST_PREFIX = 4
"""The fewest characters of an id that identify a job."""

LiveRecord = LeaseRecord | WaiterRecord | BatchRecord


def live_records(store: Store) -> list[LiveRecord]:
    """Return the deferred requests, the queue in its order, the leases and the batches of all users.

    Deferred requests are read first, then the queue, then the leases. A request moves through those states in
    the same order, so one that moves on during the reading is not missed.
    """
    found: dict[str, LiveRecord] = {each.owner.id: each for each in read_deferred(store)}
    for entry in queue_entries.read_queue(store):
        if fifo := queue_entries.watch(store, entry):
            fifo.close()
            if waiter := read_waiter(store, entry.id):
                found[entry.id] = waiter
    with store.claims() as claims:
        found |= {each.owner.id: each for each in read_live_leases(store, claims)}
    return [*found.values(), *read_batches(store)]


def is_live(store: Store, job_id: str) -> bool:
    """Return whether a request with this id is deferred, queued or granted."""
    if is_deferred(store, job_id) or queue_entries.waiter_state(store, job_id):
        return True
    with store.claims() as claims:
        return lease_is_held(claims, job_id)
