"""One look at the store on behalf of a request: who holds what, who waits, and what is left."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from functools import cached_property

from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Placement, Room, place
from hwlease.engine.store import queue_entries as queue
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import Holder, Waiter
from hwlease.engine.store.held_grant import holder_ids, living_holders
from hwlease.engine.store.model import Grant
from hwlease.engine.store.occupancy import Occupancy, free_cpus

_LINGERS_S = 5


class Attempt:
    """`earlier` are the places in the queue ahead of this request."""

    def __init__(
        self,
        store: Store,
        claims: Claims,
        candidates: Candidates,
        earlier: Sequence[queue.Place],
    ) -> None:
        self._store, self._claims, self._earlier = store, claims, earlier
        self.candidates, self.want = candidates, candidates.want
        self.consulted: list[queue.Place] = []
        self.behind: Waiter | None = None
        taken = Occupancy(claims, self.want.device_scope)
        cpus = (
            free_cpus(claims, self.want.cpu_scope, self.want.cpu_pool) if self.want.cpu_count else frozenset()
        )
        self.unleased = Room(taken, cpus, {})
        """The room that leases leave, whatever else is on the devices."""
        self.room = self.unleased
        if busy := candidates.busy:
            from hwlease.engine.queue.unleased_use import outside_mib

            used = {
                s.name: outside_mib(candidates.devices[s.name], taken(s), lambda: self.holders) for s in busy
            }
            self.room = Room(taken, cpus, {name: mib for name, mib in used.items() if mib is not None})
        self.lasting = self.room.outside
        """The outside use that cannot be put down to a job that has just ended."""

    def discount_lingering_use(self, last_leased: dict[str, float]) -> None:
        """A reading, or the driver itself, may still show such a job, which must cost nobody their turn."""
        now, outside = time.monotonic(), self.room.outside
        for option in self.want.options:
            if option.seat.name not in outside and self.room.taken(option.seat):
                last_leased[option.seat.name] = now
        self.lasting = {
            n: mib for n, mib in outside.items() if now - last_leased.get(n, -math.inf) > _LINGERS_S
        }

    @cached_property
    def holders(self) -> list[Holder]:
        return living_holders(self._store, self._claims, holder_ids(self._store.names()))

    def placement(self) -> Placement | None:
        room = self.room
        if self._earlier and room.suffices(self.want):
            from hwlease.engine.policy.fairness import leave_room

            # Others' CPUs may lie outside this request's own mask.
            every_cpu = [cpu.id for cpu in self.candidates.cpus.layout] if self.want.cpu_count else ()
            room = room._replace(cpus=free_cpus(self._claims, self.want.cpu_scope, every_cpu))
            waiters = queue.runs_of_waiters(self._store, self._earlier, self.consulted)
            room, self.behind = leave_room(self.want, room, self.lasting, waiters, self._surviving_blockers)
        return None if self.behind else place(self.candidates, room)

    def _surviving_blockers(self, waiter: Waiter) -> list[Grant]:
        blockers = set(waiter.blockers)
        return [holder.grant for holder in self.holders if holder.about.id in blockers]
