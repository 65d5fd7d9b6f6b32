"""The state of the store as one request sees it: what is leased, what is busy, and what is left."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from functools import cached_property

from hwlease.engine.placement.availability import Availability
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Placement, place
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.model import DeviceGrant, Grant, LeaseRecord, WaiterRecord
from hwlease.engine.store.occupancy import Occupancy, free_cpus, free_share
from hwlease.engine.store.queue_entries import QueueEntry, runs_of_waiters
from hwlease.engine.store.ranges import WHOLE_RANGE, Ranges

_DRIVER_LAG_S = 5


class StoreSnapshot:
    """What is available to one request during one attempt at a grant.

    `earlier` is the part of the queue that is ahead of the request. The store is read lazily through
    `claims`, which must stay open while the snapshot is used.
    """

    def __init__(
        self,
        store: Store,
        claims: Claims,
        candidates: Candidates,
        earlier: Sequence[QueueEntry],
    ) -> None:
        self._store, self._claims, self._earlier = store, claims, earlier
        self.candidates, self.demand = candidates, candidates.demand
        self.consulted: list[QueueEntry] = []
        """The earlier waiters whose records `placement` has read."""
        self.behind: WaiterRecord | None = None
        """The earlier waiter because of which `placement` returned None, if any."""
        taken = Occupancy(claims, self.demand.device_scope)
        cpus = (
            free_cpus(claims, self.demand.cpu_scope, self.demand.cpu_pool)
            if self.demand.cpu_count
            else frozenset()
        )
        self.unleased = Availability(taken, cpus, {})
        """What no lease holds, whether or not processes outside hwlease use it."""
        self.available = self.unleased
        """What neither leases nor processes outside hwlease use."""
        if busy := candidates.busy:
            from hwlease.engine.queue.unleased_use import outside_mib

            used = {
                each.name: outside_mib(candidates.devices[each.name], taken(each), lambda: self.leases)
                for each in busy
            }
            self.available = Availability(
                taken, cpus, {name: mib for name, mib in used.items() if mib is not None}
            )
        self.unreserved = self.available
        """What is available and not kept for earlier waiters. `placement` works this out."""
        self.persistent_outside_mib = self.available.outside
        """The outside use that cannot be left over from a lease that has just ended."""

    def discount_lingering_use(self, last_leased: dict[str, float]) -> None:
        """Leave recently leased devices out of `persistent_outside_mib`, and update `last_leased`.

        For up to 5 s after a lease ends, the driver may still report its memory as used. If that counted as a
        process outside hwlease, the first waiter would look blocked for good, and later requests would
        overtake it.
        """
        now, outside = time.monotonic(), self.available.outside
        for option in self.demand.options:
            if option.claim_name not in outside and self.available.taken(option.claim_names):
                last_leased[option.claim_name] = now
        self.persistent_outside_mib = {
            name: mib
            for name, mib in outside.items()
            if now - last_leased.get(name, -math.inf) > _DRIVER_LAG_S
        }

    @cached_property
    def leases(self) -> list[LeaseRecord]:
        """The records of all current leases, oldest first."""
        return read_live_leases(self._store, self._claims)

    def placement(self) -> Placement | None:
        """Choose the request's devices and CPUs, or return None if it must wait."""
        available = self.available
        if self._earlier and available.suffices(self.demand):
            from hwlease.engine.policy.fairness import reserve_for_earlier

            # Check every CPU of the host, because earlier waiters may be allowed CPUs that we are not.
            every_cpu = [cpu.id for cpu in self.candidates.cpus.layout] if self.demand.cpu_count else ()
            available = available._replace(cpus=free_cpus(self._claims, self.demand.cpu_scope, every_cpu))
            waiters = runs_of_waiters(self._store, self._earlier, self.consulted)
            available, self.behind = reserve_for_earlier(
                self.demand, available, self.persistent_outside_mib, waiters, self._remaining_blockers
            )
            self.unreserved = available
        return None if self.behind else place(self.candidates, available)

    def grant_for(self, placement: Placement) -> Grant | None:
        """Return the exact units to claim, or None if another process has just taken a share's memory."""
        parents = self.candidates.parents
        devices, scopes = [], parents.device_scopes
        for option, device in zip(placement.options, placement.devices, strict=True):
            units: Ranges | None = WHOLE_RANGE
            if option.need_mib is not None:
                units = free_share(
                    self._claims, scopes[-1], option, self.candidates.bounds[option.claim_name]
                )
            if units is None:
                return None
            devices.append(DeviceGrant(device.key, option.claim_names, units))
        backend = placement.devices[0].backend if placement.devices else None
        return Grant(backend, tuple(devices), scopes, placement.cpus, parents.cpu_scopes)

    def _remaining_blockers(self, waiter: WaiterRecord) -> list[Grant]:
        leases_at_arrival = set(waiter.leases_at_arrival)
        return [lease.grant for lease in self.leases if lease.owner.id in leases_at_arrival]
