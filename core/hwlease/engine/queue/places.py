"""Choosing a new waiter's place in the queue, by applying `policy/turns.py` to the leases and waiters."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from hwlease.engine.policy.turns import MOST_PASSES, Turn, places_ahead
from hwlease.engine.store import queue_entries
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import read_waiter
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.model import HOST, Demand, Grant
from hwlease.engine.store.queue_entries import QueueEntry


def place_for(store: Store, demand: Demand, listing: Sequence[str]) -> int | None:
    """Return a place ahead of users who hold and await more devices, or None for the back of the queue."""
    user, last = os.geteuid(), queue_entries.last_entry(store, listing)
    # A new request never goes ahead of the same user's earlier requests. So if the last request is this
    # user's, the new request goes to the back, and there is no need to read the whole queue.
    if last is None or queue_entries.owner_of(store, last) == user:
        return None
    sizes = {option.claim_name: option.capacity_mib for option in demand.options}
    queue = list(_turns(store, queue_entries.read_queue(store, listing=listing), sizes))
    held: dict[int, float] = defaultdict(float)
    with store.claims() as claims:
        for lease in read_live_leases(store, claims):
            held[lease.uid] += _devices_held(lease.grant, sizes)
    if not (places := places_ahead(user, _devices_wanted(demand), queue, held)):
        return None
    # Choose from the middle third, to leave places on both sides for later requests. Choose at random, so
    # that two requests that arrive together get different places.
    third = len(places) // 3
    return places[third + int.from_bytes(os.urandom(8), "big") % (third + 1)]


def _turns(store: Store, entries: Sequence[QueueEntry], sizes: dict[str, int]) -> Iterator[Turn]:
    """Yield the live waiters. Add their devices' memory sizes to `sizes`, since lease records have none."""
    for entry in entries:
        if entry.place is not None and (fifo := queue_entries.watch(store, entry)):
            fifo.close()
            if waiter := read_waiter(store, entry.id):
                sizes.update((option.claim_name, option.capacity_mib) for option in waiter.demand.options)
                yield Turn(entry.place, waiter.uid, _devices_wanted(waiter.demand), waiter.gives_way)
            else:
                yield Turn(entry.place, user=-1, devices=0, gives_way=False)


def _devices_wanted(demand: Demand) -> float:
    """Return how many devices a demand counts as. Half a device, or half the host's CPUs alone, is 0.5."""
    if option := next(demand.options, None) if demand.device_count else None:
        fraction = min(1.0, option.units / max(1, option.capacity_mib))
        return demand.device_count * fraction if demand.device_scope == HOST else 0
    return demand.cpu_count / (os.cpu_count() or 1) if demand.cpu_scope == HOST else 0


def _devices_held(grant: Grant, sizes: Mapping[str, int]) -> float:
    if not grant.devices:
        return len(grant.cpus) / (os.cpu_count() or 1) if grant.cpu_scopes[-1] == HOST else 0
    fractions = (min(1.0, each.units / max(1, sizes.get(each.claim_name, 1))) for each in grant.devices)
    return sum(fractions) if grant.device_scopes[-1] == HOST else 0


class PassCounter:
    """Counts the later requests that have joined ahead of a waiter since it became its user's first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: set[str] | None = None
        self._passes = 0

    @property
    def is_used_up(self) -> bool:
        return self._passes >= MOST_PASSES

    def count(self, earlier: Sequence[QueueEntry]) -> None:
        """Count the entries in `earlier` that were not ahead of the waiter at the last call."""
        # Count only for a user's first waiter. If the last of Ada's 100 waiters refused to be passed, Bob's
        # new request would have to stay behind that waiter, and so behind all 100.
        user = os.geteuid()
        if any(queue_entries.owner_of(self._store, entry) == user for entry in reversed(earlier)):
            self._known = None
            return
        ids = {entry.id for entry in earlier}
        if self._known is not None:
            self._passes += len(ids - self._known)
        self._known = ids
