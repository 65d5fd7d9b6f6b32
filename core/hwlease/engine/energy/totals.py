"""Adding up one sensor's readings into a running total, in constant memory."""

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
"""More watts than a CPU package draws. It gives the shortest time in which a counter could wrap."""
LATE_START_SHARE = 0.01
"""The fraction of a window that may pass before a counter's first reading without counting as a fault.

Some delay is normal, because a vendor's library takes time to load.
"""
NO_ANSWER = "the sensor did not answer in time"

now = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
"""Return the seconds on a clock that keeps running while the machine is suspended."""


def suspended_s() -> float:
    """Return how long the machine has been suspended since it booted."""
    return now() - time.monotonic()


class LostEnergy(NamedTuple):
    """An event in which energy may have gone uncounted, such as a counter's reset."""

    at: float
    why: str


class ReadGap:
    """A period in which a sensor could not be read.

    A window that opens during a gap counts from the reading that ends the gap. `until` is the time of that
    reading, and `total` is the sensor's total then.
    """

    def __init__(self, why: str) -> None:
        self.why = why
        self.until = math.inf
        self.total: float = 0


State = tuple[float, LostEnergy | None, ReadGap | None]
"""A sensor's total in its own units at one moment, with its latest loss and the gap that it is in, if any."""


class EnergyTotal:
    """The running total of one sensor. A subclass says how a reading adds to it."""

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
        """Record a reading that was taken at the time `at`. A value out of range counts as a failed read."""
        if not 0 <= raw <= self.highest:
            self.miss(f"the sensor gave {raw!r:.30}, which is out of range")
            return
        self._advance(raw, at)
        self.raw, self.read_at, self.was_absent = raw, at, False
        if self.gap:
            self.gap.until, self.gap.total, self.gap = at, self.total, None

    def miss(self, why: str) -> None:
        """Record a failed read. The total stays as it is until the next good reading, which ends the gap."""
        self.gap = self.gap or ReadGap(why)
        self.gap.why = why

    def state(self, at: float) -> State:
        return self.total, self.loss, self.gap

    def between(self, start: State, end: State, began: float, ended: float) -> Outcome:
        """Return the joules and the fault between two states, taken at the times `began` and `ended`."""
        (first, earlier_loss, start_gap), (last, loss, end_gap) = start, end
        fault = loss.why if loss and loss is not earlier_loss else None
        if start_gap:
            if start_gap.until > ended:
                return None, start_gap.why
            first, unseen_s = self._late_start(start_gap, began)
            if unseen_s > LATE_START_SHARE * (ended - began):
                fault = f"not read for the first {format_duration(unseen_s)}: {start_gap.why}"
        if end_gap:
            fault = f"not read at the end: {end_gap.why}"
        joules = round((last - first) * self.sensor.scale, 9)
        return (None if fault and joules <= 0 else joules), fault

    def _advance(self, raw: float, at: float) -> None:
        """Add the energy used since the previous reading, which `self.raw` and `self.read_at` still hold."""
        raise NotImplementedError

    def _late_start(self, gap: ReadGap, began: float) -> tuple[float, float]:
        """For a window that began in a gap, return the total to count from and the seconds left out."""
        return gap.total, gap.until - began


class CounterTotal(EnergyTotal):
    """The total of an energy counter, which may wrap or be reset."""

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        wrap_s = sensor.range * sensor.scale / PEAK_W if sensor.range else math.inf
        # A gap longer than this could hide a wrap. The plugin's own interval is always allowed, because a
        # part that draws far less than PEAK_W may have a small counter that is safe to read rarely.
        self.longest_gap_s = max(wrap_s, 2 * sensor.interval_s + 1)
        self._suspended_s = suspended_s()

    def _advance(self, raw: float, at: float) -> None:
        earlier, self._suspended_s = self._suspended_s, suspended_s()
        if self.read_at is None:
            return
        if (gap_s := at - self.read_at) > self.longest_gap_s:
            self.loss = LostEnergy(at, f"not read for {format_duration(gap_s)}, long enough to hide a wrap")
        if self._suspended_s - earlier > 1:
            # The counter may have restarted from 0, and that must not be counted as a wrap.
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
    """The total of a power sensor, on the assumption that the power stays constant until the next reading.

    Interpolating between readings would change totals that a window has already reported.
    """

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        self._hold_s = 3 * sensor.interval_s + 3
        """The longest that one reading is assumed to hold. Any time beyond that is reported as unmeasured."""
        self._first: tuple[float, float] | None = None
        """The value and the time of the first reading."""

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
        # A job starts without waiting for the first power sample, so that sample's power is also assumed
        # for the short time before it.
        if self._first and self._first[1] == gap.until <= began + self._hold_s:
            return -self._first[0] * (gap.until - began), 0
        return super()._late_start(gap, began)


def total_for(sensor: Sensor) -> EnergyTotal:
    return CounterTotal(sensor) if sensor.method == "counter" else SampledTotal(sensor)
