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
from hwlease._base.waits import Wait
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.lease import Lease, held_leases
from hwlease.engine.queue.acquisition import Acquisition, Blocked, Granted
from hwlease.engine.readings.cache import Survey
from hwlease.engine.readings.hardware import Surveyor
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import abridged
from hwlease.engine.store.nesting import ParentLookup
from hwlease.framework.discovery import discover_all
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.probing import ReadOptions

if TYPE_CHECKING:
    from hwlease.engine.jobs.launchers import Launchers
    from hwlease.engine.pool.status import Status


class Service:
    """`command` is what `status` shows beside its leases; by default this program's own."""

    def __init__(self, surveyor: Surveyor, command: Sequence[str] = ()) -> None:
        self._surveyor, self.forker, self.environ = surveyor, surveyor.forker, surveyor.environ
        self.store = Store(self.environ)
        self.parent_lookup = ParentLookup(self.store, self.environ)
        self._command = abridged(command or [os.path.basename(sys.executable), *sys.orig_argv[1:]])
        self._last_leased: dict[str, float] = {}

    @classmethod
    def forking_by(cls, forker: Forker, modules: Sequence[str] = ()) -> Service:
        return cls(Surveyor(forker, modules))

    @property
    def plugins(self) -> Plugins:
        return self._surveyor.plugins

    @cached_property
    def launchers(self) -> Launchers:
        from hwlease.engine.jobs.launchers import Launchers

        return Launchers(self.forker)

    def acquisition(self, request: Request, command: Sequence[str] = ()) -> Acquisition:
        if request.backend is not None:
            request = request._replace(backend=self._surveyor.backend_called(request.backend))
        survey = self._surveyor.survey(request.backend, request.wants_devices, bool(request.cpus))
        shown = abridged(command) if command else self._command
        return Acquisition(self.store, self.parent_lookup, survey, request, shown, self._last_leased)

    def seeker_among(self, inventory: Inventory, request: Request) -> Acquisition:
        """One that judges by the caller's own look at the hardware, and takes none itself."""
        survey = Survey.fixed(self.plugins, self.forker, inventory)
        return Acquisition(self.store, self.parent_lookup, survey, request, self._command, self._last_leased)

    def try_acquire(self, request: Request) -> Lease | None:
        try:
            granted = waits.run(self.acquisition(request).try_once())
        except OSError as error:
            explain_exhaustion(error)
            raise
        return Lease(self, granted, request, waited_s=0.0) if isinstance(granted, Granted) else None

    def acquiring(
        self,
        request: Request,
        timeout_s: float | None,
        on_wait: Callable[[Blocked], None] | None = None,
        command: Sequence[str] = (),
    ) -> Wait[Lease]:
        began, acquisition, waited_s = time.monotonic(), self.acquisition(request, command), 0.0
        try:
            outcome = yield from acquisition.try_once(
                explain="culprits" if on_wait or timeout_s == 0 else "reason"
            )
            if isinstance(outcome, Blocked) and timeout_s != 0:
                from hwlease.engine.queue.waiting import wait

                deadline = None if timeout_s is None else began + timeout_s
                outcome = yield from wait(acquisition, outcome, deadline, on_wait)
                waited_s = time.monotonic() - began
        except OSError as error:
            explain_exhaustion(error)
            raise
        if isinstance(outcome, Granted):
            return Lease(self, outcome, request, waited_s)
        from hwlease.engine.queue.waiting import timed_out

        raise timed_out(outcome, timeout_s or 0)

    def hardware(self, options: ReadOptions) -> Inventory:
        return waits.run(discover_all(self.plugins, self.forker, options))

    def inventory(self, options: ReadOptions) -> Inventory:
        from hwlease.engine.pool.states import mark_leased

        return mark_leased(self.hardware(options), self.store, self.parent_lookup)

    def status(self, inventory: Inventory | None = None) -> Status:
        from hwlease.engine.pool.status import read_status

        for lease in held_leases():
            lease._held_grant.republish()
        return read_status(self.store, inventory or self.hardware(ReadOptions()))
