"""Attempts at a grant on real hardware: which reading an attempt uses, and what happens if a driver fails."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from hwlease._base.waits import Sleep, Wait, together
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.queue.acquisition import NO_ANSWER, Acquisition, Blocked, Detail, Granted
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.readings.cache import Reading
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.queue_entries import QueueEntry
from hwlease.errors import Unsatisfiable
from hwlease.framework.inventory import FAULTY, Backend

if TYPE_CHECKING:
    from hwlease.engine.queue.passing import WaiterReview

_REREAD_BUSY_S = 2.0
"""How often a waiter reads the hardware while a device is busy or the driver fails.

Nothing wakes the waiter when an unleased process exits or the driver recovers, so the waiter has to poll.
"""
_REREAD_UNHEALTHY_S = 5.0
"""How often a waiter reads the hardware while a device is unhealthy."""
_REREAD_S = 30.0
"""How often a waiter reads the hardware while only leases block it, since devices may fail or come back."""
_SECOND_TRY_AFTER_S = 1.0
_QUICK_READING_S = 0.2
"""A reading that takes at most this long is cheap, so a waiter takes a new one instead of reusing it."""
_LATE_READING_S = 3.0
"""Even after its wait limit, a request gives a reading this long plus three times the usual duration."""


class DriverAcquisition(Acquisition):
    """Makes one request's attempts at devices whose driver is slow, and fails now and then."""

    _is_continued = False
    _usable: Reading | None = None
    """The latest reading that had enough working devices for the request, whether free or not.

    While this is None, a hardware fault refuses the request. Once it is set, a fault makes the request wait.
    """
    _review: WaiterReview | None = None

    def continue_last_grant(self) -> None:
        """Let a batch's next job use a recent reading and wait out a driver's failure, as a waiter does."""
        self._is_continued, self._usable = True, self.readings.last_granted

    def try_once(
        self, earlier: Sequence[QueueEntry] | None = None, *, explain: Detail = None, reread: bool = False
    ) -> Wait[Granted | Blocked]:
        """Try for a grant. A new request takes a new reading, but a waiter may use a recent reading.

        If leases already hold too many of the devices, the slow reading is skipped, unless `reread` is true.
        """
        attempt = self._attempt(earlier, explain, reread)
        if not (usable := self._usable):
            return (yield from attempt)
        # Give up on a hung driver at the deadline, but allow for a normal reading even under `--wait 0`.
        limit_s = max(self.deadline - time.monotonic(), _LATE_READING_S + 3 * usable.took_s)
        [outcome] = (yield from together([attempt, _sleep(limit_s)], enough=1)).values()
        return outcome or self._blocked_by_fault(usable)._replace(reason=NO_ANSWER, fault="driver")

    def _attempt(
        self, earlier: Sequence[QueueEntry] | None, explain: Detail, reread: bool
    ) -> Wait[Granted | Blocked]:
        readings, began = self.readings, time.monotonic()
        if not reread and (latest := readings.latest):
            if blocked := self._blocked_by_leases(latest, explain):
                return blocked
            if self.may_reuse(latest):
                reading = yield from readings.reading(began, recent=True)
                outcome = yield from self._claim_or_sit_out(reading, earlier, explain)
                # If an old reading blocks us by a fault or a busy device, that may be over, so read again.
                is_doubtful = isinstance(outcome, Blocked) and (outcome.fault or outcome.depends_on_use)
                if reading.began >= began or not is_doubtful:
                    return outcome
        reading = yield from (readings.reading(began) if self._usable else self.first_reading())
        return (yield from self._claim_or_sit_out(reading, earlier, explain))

    def check(self) -> Wait[Candidates]:
        candidates = yield from super().check()
        self._usable = self.readings.latest
        return candidates

    def try_with_latest(self, earlier: Sequence[QueueEntry]) -> Wait[Granted | None]:
        """Try for a grant from the latest reading if that is recent, without asking any driver."""
        if (latest := self.readings.latest) and latest.is_recent and self.may_reuse(latest):
            outcome = yield from self._claim_or_sit_out(latest, earlier, None)
            return outcome if isinstance(outcome, Granted) else None
        return None

    def may_reuse(self, latest: Reading) -> bool:
        return bool(self._usable) and (self._is_continued or latest.took_s > _QUICK_READING_S)

    def first_reading(self) -> Wait[Reading]:
        """Take a new reading. If a driver that the request may need has failed, try a second time.

        Raises `Timeout` if the wait limit ends before that driver has answered.
        """
        self._note_leased_devices()
        reading = yield from self._reading_in_time()
        if not any(backend.status in FAULTY for backend in reading.inventory.backends):
            return reading
        from hwlease.engine.placement.selection import failed_drivers

        failed = failed_drivers(reading.inventory, self.readings.plugins)
        if not failed or self._can_do_without(failed[0], reading):
            return reading
        left_s = self.deadline - time.monotonic()
        if failed[0].status == "timeout" and left_s < reading.took_s:
            # Waiting for a hung driver again would take longer than the request is willing to wait.
            return reading
        if not self._could_ever_be_granted(reading):
            yield Sleep((), max(0, min(_SECOND_TRY_AFTER_S, left_s)))
        return (yield from self._reading_in_time())

    def _reading_in_time(self) -> Wait[Reading]:
        reading = yield from self.readings.reading(time.monotonic(), limit_s=self._reading_limit_s)
        for backend in reading.inventory.backends if reading.overdue else ():
            if backend.name in reading.overdue and not self._can_do_without(backend, reading):
                from hwlease.engine.queue.faults import not_answered

                raise not_answered(backend, self.timeout_s or 0)
        return reading

    def _can_do_without(self, backend: Backend, reading: Reading) -> bool:
        """Return whether the request would get another vendor's devices even if `backend` had answered."""
        from hwlease.engine.queue.faults import outranks_all_devices

        return not outranks_all_devices(backend, reading.inventory) and self._could_ever_be_granted(reading)

    def take_snapshot(self, claims: Claims, reading: Reading, earlier: Sequence[QueueEntry]) -> StoreSnapshot:
        if not earlier and not self._is_continued:
            return super().take_snapshot(claims, reading, earlier)
        from hwlease.engine.queue.passing import WaiterReview, possibly_lingering

        if not self._review:
            self._review = WaiterReview()
            # A driver can show a finished job's memory for seconds. Treat a busy device with no live process
            # as just released, or this new request would overtake the waiter that is about to get it.
            self.assume_just_leased(possibly_lingering(reading))
        review, snapshot = self._review, super().take_snapshot(claims, reading, earlier)
        snapshot.correct_waiter = lambda snapshot, waiter: review.corrected(snapshot, reading, waiter)
        return snapshot

    def _could_ever_be_granted(self, reading: Reading) -> bool:
        with self.store.claims() as claims, suppress(Unsatisfiable):
            return bool(self.take_snapshot(claims, reading, ()))
        return False

    def _note_leased_devices(self) -> None:
        """Remember which devices are leased before the first reading starts.

        A job that ends during a slow reading still shows in the reading, and would look like outside use.
        """
        if not self.readings.latest:
            with self.store.claims() as claims:
                for lease in read_live_leases(self.store, claims):
                    if lease.grant.memory_mib is None:
                        self.assume_just_leased(each.claim_name for each in lease.grant.devices)

    def _claim_or_sit_out(
        self, reading: Reading, earlier: Sequence[QueueEntry] | None, explain: Detail
    ) -> Wait[Granted | Blocked]:
        """Try for a grant. If hardware that worked for this request has failed, return `Blocked`."""
        if (usable := self._usable) and _backends(usable) - _backends(reading):
            from hwlease.engine.queue.faults import describe_outage

            # A backend has lost all its devices. Check for that before trying to claim, or the request could
            # be granted another vendor's devices.
            blocked = self._blocked_by_fault(usable)
            wanted = {device.backend for device in blocked.candidates.devices.values()}
            if reason := describe_outage(wanted, reading.inventory):
                return blocked._replace(reason=reason, fault="driver")
        try:
            outcome = yield from self._claim_from(reading, earlier, explain)
        except Unsatisfiable as refusal:
            if not usable:
                raise
            from hwlease.engine.queue.faults import describe_lost_devices

            reason = describe_lost_devices(str(refusal))
            return self._blocked_by_fault(usable)._replace(reason=reason, fault="devices")
        self._usable = reading
        if isinstance(outcome, Granted):
            self.readings.last_granted = reading
        return outcome

    def _blocked_by_fault(self, usable: Reading) -> Blocked:
        """Return the `Blocked` for a hardware fault. The caller fills in its `reason` and `fault`.

        Raises `Unsatisfiable` if the request is impossible for another reason, as when the lease that `--in`
        named has ended.
        """
        with self.store.claims() as claims:
            blocked = self._blocked(self.take_snapshot(claims, usable, ()), usable, "reason")
        return blocked._replace(
            blocked_from_outside=False,
            persistent_outside_mib={},
            reread_after_s=_REREAD_BUSY_S,
            retry_reads_hardware=True,
        )

    def _blocked_by_leases(self, old: Reading, explain: Detail) -> Blocked | None:
        """Return `Blocked` if leases hold so much that no new reading could lead to a grant, or else None."""
        # Do not judge by an old reading that lacks a backend, since that backend may have recovered.
        if self._usable and _backends(self._usable) - _backends(old):
            return None
        with self.store.claims(inventory=old.inventory) as claims, suppress(Unsatisfiable):
            snapshot = self.take_snapshot(claims, old, ())
            if not snapshot.unleased.suffices(snapshot.demand):
                self.log_decision(snapshot, old, None)
                self._usable = old
                return self._blocked(snapshot, old, explain)
        return None

    def _blocked(self, snapshot: StoreSnapshot, reading: Reading, explain: Detail) -> Blocked:
        reread_after_s = _REREAD_S
        if snapshot.depends_on_use:
            reread_after_s = _REREAD_BUSY_S
        elif any(device.state == "unhealthy" for device in reading.inventory.devices):
            reread_after_s = _REREAD_UNHEALTHY_S
        blocked = super()._blocked(snapshot, reading, explain)
        return blocked._replace(
            reread_after_s=reread_after_s,
            retry_reads_hardware=snapshot.unleased.suffices(snapshot.demand),
            may_pass_soon=snapshot.may_pass_soon,
        )


def _sleep(seconds: float) -> Wait[None]:
    yield Sleep((), seconds)


def _backends(reading: Reading) -> set[str]:
    """Return the backends that have listed a device."""
    return {device.backend for device in reading.inventory.devices}
