"""One look at the store on behalf of a request: who holds what, who waits, and what is left."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from functools import cached_property

from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Availability, Placement, place
from hwlease.engine.store import queue_entries
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import LeaseRecord, WaiterRecord
from hwlease.engine.store.held_grant import holder_ids, living_holders
from hwlease.engine.store.model import Grant
from hwlease.engine.store.occupancy import Occupancy, free_cpus

_LINGERS_S = 5


class StoreSnapshot:
    """`earlier` are the places in the queue ahead of this request."""

    def __init__(
        self,
        store: Store,
        claims: Claims,
        candidates: Candidates,
        earlier: Sequence[queue_entries.QueueEntry],
    ) -> None:
        self._store, self._claims, self._earlier = store, claims, earlier
        self.candidates, self.demand = candidates, candidates.demand
        self.consulted: list[queue_entries.QueueEntry] = []
        self.behind: WaiterRecord | None = None
        taken = Occupancy(claims, self.demand.device_scope)
        cpus = (
            free_cpus(claims, self.demand.cpu_scope, self.demand.cpu_pool)
            if self.demand.cpu_count
            else frozenset()
        )
        self.unleased = Availability(taken, cpus, {})
        """The room that leases leave, whatever else is on the devices."""
        self.available = self.unleased
        if busy := candidates.busy:
            from hwlease.engine.queue.unleased_use import outside_mib

            used = {
                s.name: outside_mib(candidates.devices[s.name], taken(s), lambda: self.holders) for s in busy
            }
            self.available = Availability(
                taken, cpus, {name: mib for name, mib in used.items() if mib is not None}
            )
        self.persistent_outside_mib = self.available.outside
        """The outside use that cannot be put down to a job that has just ended."""

    def discount_lingering_use(self, last_leased: dict[str, float]) -> None:
        """A reading, or the driver itself, may still show such a job, which must cost nobody their turn."""
        now, outside = time.monotonic(), self.available.outside
        for option in self.demand.options:
            if option.claim_name not in outside and self.available.taken(option.claim_names):
                last_leased[option.claim_name] = now
        self.persistent_outside_mib = {
            n: mib for n, mib in outside.items() if now - last_leased.get(n, -math.inf) > _LINGERS_S
        }

    @cached_property
    def holders(self) -> list[LeaseRecord]:
        return living_holders(self._store, self._claims, holder_ids(self._store.names()))

    def placement(self) -> Placement | None:
        available = self.available
        if self._earlier and available.suffices(self.demand):
            from hwlease.engine.policy.fairness import reserve_for_earlier

            # Others' CPUs may lie outside this request's own mask.
            every_cpu = [cpu.id for cpu in self.candidates.cpus.layout] if self.demand.cpu_count else ()
            available = available._replace(cpus=free_cpus(self._claims, self.demand.cpu_scope, every_cpu))
            waiters = queue_entries.runs_of_waiters(self._store, self._earlier, self.consulted)
            available, self.behind = reserve_for_earlier(
                self.demand, available, self.persistent_outside_mib, waiters, self._surviving_blockers
            )
        return None if self.behind else place(self.candidates, available)

    def _surviving_blockers(self, waiter: WaiterRecord) -> list[Grant]:
        leases_at_arrival = set(waiter.leases_at_arrival)
        return [holder.grant for holder in self.holders if holder.owner.id in leases_at_arrival]
