"""Keeping a waiter's turn when the busy or failed device that it waits for has just become usable.

Later requests may pass a waiter whose record says that it is blocked by use outside hwlease. But the waiter
reads the hardware only every few seconds, so a later request may be first to see the device free. That
request must then leave the device to the waiter.
"""

from __future__ import annotations

import time
from collections.abc import Iterator

from hwlease.engine.placement.availability import Availability
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.readings.cache import Reading
from hwlease.engine.store.model import ClaimNames, Demand, WaiterRecord
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.devices import working_pids

_TIME_TO_NOTICE_S = 5
"""A waiter gets this long, plus the duration of two readings, to notice that a device is usable again."""


def possibly_lingering(reading: Reading) -> Iterator[str]:
    """Yield the claim names of the busy devices whose use may be left over from a job that has just ended."""
    for device in reading.inventory.devices:
        is_explained = device.busy_reason or not reading.running_pids.isdisjoint(working_pids(device))
        if device.state == "busy" and not is_explained:
            yield ClaimNames.of(device).name


class WaiterReview:
    """Corrects the records of waiters that have not yet noticed that their devices are usable again.

    A waiter in another container may never see the device as usable. So the correction ends once the waiter
    has had time for a new reading, and later requests may then pass the waiter again.
    """

    def __init__(self) -> None:
        self._wrong_since: dict[str, float] = {}

    def corrected(self, snapshot: StoreSnapshot, reading: Reading, waiter: WaiterRecord) -> WaiterRecord:
        if not waiter.blocked_from_outside or not _only_leases_can_block(waiter.demand, snapshot, reading):
            self._wrong_since.pop(waiter.owner.id, None)
            return waiter
        now = time.monotonic()
        since = self._wrong_since.setdefault(waiter.owner.id, now)
        if now > since + _TIME_TO_NOTICE_S + 2 * reading.took_s:
            return waiter
        snapshot.has_corrected_a_waiter = True
        return waiter._replace(blocked_from_outside=False)


def _only_leases_can_block(demand: Demand, snapshot: StoreSnapshot, reading: Reading) -> bool:
    """Return whether the reading shows that the demand would be met once this store's leases had ended."""
    without_outsiders = snapshot.candidates.devices.keys() - snapshot.available.outside.keys()
    usable = set()
    for device in reading.inventory.devices:
        name = ClaimNames.of(device).name
        if device.state == "free" or (device.state == "busy" and name in without_outsiders):
            usable.add(name)

    def taken(claim_names: ClaimNames) -> int:
        return snapshot.units_in_other_containers(claim_names) if claim_names.name in usable else WHOLE_DEVICE

    return demand.device_count > 0 and Availability(taken, frozenset(), {}).has_devices(demand)
