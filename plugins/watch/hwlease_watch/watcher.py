"""The watcher of one job. It passes each reading to the rules, the summary and the trace.

This module is imported for every job, so code that only one flag needs is imported when that flag is given.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import hwlease
from hwlease import JobReading, LeaseInfo
from hwlease_watch.attribution import Attribution, is_simulated
from hwlease_watch.bounds import Bounds
from hwlease_watch.summary import Summary

if TYPE_CHECKING:
    from hwlease_watch.trace_file import TraceTarget

# The intervals between readings are not round numbers. With exactly 5 s, every reading could fall between the
# bursts of a job that works every 5 s.
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.47, 4.7
_INTERVALS_PER_AGE = 5
"""The interval between readings is the job's age divided by this, within the two limits above.

A young job is thus read more often, so that a job of a few seconds has a summary and a trace too.
"""


class JobWatcher(hwlease.Watcher):
    """Summarises a job's use of its devices, and carries out `--idle-timeout`, `--enforce` and `--trace`."""

    def __init__(
        self, lease: LeaseInfo, idle_timeout_s: float | None, enforce: bool, trace: TraceTarget | None
    ) -> None:
        attribution = Attribution(lease)
        self._summary, self._bounds, self._enforce = Summary(attribution), Bounds(lease), enforce
        self._idle_timer = self._trace = None
        self._last_doubts: set[str] = set()
        shows_no_use = any(map(is_simulated, lease.devices))
        if idle_timeout_s and lease.devices and not shows_no_use:
            from hwlease_watch.idle import IdleTimer

            self._idle_timer = IdleTimer(idle_timeout_s, attribution)
        elif idle_timeout_s:
            why = "simulated devices show no use" if shows_no_use else "it has no devices"
            self.warn(f"cannot judge whether the job is idle, as {why}")
        if enforce and shows_no_use:
            self.warn("cannot judge whether the job keeps to its lease, as simulated devices show no use")
        if trace:
            from hwlease_watch.trace_writer import TraceWriter

            self._trace, self.wants_power = TraceWriter(trace, lease, attribution, self.warn), True
        self.interval_s = math.inf if shows_no_use and not trace else self._next_interval_s(age_s=0)

    def observe(self, reading: JobReading) -> None:
        self._summary.add(reading)
        self._check_bounds(reading)
        doubts = set(self._bounds.doubts(reading)) if self._enforce else set()
        if timer := self._idle_timer:
            timer.add(reading, self.interval_s)
            doubts.update(timer.doubts(reading))
            if timer.has_expired:
                self.stop_job(timer.stop_reason)
        # Vendors' tools fail now and then, and one bad reading is not worth a warning.
        for doubt in sorted(doubts & self._last_doubts):
            self.warn(f"cannot judge {doubt}")
        self._last_doubts = doubts
        if self._trace:
            self._trace.write(reading)
        self.interval_s = self._next_interval_s(reading.time_s)

    def _check_bounds(self, reading: JobReading) -> None:
        for breach in self._bounds.new_breaches(reading):
            if self._enforce:
                self.stop_job(breach)
            else:
                self.warn(f"the job is {breach}; `--enforce` would stop it")

    def _next_interval_s(self, age_s: float) -> float:
        usual_s = min(max(age_s / _INTERVALS_PER_AGE, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)
        return min(usual_s, self._idle_timer.longest_interval_s) if self._idle_timer else usual_s

    def finish(self) -> dict[str, float | None]:
        if self._trace:
            self._trace.close()
        return self._summary.to_dict()

    def closing_words(self) -> str | None:
        return self._summary.words()
