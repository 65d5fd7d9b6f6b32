"""Finding out whether anybody waits for what a lease holds."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from hwlease.engine.pool.lease import Lease
from hwlease.engine.store.model import Demand, Grant, WaiterRecord
from hwlease.engine.store.queue_entries import read_queue, runs_of_waiters


def rivals_of(lease: Lease) -> Iterator[WaiterRecord]:
    """Yield the waiters that could use some of a lease's devices or CPUs if it ended.

    A waiter that is suspended, or that processes outside hwlease would block anyway, is left out.
    """
    store, grant = lease._held_grant.store, lease._held_grant.grant
    for waiter in chain.from_iterable(runs_of_waiters(store, read_queue(store), [])):
        if not waiter.blocked_from_outside and _could_use(waiter.demand, grant):
            yield waiter


def _could_use(demand: Demand, grant: Grant) -> bool:
    # The scopes must match. A nested lease's devices go back to its parent, not to a waiter on the host.
    wants_cpus = demand.cpu_count and demand.cpu_scope == grant.cpu_scopes[-1]
    if wants_cpus and not demand.cpu_pool.isdisjoint(grant.cpus):
        return True
    return demand.device_scope == grant.device_scopes[-1] and any(
        option.claim_names.overlaps(held.claim_names) for option in demand.options for held in grant.devices
    )
