"""One request's attempts at a grant."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from hwlease._base.waits import Sleep, Wait
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Placement
from hwlease.engine.placement.request import Request
from hwlease.engine.queue.candidate_cache import CandidateCache
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.readings.cache import InventoryCache, Reading
from hwlease.engine.store import queue_entries, ranges
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import FORMAT_DIR, Store, new_id
from hwlease.engine.store.format1 import Owner
from hwlease.engine.store.held_grant import HeldGrant, sweep_one
from hwlease.engine.store.model import DeviceGrant, Grant, scoped
from hwlease.engine.store.nesting import ParentLookup
from hwlease.engine.store.occupancy import try_to_claim
from hwlease.engine.store.ranges import WHOLE_RANGE
from hwlease.errors import Unsatisfiable

_LONGEST_PAUSE_S = 0.001
_MOST_COLLISIONS = 200
_MOST_DELETIONS = 20


Detail = Literal["reason", "culprits"] | None
"""How fully to explain a loss. Naming the culprits reads every holder's record."""


class Granted(NamedTuple):
    held_grant: HeldGrant
    placement: Placement
    reading: Reading


class Blocked(NamedTuple):
    reason: str
    culprits: str
    blocked_from_outside: bool
    candidates: Candidates
    consulted: Sequence[queue_entries.QueueEntry]
    reread_after_s: float | None
    """How soon the hardware is worth another look even if no lease ends."""
    costly_to_retry: bool
    """Leases alone do not defeat it, so each attempt reads the hardware."""

    @property
    def explanation(self) -> str:
        return "; ".join(filter(None, (self.reason, self.culprits)))


class Acquisition:
    """`last_leased` is shared by a pool's seekers: when each device was last seen in a lease."""

    def __init__(
        self,
        store: Store,
        parent_lookup: ParentLookup,
        readings: InventoryCache,
        request: Request,
        command: tuple[str, ...],
        candidates: CandidateCache,
        last_leased: dict[str, float],
    ) -> None:
        self.store, self.request, self.readings, self._parent_lookup = store, request, readings, parent_lookup
        self.owner = Owner(new_id(), request.name, os.getpid(), command, time.time())
        self._candidates, self._last_leased = candidates, last_leased
        self._collisions = self._deletions = 0

    def try_once(
        self,
        earlier: Sequence[queue_entries.QueueEntry] | None = None,
        *,
        explain: Detail = None,
        reread: bool = False,
    ) -> Wait[Granted | Blocked]:
        """`earlier` is the queue ahead, by default all of it.

        A grant rests on a reading of the hardware taken during this call. None is taken for an attempt that
        leases alone defeat, unless `reread` asks for it.
        """
        reading = self.readings.latest
        if reading is None or self.readings.has_real_hardware:
            began = time.monotonic()
            if reading and not reread and (blocked := self._blocked_by_leases(reading, explain)):
                return blocked
            reading = yield from self.readings.reading(began)
        self._collisions = 0
        while (outcome := self._try_claim(reading, earlier, explain)) is None:
            self._collisions += 1
            yield Sleep((), os.urandom(1)[0] / 255 * _LONGEST_PAUSE_S)
        return outcome

    def _blocked_by_leases(self, old: Reading, explain: Detail) -> Blocked | None:
        with self.store.claims() as claims, suppress(Unsatisfiable):  # the hardware may have recovered
            snapshot = self.look(claims, old, ())
            if not snapshot.unleased.suffices(snapshot.demand):
                return self._blocked(snapshot, explain)
        return None

    def _try_claim(
        self, reading: Reading, earlier: Sequence[queue_entries.QueueEntry] | None, explain: Detail
    ) -> Granted | Blocked | None:
        """None if another claimant got in the way."""
        with self.store.claims(create=True) as claims:
            snapshot = self.look(claims, reading, self._queue(claims) if earlier is None else earlier)
            placement = snapshot.placement() if self._collisions < _MOST_COLLISIONS else None
            if placement is None:
                return self._blocked(snapshot, explain)
            held_grant = self._claim(claims, snapshot, placement)
            return Granted(held_grant, placement, reading) if held_grant else None

    def _queue(self, claims: Claims) -> list[queue_entries.QueueEntry]:
        names = self.store.names()
        if names in ([], [FORMAT_DIR]):
            return []
        sweep_one(self.store, claims, names, self.owner.id)
        return queue_entries.entries(names)

    def look(
        self, claims: Claims, reading: Reading, earlier: Sequence[queue_entries.QueueEntry]
    ) -> StoreSnapshot:
        parents = self._parent_lookup.find(claims)
        candidates = self._candidates.get(self.request, reading.inventory, parents, self.readings.plugins)
        snapshot = StoreSnapshot(self.store, claims, candidates, earlier)
        if self.readings.has_real_hardware:
            snapshot.discount_lingering_use(self._last_leased)
        return snapshot

    def _claim(self, claims: Claims, snapshot: StoreSnapshot, placement: Placement) -> HeldGrant | None:
        parents = snapshot.candidates.parents
        grant = grant_for(placement, snapshot.candidates, claims)
        if grant is None or not try_to_claim(claims, self.owner.id, grant, parents):
            return None
        try:
            return HeldGrant(self.store, claims, self.owner, self.request.time_limit_s, grant)
        except BaseException as error:
            claims.withdraw()
            if isinstance(error, FileNotFoundError) and self._deletions < _MOST_DELETIONS:
                self._deletions += 1  # of the store, or of the FIFO just made: the next attempt starts afresh
                return None
            if isinstance(error, OSError):
                self.store.fail(error)
            raise

    def _blocked(self, snapshot: StoreSnapshot, explain: Detail) -> Blocked:
        from hwlease.engine.policy import fairness
        from hwlease.engine.queue import reasons

        demand, available = snapshot.demand, snapshot.available
        reread_after_s = None
        if self.readings.has_real_hardware and available.outside:
            reread_after_s = 2.0
        elif self.readings.has_real_hardware and any(
            available.can_use(demand, option) for option in demand.options
        ):
            reread_after_s = 30.0
        return Blocked(
            reason=reasons.reason(snapshot) if explain else "",
            culprits=reasons.culprits(snapshot) if explain == "culprits" else "",
            blocked_from_outside=fairness.is_blocked_from_outside(demand, snapshot.persistent_outside_mib),
            candidates=snapshot.candidates,
            consulted=snapshot.consulted,
            reread_after_s=reread_after_s,
            costly_to_retry=self.readings.has_real_hardware and snapshot.unleased.suffices(demand),
        )


def grant_for(placement: Placement, candidates: Candidates, claims: Claims) -> Grant | None:
    """The very units to claim; None if those of a share have just been taken."""
    parents = candidates.parents
    devices, scopes = [], parents.device_scopes
    for option, device in zip(placement.options, placement.devices, strict=True):
        units: ranges.Ranges | None = WHOLE_RANGE
        if option.need_mib is not None:
            bounds = ranges.first(candidates.bounds[option.claim_name], option.capacity_mib) or ()
            units = ranges.first(
                claims.unclaimed(scoped(scopes[-1], option.claim_names.checked), bounds), option.need_mib
            )
        if units is None:
            return None
        devices.append(DeviceGrant(device.key, option.claim_names, units))
    backend = placement.devices[0].backend if placement.devices else None
    return Grant(backend, tuple(devices), scopes, placement.cpus, parents.cpu_scopes)
