"""Adding up one sensor's readings into a running total, in constant memory."""

from __future__ import annotations

import math
import sys
import time
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hwlease._base.units import format_duration, format_joules

if TYPE_CHECKING:
    from hwlease.engine.energy.result import Outcome
    from hwlease.records import Sensor

PEAK_W = 1000
"""More watts than a CPU package draws. A counter's range divided by this is the shortest time to a wrap."""
IMPOSSIBLE_W = 10_000
"""Far more watts than any package or device draws. A reading that implies more is the sensor's error."""
LONGEST_STEP_S = 1
"""A working counter advances at least this often. RAPL does so every millisecond, and NVML every 100 ms."""
FROZEN_S = 2 * LONGEST_STEP_S
"""A counter that shows one value for longer than this has stopped, since even an idle part draws power."""
LATE_START_SHARE = 0.01
"""The fraction of a window that may pass before a counter's first reading without counting as a fault.

Some delay is normal, because a vendor's library takes time to load.
"""
SLOWEST_SAMPLE_S = 10
"""The longest that a working tool takes to give a power sample."""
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
        self.outside_use = (math.inf, -math.inf)
        """The earliest and the latest time at which a process outside the lease may have used the part."""
        self._impossible_w = IMPOSSIBLE_W * max(1, len(sensor.devices))

    def add(self, raw: float, at: float) -> None:
        """Record a reading that was taken at the time `at`. A value out of range counts as a failed read."""
        if not 0 <= raw <= self.highest:
            self.miss(f"the sensor gave {raw!r:.30}, which is out of range")
            return
        self._advance(raw, at)
        self.raw, self.read_at = raw, at
        if self.gap:
            self.gap.until, self.gap.total, self.gap = at, self.total, None

    def miss(self, why: str) -> None:
        """Record a failed read. The total stays as it is until the next good reading, which ends the gap."""
        self.gap = self.gap or ReadGap(why)
        self.gap.why = why

    def state(self, at: float) -> State:
        return self.total, self.loss, self.gap

    def was_used_from_outside(self, began: float, ended: float) -> bool:
        return self.outside_use[0] <= ended and began <= self.outside_use[1]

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
        if not joules and not fault and ended - began >= self._longest_zero_s():
            fault = f"the sensor showed no energy in {format_duration(ended - began)}"
        return (None if fault and joules <= 0 else joules), fault

    def _advance(self, raw: float, at: float) -> None:
        """Add the energy used since the previous reading, which `self.raw` and `self.read_at` still hold."""
        raise NotImplementedError

    def _longest_zero_s(self) -> float:
        """Return how long a working sensor can take to show any energy at all."""
        return LONGEST_STEP_S

    def _late_start(self, gap: ReadGap, began: float) -> tuple[float, float]:
        """For a window that began in a gap, return the total to count from and the seconds left out."""
        return gap.total, gap.until - began


