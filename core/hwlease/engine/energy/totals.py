"""The arithmetic: one sensor's readings folded into a running total, in constant memory."""

from __future__ import annotations

import math
import sys
import time
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hwlease._base.units import format_duration

if TYPE_CHECKING:
    from hwlease.engine.energy.result import Outcome
    from hwlease.records import Sensor

PEAK_W = 1000
"""More than a CPU package draws. It says how soon a counter could go all the way round."""
LATE_START_SHARE = 0.01
"""How much of a window may pass before a counter's first reading: a vendor's library takes time to load."""
NO_ANSWER = "the sensor did not answer in time"

now = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
"""Seconds on a clock that runs on while the machine is suspended."""


def suspended_s() -> float:
    """How long the machine has been suspended since it booted."""
    return now() - time.monotonic()


class LostEnergy(NamedTuple):
    """The latest time that energy went uncounted."""

    at: float
    why: str


class ReadGap:
    """A stretch without readings. A window that opens in it counts from the reading that ends it."""

    def __init__(self, why: str) -> None:
        self.why = why
        self.until = math.inf
        self.total: float = 0


State = tuple[float, LostEnergy | None, ReadGap | None]
"""A tally at one moment: its total in the sensor's units, its latest loss, and the outage that it is in."""


class EnergyTotal:
    """What counters and power readings have in common."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self.key = sensor.backend, sensor.id
        self.highest = sensor.range or sys.float_info.max
        self.total: float = 0
        self.raw: float = 0
        self.read_at: float | None = None
        self.loss: LostEnergy | None = None
        self.gap: ReadGap | None = ReadGap(NO_ANSWER)
        self.was_absent = False
        """Whether the sensor has vanished since its last good reading."""

    def add(self, raw: float, at: float) -> None:
        """Take a reading. One that cannot be true is a failed read."""
        if not 0 <= raw <= self.highest:
            self.miss(f"the sensor gave {raw!r:.30}, which is out of range")
            return
        self._advance(raw, at)
        self.raw, self.read_at, self.was_absent = raw, at, False
        if self.gap:
            self.gap.until, self.gap.total, self.gap = at, self.total, None

    def miss(self, why: str) -> None:
        """Skip a failed read: the next good one covers the gap."""
        self.gap = self.gap or ReadGap(why)
        self.gap.why = why

    def state(self, at: float) -> State:
        return self.total, self.loss, self.gap

    def between(self, start: State, end: State, began: float, ended: float) -> Outcome:
        (first, earlier_loss, opening), (last, loss, closing) = start, end
        fault = loss.why if loss and loss is not earlier_loss else None
        if opening:
            if opening.until > ended:
                return None, opening.why
            first, unseen_s = self._late_start(opening, began)
            if unseen_s > LATE_START_SHARE * (ended - began):
                fault = f"not read for the first {format_duration(unseen_s)}: {opening.why}"
        if closing:
            fault = f"not read at the end: {closing.why}"
        joules = round((last - first) * self.sensor.scale, 9)
        return (None if fault and joules <= 0 else joules), fault

    def _advance(self, raw: float, at: float) -> None:
        raise NotImplementedError

    def _late_start(self, gap: ReadGap, began: float) -> tuple[float, float]:
        """The total to count from, and the seconds that this leaves out."""
        return gap.total, gap.until - began


class CounterTotal(EnergyTotal):
    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        lap_s = sensor.range * sensor.scale / PEAK_W if sensor.range else math.inf
        # A plugin that asks for rare readings of a small counter knows that its part draws little.
        self.longest_gap_s = max(lap_s, 2 * sensor.interval_s + 1)
        self._suspended_s = suspended_s()

    def _advance(self, raw: float, at: float) -> None:
        earlier, self._suspended_s = self._suspended_s, suspended_s()
        if self.read_at is None:
            return
        if (gap_s := at - self.read_at) > self.longest_gap_s:
            self.loss = LostEnergy(at, f"not read for {format_duration(gap_s)}, long enough to hide a wrap")
        if self._suspended_s - earlier > 1:
            # The counter may have restarted from 0, which would pass for a wrap.
            self.loss = LostEnergy(at, "the machine was suspended")
            self.total += max(raw - self.raw, 0)
        elif raw >= self.raw:
            self.total += raw - self.raw
        elif not self.sensor.range:
            self.loss = LostEnergy(at, "the counter fell and has no known range, as after a driver reload")
        elif self.was_absent and (raw - self.raw + self.sensor.range) * self.sensor.scale > PEAK_W * gap_s:
            self.loss = LostEnergy(at, "the counter vanished and came back lower, too soon to have wrapped")
        else:
            self.total += raw - self.raw + self.sensor.range


class SampledTotal(EnergyTotal):
    """Each reading holds until the next. Unlike a trapezoid, that never revises a total already given out."""

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        self._hold_s = 3 * sensor.interval_s + 3
        self._first: tuple[float, float] | None = None

    def _advance(self, raw: float, at: float) -> None:
        self._first = self._first or (raw, at)
        if self.read_at is not None:
            if (gap_s := at - self.read_at) > self._hold_s:
                self.loss = LostEnergy(at, f"no power reading for {format_duration(gap_s)}")
            self.total += self.raw * min(gap_s, self._hold_s)

    def state(self, at: float) -> State:
        if self.read_at is None:
            return super().state(at)
        if (age_s := at - self.read_at) <= self._hold_s:
            return self.total + self.raw * age_s, self.loss, None
        self.gap = self.gap or ReadGap("the sensor stopped answering")
        return self.total + self.raw * self._hold_s, self.loss, self.gap

    def _late_start(self, gap: ReadGap, began: float) -> tuple[float, float]:
        # A job does not wait for its first sample, so that one also stands for the moments before it.
        if self._first and self._first[1] == gap.until <= began + self._hold_s:
            return -self._first[0] * (gap.until - began), 0
        return super()._late_start(gap, began)


def total_for(sensor: Sensor) -> EnergyTotal:
    return CounterTotal(sensor) if sensor.method == "counter" else SampledTotal(sensor)
