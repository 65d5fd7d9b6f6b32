"""Measuring how long all of a job's devices have been idle, for `--idle-timeout`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import hwlease
from hwlease import DeviceUse, JobReading
from hwlease_watch.attribution import Attribution, label

_MEMORY_NOISE_MIB = 16
"""A change in memory below this does not count as use, because a desktop or the driver may have made it."""
_LATE_FACTOR = 3
"""If a reading takes this many times longer to come than expected, the wait counts as a gap."""
_TOLERATED_GAP = 0.01
"""A gap that is shorter than this fraction of the timeout pauses the idle time, and does not reset it.

Otherwise a vendor's tool that fails now and then would keep an idle job from ever timing out.
"""
_LAST_STRETCH_S, _LAST_STRETCH_INTERVAL_S = 60.0, 0.93
"""In the last 60 s before the timeout, the devices are read at least every 0.93 s.

NVIDIA's utilization covers one second at most (nvml.h), so slower readings could miss short bursts of work
and stop a job that is not idle.
"""
_SHORTEST_INTERVAL_S = 0.1


class IdleTimer:
    """Counts the time between readings that show no load on any device, and no change in the job's memory.

    Merely holding memory does not count as use. But a change in the job's memory or processes shows that it
    did some work between two readings. Any use resets the idle time to 0, and so does a long gap or a long
    run of readings whose load is unknown.
    """

    def __init__(self, timeout_s: float, attribution: Attribution) -> None:
        self._timeout_s, self._attribution = timeout_s, attribution
        self._idle_s = 0.0
        self._last_idle: JobReading | None = None
        self._read_at = self._last_step_s = 0.0

    def add(self, reading: JobReading, interval_s: float) -> None:
        """Count a reading that was due `interval_s` after the previous reading."""
        step_s = reading.time_s - self._read_at
        # If the vendor's tool is slow, all readings are further apart than `interval_s`. That must not count
        # as a gap, so a reading is late only if it also took much longer than the reading before.
        is_late = step_s > _LATE_FACTOR * max(interval_s, self._last_step_s)
        loads = [use.device.utilization for use in reading.devices]
        if any(loads):
            self._idle_s, self._last_idle = 0.0, None
        elif None not in loads:
            self._count(reading, is_late)
            self._last_idle = reading
        self._read_at, self._last_step_s = reading.time_s, step_s

    def _count(self, reading: JobReading, is_late: bool) -> None:
        if (earlier := self._last_idle) is None:
            return
        since_s = reading.time_s - earlier.time_s
        follows_gap = is_late or earlier.time_s != self._read_at
        if any(map(self._has_changed, earlier.devices, reading.devices)):
            self._idle_s = 0.0
        elif not follows_gap:
            # One step adds at most half of the timeout, so that it takes at least three idle readings to stop
            # a job, however slow the vendor's tool is.
            self._idle_s += min(since_s, self._timeout_s / 2)
        elif since_s > _TOLERATED_GAP * self._timeout_s:
            self._idle_s = 0.0

    def _has_changed(self, before: DeviceUse, now: DeviceUse) -> bool:
        if before.job_pids is not None and now.job_pids is not None and {*before.job_pids} != {*now.job_pids}:
            return True
        old_mib, new_mib = self._attribution.memory_mib(before), self._attribution.memory_mib(now)
        return old_mib is not None and new_mib is not None and abs(new_mib - old_mib) >= _MEMORY_NOISE_MIB

    def doubts(self, reading: JobReading) -> Iterator[str]:
        """Yield each reason why this reading cannot show whether the job is idle.

        Each is worded to follow "cannot judge" in a warning.
        """
        for use in reading.devices:
            if use.device.utilization is None:
                why = "the driver fails" if reading.fault else f"{label(use.device)} gives no utilization"
                yield f"whether the job is idle while {why}"
            elif use.device.utilization and self._attribution.may_show_others_load(use):
                yield f"whether the job is idle while the load on {label(use.device)} may be another job's"

    @property
    def has_expired(self) -> bool:
        return self._idle_s >= self._timeout_s

    @property
    def longest_interval_s(self) -> float:
        """The most time that may pass before the next reading."""
        is_counting = self._last_idle is not None and self._last_idle.time_s == self._read_at
        if self._timeout_s - (self._idle_s if is_counting else 0) > _LAST_STRETCH_S:
            return math.inf
        return max(min(_LAST_STRETCH_INTERVAL_S, self._timeout_s / 4), _SHORTEST_INTERVAL_S)

    @property
    def stop_reason(self) -> str:
        # A timeout is usually a round figure, which reads better as 2h than as 2h00m.
        return "idle for " + re.sub(
            r"\.0(?=s)|00[smh]$", "", hwlease.toolkit.format_duration(self._timeout_s)
        )
