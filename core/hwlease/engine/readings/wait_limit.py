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
"""However short the wait limit is, a driver gets this long for each answer.

If a driver lists its devices but hangs when asked for links, the probe returns the devices after this time.
Giving up sooner here would lose those devices.
"""
_LONGEST_S = 20
"""A slow driver that keeps answering gets this long in all, or the request's wait limit if that is longer."""


def within_limit(reading: Wait[SharedReading], backend: SharedBackend, limit_s: float) -> Wait[SharedReading]:
    """Wait for a reading. If it takes too long, cancel it and return a failure with `is_overdue` set.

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
    """Return the monotonic time at which to give up. A driver that has been slow before gets longer."""
    answered_at = max(began, backend.answered_at)
    silence_s = max(_SILENCE_S + 2 * (answered_at - began), 2 * backend.last_took_s)
    return min(answered_at + silence_s, began + _LONGEST_S)
