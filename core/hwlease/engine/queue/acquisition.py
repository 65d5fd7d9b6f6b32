"""One request's attempts at a grant."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from hwlease._base.waits import Sleep, Steps
from hwlease.engine.placement.candidates import Candidates, resolve
from hwlease.engine.placement.choice import Placement
from hwlease.engine.placement.request import Request
from hwlease.engine.queue.snapshot import Attempt
from hwlease.engine.readings.cache import Reading, Survey
from hwlease.engine.store import queue_entries as queue
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import KEEPSAKE, Store, new_id
from hwlease.engine.store.format1 import About
from hwlease.engine.store.held_grant import Holding, sweep_one
from hwlease.engine.store.nesting import Nest
from hwlease.engine.store.occupancy import grant_for, try_to_claim
from hwlease.errors import Unsatisfiable

_LONGEST_PAUSE_S = 0.001
_MOST_COLLISIONS = 200
_MOST_DELETIONS = 20
_MOST_REMEMBERED = 256


Detail = Literal["reason", "culprits"] | None
"""How fully to explain a loss. Naming the culprits reads every holder's record."""


class Won(NamedTuple):
    holding: Holding
    placement: Placement
    reading: Reading


class Lost(NamedTuple):
    reason: str
    culprits: str
    hopeless: bool
    candidates: Candidates
    consulted: Sequence[queue.Place]
    reread_after_s: float | None
    """How soon the hardware is worth another look even if no lease ends."""
    costly_to_retry: bool
    """Leases alone do not defeat it, so each attempt reads the hardware."""

    @property
    def explanation(self) -> str:
        return "; ".join(filter(None, (self.reason, self.culprits)))


class Seeker:
    """`last_leased` is shared by a pool's seekers: when each device was last seen in a lease."""

    def __init__(
        self,
        store: Store,
        nest: Nest,
        survey: Survey,
        request: Request,
        command: tuple[str, ...],
        last_leased: dict[str, float],
    ) -> None:
        self.store, self.request, self.survey, self._nest = store, request, survey, nest
        self.about = About(new_id(), request.name, os.getpid(), command, time.time())
        self._last_leased = last_leased
        self._collisions = self._deletions = 0

    def try_once(
        self, earlier: Sequence[queue.Place] | None = None, *, explain: Detail = None, reread: bool = False
    ) -> Steps[Won | Lost]:
        """`earlier` is the queue ahead, by default all of it.

        A grant rests on a reading of the hardware taken during this call. None is taken for an attempt that
        leases alone defeat, unless `reread` asks for it.
        """
        reading = self.survey.latest
        if reading is None or self.survey.changes:
            began = time.monotonic()
            if reading and not reread and (lost := self._defeat_by_leases(reading, explain)):
                return lost
            reading = yield from self.survey.reading(began)
        self._collisions = 0
        while (outcome := self._contend(reading, earlier, explain)) is None:
            self._collisions += 1
            yield Sleep((), os.urandom(1)[0] / 255 * _LONGEST_PAUSE_S)
        return outcome

    def _defeat_by_leases(self, old: Reading, explain: Detail) -> Lost | None:
        with self.store.claims() as claims, suppress(Unsatisfiable):  # the hardware may have recovered
            attempt = self.look(claims, old, ())
            if not attempt.unleased.suffices(attempt.want):
                return self._lost(attempt, explain)
        return None

    def _contend(
        self, reading: Reading, earlier: Sequence[queue.Place] | None, explain: Detail
    ) -> Won | Lost | None:
        """None if another claimant got in the way."""
        with self.store.claims(create=True) as claims:
            attempt = self.look(claims, reading, self._queue(claims) if earlier is None else earlier)
            placement = attempt.placement() if self._collisions < _MOST_COLLISIONS else None
            if placement is None:
                return self._lost(attempt, explain)
            holding = self._claim(claims, attempt, placement)
            return Won(holding, placement, reading) if holding else None

    def _queue(self, claims: Claims) -> list[queue.Place]:
        names = self.store.names()
        if names in ([], [KEEPSAKE]):
            return []
        sweep_one(self.store, claims, names, self.about.id)
        return queue.places(names)

    def look(self, claims: Claims, reading: Reading, earlier: Sequence[queue.Place]) -> Attempt:
        enclosure = self._nest.enclosure(claims)
        key = self.request.essence, enclosure.ids
        if (candidates := reading.derived.get(key)) is None:
            if len(reading.derived) > _MOST_REMEMBERED:
                reading.derived.clear()
            candidates = resolve(self.request, reading.inventory, enclosure, self.survey.roster)
            reading.derived[key] = candidates
        attempt = Attempt(self.store, claims, candidates, earlier)
        if self.survey.changes:
            attempt.discount_lingering_use(self._last_leased)
        return attempt

    def _claim(self, claims: Claims, attempt: Attempt, placement: Placement) -> Holding | None:
        enclosure = attempt.candidates.enclosure
        grant = grant_for(placement, attempt.candidates, claims)
        if grant is None or not try_to_claim(claims, self.about.id, grant, enclosure):
            return None
        try:
            return Holding(self.store, claims, self.about, self.request.time_limit_s, grant)
        except BaseException as error:
            claims.withdraw()
            if isinstance(error, FileNotFoundError) and self._deletions < _MOST_DELETIONS:
                self._deletions += 1  # of the store, or of the FIFO just made: the next attempt starts afresh
                return None
            if isinstance(error, OSError):
                self.store.fail(error)
            raise

    def _lost(self, attempt: Attempt, explain: Detail) -> Lost:
        from hwlease.engine.policy import fairness
        from hwlease.engine.queue import reasons

        want, room = attempt.want, attempt.room
        reread_after_s = None
        if self.survey.changes and room.outside:
            reread_after_s = 2.0
        elif self.survey.changes and any(room.admits(want, option) for option in want.options):
            reread_after_s = 30.0
        return Lost(
            reason=reasons.reason(attempt) if explain else "",
            culprits=reasons.culprits(attempt) if explain == "culprits" else "",
            hopeless=fairness.is_hopeless(want, attempt.lasting),
            candidates=attempt.candidates,
            consulted=attempt.consulted,
            reread_after_s=reread_after_s,
            costly_to_retry=self.survey.changes and attempt.unleased.suffices(want),
        )