class CounterTotal(EnergyTotal):
    """The total of an energy counter, which may wrap, be reset, jump or freeze."""

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        wrap_s = sensor.range * sensor.scale / PEAK_W if sensor.range else math.inf
        # A longer gap between readings could hide a wrap. The sensor's own interval is always allowed: a part
        # that draws far less than PEAK_W takes longer to wrap its counter than `wrap_s` says.
        self.longest_gap_s = max(wrap_s, 2 * sensor.interval_s + 1)
        self.ordinary_up_to: float = -1
        """The highest next reading that `FileGroup.states` may add without checks. It is -1 after a fault."""
        self._suspended_s = suspended_s()
        self._moved = (math.nan, math.inf)
        """The counter's latest value, and the time at which it was first seen."""
        self._is_frozen = False
        self._before_jump: float | None = None
        """The counter's value before an impossible step. It is kept until the next possible step."""

    def _advance(self, raw: float, at: float) -> None:
        earlier_loss = self.loss
        self._check_for_freeze(raw, at)
        earlier, self._suspended_s = self._suspended_s, suspended_s()
        if self.read_at is not None:
            if (gap_s := at - self.read_at) > self.longest_gap_s:
                why = f"not read for {format_duration(gap_s)}, long enough to hide a wrap"
                self.loss = LostEnergy(at, why)
            if self._suspended_s - earlier > 1:
                # The counter may have restarted from 0, and that must not be counted as a wrap.
                self.loss = LostEnergy(at, "the machine was suspended")
                self.total += max(raw - self.raw, 0)
            elif raw != self.raw:
                self._add_step(raw, at, gap_s)
        is_ordinary = self.loss is earlier_loss and self._before_jump is None
        largest_step = self._impossible_w * LONGEST_STEP_S / self.sensor.scale
        self.ordinary_up_to = min(raw + largest_step, self.highest) if is_ordinary else -1

    def _check_for_freeze(self, raw: float, at: float) -> None:
        """Record a loss at every reading of a frozen counter, so that every open window reports a fault.

        The first reading at which the counter moves again is a loss too, because its step may include energy
        that was used before the window opened.
        """
        value, since = self._moved
        is_frozen = raw == value and at - since > max(FROZEN_S, self._longest_zero_s())
        if is_frozen or self._is_frozen:
            self.loss = LostEnergy(at, f"the counter did not move for {format_duration(at - since)}")
        self._is_frozen = is_frozen
        if raw != value:
            self._moved = raw, at

    def _add_step(self, raw: float, at: float, gap_s: float) -> None:
        # A counter that reads 5000 and then 0 seems to have been reset. But if it next reads 5010, the 0 was
        # a wrong reading, and the step is 10. So the value from before a jump is tried as an origin too.
        origins = (self.raw,) if self._before_jump is None else (self.raw, self._before_jump)
        steps = [step for origin in origins if (step := self._step(origin, raw, gap_s)) is not None]
        if steps:
            self.total += min(steps)
            self._before_jump = None
            return
        self._before_jump = origins[-1]
        if raw > self.raw:
            joules = format_joules((raw - self.raw) * self.sensor.scale)
            self.loss = LostEnergy(at, f"the counter jumped by {joules:.20} in {format_duration(gap_s)}")
        elif self.sensor.range:
            self.loss = LostEnergy(
                at, "the counter was reset or stepped back; it cannot have wrapped so soon"
            )
        else:
            self.loss = LostEnergy(at, "the counter fell and has no known range, as after a driver reload")

    def _step(self, origin: float, raw: float, gap_s: float) -> float | None:
        """Return how far the counter went from `origin` to `raw`, or None if it cannot have in that time."""
        units_per_watt = (gap_s + LONGEST_STEP_S) / self.sensor.scale
        step = raw - origin
        if step < 0:
            # The counter fell. That is a wrap only if the part could have used up the rest of the range in
            # the time available. Otherwise the counter was reset.
            peak_w = self._impossible_w if self.sensor.devices else PEAK_W
            if not self.sensor.range or self.sensor.range - origin > peak_w * units_per_watt:
                return None
            step += self.sensor.range
        return step if step <= self._impossible_w * units_per_watt else None

    def _longest_zero_s(self) -> float:
        # A counter with a large unit moves rarely. At 1 W, a counter of watt-hours moves every 3600 s.
        return max(LONGEST_STEP_S, self.sensor.scale)


class SampledTotal(EnergyTotal):
    """The total of a power sensor, on the assumption that the power stays constant until the next reading.

    Interpolating between readings would change totals that a window has already reported.
    """

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        self.highest = min(self.highest, self._impossible_w / sensor.scale)
        self._hold_s = 0.0
        """The longest that one reading is assumed to hold. Any time beyond that is reported as unmeasured."""
        self._first: tuple[float, float] | None = None
        """The value and the time of the first reading."""
        self.allow_for_slow_driver(0)

    def allow_for_slow_driver(self, took_s: float) -> None:
        """Count the time that a reading took as part of the interval between readings."""
        interval_s = self.sensor.interval_s + min(took_s, SLOWEST_SAMPLE_S)
        # `_hold_s` never shrinks, since that could take back energy that a window has already reported.
        self._hold_s = max(self._hold_s, 3 * interval_s + 3)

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
