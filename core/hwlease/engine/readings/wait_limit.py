"""How long a request that has a wait limit waits for a driver's first answer.

A limit such as `--wait 1` is meant for the queue, and must not refuse a free device because the vendor's tool
takes 3 s a call. So a driver gets some time even beyond the limit, and more if it shows that it works.
"""

from __future__ import annotations

import time

from hwlease._base.waits import Sleep, Wait, together
from hwlease.engine.readings.shared import SharedBackend, SharedReading
from hwlease.framework.discovery import EXTRAS_TIMEOUT_S
from hwlease.framework.plugin import PluginFailure

_SILENCE_S = EXTRAS_TIMEOUT_S
"""Any driver may be silent for this long.

A probe gives up on a hung call for links after this time, and still returns the devices. A shorter limit here
would lose those devices too.
"""
_LONGEST_S = 20
"""A driver that is slow but answers gets this long in all, unless the limit is longer."""


def within_limit(reading: Wait[SharedReading], backend: SharedBackend, limit_s: float) -> Wait[SharedReading]:
    """Wait for a reading, or end it and return a failure that `is_overdue`.

    The failure is not shared, so a process that can wait longer goes on to ask the driver itself.
    """
    began = time.monotonic()

    def give_up() -> Wait[SharedReading]:
        while (left_s := max(began + limit_s, _patient_until(backend, began)) - time.monotonic()) > 0:
            yield Sleep((), left_s)
        failure = PluginFailure("no answer within the wait limit", "wait longer", "timeout")
        return SharedReading(failure, began, time.monotonic(), is_overdue=True)

    ended: dict[int, SharedReading] = yield from together([reading, give_up()], enough=1)
    return ended.popitem()[1]


def _patient_until(backend: SharedBackend, began: float) -> float:
    """Return the monotonic time until which a silent driver may be healthy, judged by its past speed."""
    answered_at = max(began, backend.answered_at)
    silence_s = max(_SILENCE_S + 2 * (answered_at - began), 2 * backend.last_took_s)
    return min(answered_at + silence_s, began + _LONGEST_S)
