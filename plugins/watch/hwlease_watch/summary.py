"""A job's mean utilization and peak device memory, for its report and its closing line."""

from __future__ import annotations

import hwlease
from hwlease import JobReading
from hwlease_watch.attribution import Attribution

_LONGEST_WEIGHT_S = 60.0
"""A reading's weight is the time since the previous reading, up to this limit.

A single reading after a long gap would otherwise dominate the mean.
"""


class Summary:
    """Keeps running totals of the readings, each weighted by the time since the previous reading."""

    def __init__(self, attribution: Attribution) -> None:
        self._attribution = attribution
        self._read_at = 0.0
        self._percent_seconds = self._measured_s = self._with_others_s = 0.0
        self._peak_mib: int | None = None
        """The job's peak on any one device. It is no sum, because `--memory` is given for each device too."""

    def add(self, reading: JobReading) -> None:
        weight_s, self._read_at = min(reading.time_s - self._read_at, _LONGEST_WEIGHT_S), reading.time_s
        for use in reading.devices:
            if (mib := self._attribution.memory_mib(use)) is not None:
                self._peak_mib = max(self._peak_mib or 0, mib)
            if use.device.utilization is None:
                continue
            if self._attribution.may_show_others_load(use):
                self._with_others_s += weight_s
            else:
                self._percent_seconds += use.device.utilization * weight_s
                self._measured_s += weight_s

    @property
    def _mean_percent(self) -> float | None:
        # If other jobs' load may have been on the devices for half of the time or more, the mean is unknown.
        # The remaining readings would say little about the job as a whole.
        if self._measured_s <= self._with_others_s:
            return None
        return round(self._percent_seconds / self._measured_s, 1)

    def to_dict(self) -> dict[str, float | None]:
        return {"mean_utilization": self._mean_percent, "peak_device_memory_mib": self._peak_mib}

    def words(self) -> str | None:
        """Return the figures that are known, as words for the closing line."""
        parts = []
        if self._mean_percent is not None:
            parts.append(f"mean device use {self._mean_percent:.0f}%")
        if self._peak_mib is not None:
            parts.append(f"peak device memory {hwlease.toolkit.format_mib(self._peak_mib)}")
        return ", ".join(parts) or None
