"""The service that joins the engine's parts. `Pool` wraps it for programs, and commands use it directly."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hwlease._base import waits
from hwlease._base.descriptors import explain_exhaustion
from hwlease._base.waits import Wait
from hwlease.engine.placement.candidates import Candidates, resolve
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.lease import Lease, forget_lease, restore_lease_records
from hwlease.engine.queue.acquisition import Acquisition, Blocked, Granted
from hwlease.engine.queue.candidate_cache import CandidateCache
from hwlease.engine.readings.cache import InventoryCache
from hwlease.engine.readings.hardware import Hardware
from hwlease.engine.store.directory import Store
from hwlease.engine.store.format1 import abridged
from hwlease.engine.store.nesting import ParentLookup
from hwlease.framework.inventory import Inventory
from hwlease.framework.probing import ReadOptions

if TYPE_CHECKING:
    from hwlease.engine.jobs.launchers import Launchers
    from hwlease.engine.jobs.notifier import Notifier
    from hwlease.engine.pool.status import Status


class Service:
    """Grants leases on a host's hardware, and says who holds what.

    Args:
        hardware: Where the devices and CPUs are read from.
        command: What `status` shows beside this service's leases. By default it is this program's command.
        reuse_launchers: Whether a job's supervisors stay for the next job, as in a batch. Each lease must
            then have only one job. `spawn` does not wait for the job's start, and a release does not wait
            for the site's hooks, so call `wait_for_site_hooks` at the end.
        flag_values: The values of the flags that plugins have added to the command line, for jobs' watchers.
        needs_parent: Whether to refuse requests once the lease that `HWLEASE_ID` names has ended. If false,
            later requests draw from the whole host.
    """

    def __init__(
        self,
        hardware: Hardware,
        *,
        command: Sequence[str] = (),
        reuse_launchers: bool = False,
        flag_values: bytes = b"",
        needs_parent: bool = False,
    ) -> None:
        if "HWLEASE_ID" in hardware.environ:
            from hwlease.engine.affinity.recovery import recover_cpus

            recover_cpus(hardware.environ)
        self.hardware = hardware
        self.store = Store(hardware.environ)
        self._parent_lookup = ParentLookup(self.store, hardware.environ, needs_parent)
        self._command = abridged(command or [os.path.basename(sys.executable), *sys.orig_argv[1:]])
        self._candidates = CandidateCache()
        self._last_leased: dict[str, float] = {}
        self._reuse_launchers, self._flag_values = reuse_launchers, flag_values
        self._launchers: Launchers | None = None
        self._notifier: Notifier | None = None
        self.on_place: Callable[[str | None], None] | None = None
        """Is called with the reason when a request has joined the queue, and with None at a grant."""

    def acquire(
        self,
        request: Request,
        timeout_s: float | None,
        on_wait: Callable[[str], None] | None = None,
        *,
        recent: bool = False,
    ) -> Lease:
        """Block until the request is granted. `wait_for_lease` describes the arguments and the errors."""
        acquisition = self.acquisition(request, recent=recent)
        # A KeyboardInterrupt can come at any line up to the return, and must not leak the lease. So each
        # method that returns a lease has its own `try`. A shared context manager would not do, because an
        # interrupt inside its `__exit__` would come after the grant and skip the cleanup.
        try:
            return waits.run(self._wait(acquisition, timeout_s, on_wait))
        except BaseException as error:
            _abandon(acquisition, error)
            raise

    async def acquire_async(self, request: Request, timeout_s: float | None) -> Lease:
        """Do what `acquire` does, in the running event loop."""
        acquisition = self.acquisition(request)
        try:
            lease = await waits.run_async(self._wait(acquisition, timeout_s, None))
            lease._is_from_event_loop = True
            return lease
        except BaseException as error:
            _abandon(acquisition, error)
            raise

    def wait_for_lease(
        self,
        request: Request,
        timeout_s: float | None,
        on_wait: Callable[[str], None] | None = None,
        command: Sequence[str] = (),
        *,
        recent: bool = False,
        on_outage: Callable[[str], None] | None = None,
        batch: str | None = None,
    ) -> Wait[Lease]:
        """Return a wait that ends with a lease, for a caller that runs an event loop of its own.

        Args:
            request: What to lease.
            timeout_s: The longest time to wait, or None to wait for ever.
            on_wait: Is called once, with the reason, if the request has to join the queue.
            command: What `status` shows beside this request, in place of the service's command.
            recent: Whether the request follows a granted request, as a batch's next job does. It may then use
                a recent reading, and it waits instead of failing while the driver gives no answer.
            on_outage: Is called with the reason whenever a fault of the hardware begins to block the request.
                By default `on_wait` is.
            batch: The id of the batch that the request belongs to.

        Raises:
            Unsatisfiable: This host can never grant the request.
            Timeout: The request was not granted in time.
            Stopped: `hwlease stop` took the request out of the queue.
        """
        acquisition = self.acquisition(request, command, recent=recent)
        acquisition.owner = acquisition.owner._replace(batch=batch)
        return (yield from self.wait_with(acquisition, timeout_s, on_wait, on_outage))

    def wait_with(
        self,
        acquisition: Acquisition,
        timeout_s: float | None,
        on_wait: Callable[[str], None] | None,
        on_outage: Callable[[str], None] | None = None,
    ) -> Wait[Lease]:
        """Do what `wait_for_lease` does, for a caller that has made the request's `acquisition` itself."""
        try:
            return (yield from self._wait(acquisition, timeout_s, on_wait, on_outage))
        except BaseException as error:
            _abandon(acquisition, error)
            raise

    def _wait(
        self,
        acquisition: Acquisition,
        timeout_s: float | None,
        on_wait: Callable[[str], None] | None,
        on_outage: Callable[[str], None] | None = None,
    ) -> Wait[Lease]:
        def on_queued(blocked: Blocked) -> None:
            # End the probes. A card cannot be reset while a probe has it open, and a wait can last for hours.
            self.hardware.probes.stop_keeping()
            if tell := on_outage if blocked.fault and on_outage else on_wait:
                tell(blocked.explanation)
            if self.on_place:
                self.on_place(blocked.explanation)

        began, waited_s = time.monotonic(), 0.0
        acquisition.limit_wait(timeout_s)
        outcome = yield from acquisition.try_once(
            explain="holders" if on_wait or timeout_s == 0 else "reason"
        )
        if isinstance(outcome, Blocked) and timeout_s != 0:
            from hwlease.engine.queue.waiting import wait

            outcome = yield from wait(acquisition, outcome, on_queued, on_outage or on_wait)
            waited_s = time.monotonic() - began
        if isinstance(outcome, Granted):
            if self.on_place:
                self.on_place(None)
            return self._lease(acquisition, outcome, waited_s)
        from hwlease.engine.queue.waiting import timed_out

        raise timed_out(outcome, timeout_s or 0)

    def try_acquire(
        self, request: Request, inventory: Inventory | None = None, *, recent: bool = False
    ) -> Lease | None:
        """Return a lease if the request can be granted now, and otherwise None.

        With `inventory`, the hardware is not read, and the lease's devices come from that inventory.
        """
        acquisition = self.acquisition(request, inventory=inventory, recent=recent)
        try:
            if not isinstance(outcome := waits.run(acquisition.try_once()), Granted):
                return None
            return self._lease(acquisition, outcome, 0.0)
        except BaseException as error:
            _abandon(acquisition, error)
            raise

    def acquisition(
        self,
        request: Request,
        command: Sequence[str] = (),
        inventory: Inventory | None = None,
        recent: bool = False,
    ) -> Acquisition:
        """Return the object that makes a request's attempts at a grant."""
        hardware, request = self.hardware, self._with_backend_name(self.hardware.adjusted(request))
        if inventory is None:
            readings = hardware.cache_for(request)
        else:
            readings = InventoryCache.fixed(hardware.reader, inventory)
        shown = abridged(command) if command else self._command
        parts = self.store, self._parent_lookup, readings, request, shown, self._candidates, self._last_leased
        if not readings.has_real_hardware:
            return Acquisition(*parts)
        from hwlease.engine.queue.driver_acquisition import DriverAcquisition

        acquisition = DriverAcquisition(*parts)
        if recent:
            acquisition.continue_last_grant()
        return acquisition

    def candidates(self, request: Request) -> Candidates:
        """Return the devices that a request could ever get, with their states. Raises `Unsatisfiable`."""
        request, inventory = self._with_backend_name(request), self.inventory(ReadOptions())
        with self.store.claims() as claims:
            return resolve(request, inventory, self._parent_lookup.find(claims), self.hardware.plugins)

    def inventory(self, options: ReadOptions) -> Inventory:
        """Read the hardware now, and mark the devices that leases hold."""
        return self.mark_leased(self.hardware.read(options))

    def mark_leased(self, inventory: Inventory) -> Inventory:
        """Return an inventory in which the devices that leases hold are `leased` or `shared`."""
        from hwlease.engine.pool.leased_states import mark_leased

        return mark_leased(inventory, self.store, self._parent_lookup)

    def status(self, inventory: Inventory | None = None) -> Status:
        """Return the leases, the queue and unleased processes. Without `inventory` the hardware is read."""
        from hwlease.engine.pool.status import read_status

        restore_lease_records()
        return read_status(self.store, inventory or self.hardware.read(ReadOptions()))

    def wait_for_site_hooks(self) -> None:
        """Wait for the hooks that other processes are calling for ended jobs. No lease may still be held."""
        if self._notifier:
            self._notifier.finish()

    def end_idle_supervisors(self) -> None:
        """End the supervisors that `reuse_launchers` has kept for later jobs. No job may still be running."""
        if self._launchers:
            self._launchers.close()

    def _lease(self, acquisition: Acquisition, granted: Granted, waited_s: float) -> Lease:
        plugins, notifier = self.hardware.plugins, self._notifier
        if not notifier and (plugins.implementing("lease_ended") or plugins.implementing("job_ended")):
            from hwlease.engine.jobs.notifier import Notifier

            notifier = Notifier(plugins, self.hardware.forker, self.store, self._reuse_launchers)
            self._notifier = notifier
        lease = Lease(
            granted,
            acquisition.request,
            waited_s,
            self.hardware,
            self._get_launchers,
            notifier,
            self._flag_values,
        )
        if notifier:
            acquisition.on_abandon(lambda: notifier.hand_over(lease.id))
            notifier.add_lease(lease._info())
        return lease

    def _with_backend_name(self, request: Request) -> Request:
        """Replace an alias such as `nvidia` with the backend's own name."""
        if request.backend is None:
            return request
        return request._replace(backend=self.hardware.backend_called(request.backend))

    def _get_launchers(self) -> Launchers:
        if self._launchers is None:
            from hwlease.engine.jobs.launchers import Launchers

            self._launchers = Launchers(self.hardware.forker, self._reuse_launchers)
        return self._launchers


def _abandon(acquisition: Acquisition, error: BaseException) -> None:
    """Undo a request that has failed. If descriptors ran out, raise an error that says so."""
    acquisition.abandon()
    forget_lease(acquisition.owner.id)
    if isinstance(error, OSError):
        explain_exhaustion(error)
