"""What a Pool does, without its manners: the command line drives this directly, forking as it goes."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from hwlease._base import waits
from hwlease._base.children import Forker
from hwlease._base.descriptors import explain_exhaustion
from hwlease._base.waits import Steps
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.lease import Lease, held_leases
from hwlease.engine.queue.acquisition import Lost, Seeker, Won
from hwlease.engine.readings.cache import Survey
from hwlease.engine.readings.hardware import Surveyor
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import abridged
from hwlease.engine.store.nesting import Nest
from hwlease.framework.discovery import scan
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Roster
from hwlease.framework.probing import Extras

if TYPE_CHECKING:
    from hwlease.engine.jobs.launchers import Crew
    from hwlease.engine.pool.status import Status


class Broker:
    """`command` is what `status` shows beside its leases; by default this program's own."""

    def __init__(self, surveyor: Surveyor, command: Sequence[str] = ()) -> None:
        self._surveyor, self.forker, self.environ = surveyor, surveyor.forker, surveyor.environ
        self.store = Store(self.environ)
        self.nest = Nest(self.store, self.environ)
        self._command = abridged(command or [os.path.basename(sys.executable), *sys.orig_argv[1:]])
        self._last_leased: dict[str, float] = {}

    @classmethod
    def forking_by(cls, forker: Forker, plugins: Sequence[str] = ()) -> Broker:
        return cls(Surveyor(forker, plugins))

    @property
    def roster(self) -> Roster:
        return self._surveyor.roster

    @cached_property
    def crew(self) -> Crew:
        from hwlease.engine.jobs.launchers import Crew

        return Crew(self.forker)

    def seeker(self, request: Request, command: Sequence[str] = ()) -> Seeker:
        if request.backend is not None:
            request = request._replace(backend=self._surveyor.backend_called(request.backend))
        survey = self._surveyor.survey(request.backend, request.wants_devices, bool(request.cpus))
        shown = abridged(command) if command else self._command
        return Seeker(self.store, self.nest, survey, request, shown, self._last_leased)

    def seeker_among(self, inventory: Inventory, request: Request) -> Seeker:
        """One that judges by the caller's own look at the hardware, and takes none itself."""
        survey = Survey.fixed(self.roster, self.forker, inventory)
        return Seeker(self.store, self.nest, survey, request, self._command, self._last_leased)

    def try_acquire(self, request: Request) -> Lease | None:
        try:
            won = waits.run(self.seeker(request).try_once())
        except OSError as error:
            explain_exhaustion(error)
            raise
        return Lease(self, won, request, waited_s=0.0) if isinstance(won, Won) else None

    def acquiring(
        self,
        request: Request,
        timeout_s: float | None,
        on_wait: Callable[[Lost], None] | None = None,
        command: Sequence[str] = (),
    ) -> Steps[Lease]:
        began, seeker, waited_s = time.monotonic(), self.seeker(request, command), 0.0
        try:
            outcome = yield from seeker.try_once(
                explain="culprits" if on_wait or timeout_s == 0 else "reason"
            )
            if isinstance(outcome, Lost) and timeout_s != 0:
                from hwlease.engine.queue.waiting import wait

                deadline = None if timeout_s is None else began + timeout_s
                outcome = yield from wait(seeker, outcome, deadline, on_wait)
                waited_s = time.monotonic() - began
        except OSError as error:
            explain_exhaustion(error)
            raise
        if isinstance(outcome, Won):
            return Lease(self, outcome, request, waited_s)
        from hwlease.engine.queue.waiting import timed_out

        raise timed_out(outcome, timeout_s or 0)

    def hardware(self, extras: Extras) -> Inventory:
        return waits.run(scan(self.roster, self.forker, extras))

    def inventory(self, extras: Extras) -> Inventory:
        from hwlease.engine.pool.states import with_leases

        return with_leases(self.hardware(extras), self.store, self.nest)

    def status(self, inventory: Inventory | None = None) -> Status:
        from hwlease.engine.pool.status import read_status

        for lease in held_leases():
            lease._holding.republish()
        return read_status(self.store, inventory or self.hardware(Extras()))
