"""The state of the store as one request sees it: what is leased, what is busy, and what is left."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property

from hwlease.engine.placement.availability import Availability
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Placement, place
from hwlease.engine.placement.shares import claim_names_for
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.model import ClaimNames, DeviceGrant, Grant, LeaseRecord, WaiterRecord, scoped
from hwlease.engine.store.occupancy import Occupancy, free_cpus, free_share
from hwlease.engine.store.queue_entries import QueueEntry, runs_of_waiters
from hwlease.engine.store.ranges import WHOLE_DEVICE, WHOLE_RANGE, Ranges
from hwlease.framework.devices import why_busy, working_pids
from hwlease.records import Device

_DRIVER_LAG_S = 5
"""How long after a job's end a driver may still report its memory as used."""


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
        """The earlier waiter for which the free devices are kept, if that made `placement` return None."""
        self.correct_waiter: Callable[[StoreSnapshot, WaiterRecord], WaiterRecord] | None = None
        """If set, `placement` uses this to correct earlier waiters' outdated records (see `passing.py`)."""
        self.has_corrected_a_waiter = False
        taken = Occupancy(claims, self.demand.device_scope)
        cpus = (
            free_cpus(claims, self.demand.cpu_scope, self.demand.cpu_pool)
            if self.demand.cpu_count
            else frozenset()
        )
        self.unleased = Availability(taken, cpus, {})
        """The devices and CPUs that no lease holds, even if processes outside hwlease use them."""
        self.available = self.unleased
        """`unleased`, less what processes outside hwlease use and what shares use beyond their sizes."""
        self.excess_mib: dict[str, int] = {}
        """The MiB that each device's shares use beyond their sizes, by the device's claim name."""
        if parent := candidates.parents.devices:
            self._count_nested_use(parent)
        elif candidates.busy:
            self._count_use()
        self.unreserved = self.available
        """`available`, less what is kept for earlier waiters. It is valid only after `placement`."""
        self.persistent_outside_mib = self.available.outside
        """The MiB that unleased processes use on each device, leaving out devices whose lease just ended."""

    def _count_use(self) -> None:
        from hwlease.engine.queue.unleased_use import unleased_use

        outside, taken = {}, self.unleased.taken
        for claim_names in self.candidates.busy:
            name, device = claim_names.name, self.candidates.devices[claim_names.name]
            if device.memory_group and self._shows_only_a_siblings_lease(device):
                continue
            elsewhere = self.units_in_other_containers(claim_names) > 0
            use = unleased_use(device, claim_names, taken(claim_names), lambda: self.leases, elsewhere)
            if use.outside_mib is not None:
                outside[name] = use.outside_mib
            if use.excess_mib:
                self.excess_mib[name] = use.excess_mib
        self.available = Availability(self._taken_or_used, self.unleased.cpus, outside)

    def _shows_only_a_siblings_lease(self, device: Device) -> bool:
        """Return whether a device looks busy only because a device that shares its memory is leased whole."""
        if working_pids(device) or device.busy_reason or device.pids_fault:
            return False
        return self.unleased.taken(claim_names_for(device, is_share=True)) >= WHOLE_DEVICE

    def _count_nested_use(self, parent: LeaseRecord) -> None:
        for option in self.demand.options:
            name, device = option.claim_name, self.candidates.devices[option.claim_name]
            if why_busy(device) and 0 < (taken := self.unleased.taken(option.claim_names)) < WHOLE_DEVICE:
                from hwlease.engine.queue.unleased_use import nested_excess_mib

                if mib := nested_excess_mib(device, option.claim_names, taken, parent, self.leases):
                    self.excess_mib[name] = mib
        self.available = self.unleased._replace(taken=self._taken_or_used)

    def _taken_or_used(self, claim_names: ClaimNames) -> int:
        return self.unleased.taken(claim_names) + self.excess_mib.get(claim_names.name, 0)

    def units_in_other_containers(self, claim_names: ClaimNames) -> int:
        """Return how many of a device's taken units are leased in containers that have their own store."""
        return self._claims.units_in_other_containers(scoped(self.demand.device_scope, claim_names.checked))

    @property
    def is_blocked_from_outside(self) -> bool:
        """Whether the request would be blocked even after every lease of this store had ended."""
        left = Availability(self.units_in_other_containers, frozenset(), self.persistent_outside_mib)
        return not left.has_devices(self.demand)

    @property
    def depends_on_use(self) -> bool:
        """Whether memory use that no lease covers may be in the way. Only a new reading shows its end."""
        return bool(self.available.outside or (self.excess_mib and self.unleased.suffices(self.demand)))

    @property
    def may_pass_soon(self) -> bool:
        """Whether the waiter ahead may soon prove to be blocked by an unleased process, and be passed."""
        is_use_in_doubt = self.available.outside != self.persistent_outside_mib
        return self.behind is not None and (self.has_corrected_a_waiter or is_use_in_doubt)

    def discount_lingering_use(self, last_leased: dict[str, float], read_at: float) -> None:
        """Leave recently leased devices out of `persistent_outside_mib`, and update `last_leased`.

        For up to 5 s after a lease ends, the driver may still report its memory as used. If that counted as a
        process outside hwlease, the first waiter would look blocked for good, and later requests would
        overtake it. `read_at` is the monotonic time at which the reading began.
        """
        now, outside = time.monotonic(), self.available.outside
        for option in self.demand.options:
            if option.claim_name not in outside and self.available.taken(option.claim_names):
                last_leased[option.claim_name] = now
        self.persistent_outside_mib = {
            name: mib
            for name, mib in outside.items()
            if read_at - last_leased.get(name, -math.inf) > _DRIVER_LAG_S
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
            if correct := self.correct_waiter:
                waiters = ((correct(self, waiter) for waiter in run) for run in waiters)
            available, self.behind = reserve_for_earlier(
                self.demand, available, self.persistent_outside_mib, waiters, self._remaining_blockers
            )
            self.unreserved = available
        return None if self.behind else place(self.candidates, available)

    def grant_for(self, placement: Placement) -> Grant | None:
        """Return the exact lock ranges to claim, or None if another process has just taken a share's memory.

        Raises `Error` if the plugin cannot make the visibility variable that a job on these devices needs.
        """
        if placement.devices:
            self.candidates.plugins.require_visible_env(placement.devices)
        parents = self.candidates.parents
        scopes = parents.device_scopes
        devices: list[DeviceGrant] = []
        for option, device in zip(placement.options, placement.devices, strict=True):
            units: Ranges | None = WHOLE_RANGE
            if option.need_mib is not None:
                name = option.claim_name
                unclaimed_use = self.excess_mib.get(name, 0) + self.available.outside.get(name, 0)
                bounds = self.candidates.bounds[name]
                units = free_share(self._claims, scopes[-1], option, bounds, devices, unclaimed_use)
            if units is None:
                return None
            is_unsized = option.need_mib is not None and not device.memory_total_mib
            devices.append(DeviceGrant(device.key, option.claim_names, units, is_unsized))
        backend = placement.devices[0].backend if placement.devices else None
        return Grant(backend, tuple(devices), scopes, placement.cpus, parents.cpu_scopes)

    def _remaining_blockers(self, waiter: WaiterRecord) -> list[Grant]:
        leases_at_arrival = set(waiter.leases_at_arrival)
        return [lease.grant for lease in self.leases if lease.owner.id in leases_at_arrival]
