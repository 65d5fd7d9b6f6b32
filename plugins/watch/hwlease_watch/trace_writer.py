"""Writing readings as the rows of a trace."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from hwlease import Device, JobReading, LeaseInfo, Sensor, toolkit
from hwlease_watch.attribution import Attribution, label
from hwlease_watch.trace_file import NOT_IN_TOTAL, TraceTarget, start_trace

Row = tuple[str, float | None, int | None, int | None]


class TraceWriter:
    """Writes each reading at once, so that a crash loses none. A write error only causes a warning."""

    def __init__(
        self, target: TraceTarget, lease: LeaseInfo, attribution: Attribution, warn: Callable[[str], None]
    ) -> None:
        self._attribution, self._warn = attribution, warn
        self._file: BinaryIO | None = None
        self._path, self._written_at = target.path, 0.0
        # While this job waited for its lease, another job may have written a trace at the same path. If the
        # path cannot be used, put the lease's id into the file's name.
        if not target.for_each_job and target.is_unchanged:
            with suppress(OSError):
                self._file = start_trace(self._path)
                return
        self._path = target.own_path(str(lease.id))
        try:
            self._file = start_trace(self._path)
        except OSError as error:
            warn(f"cannot write the trace to {self._path}: {error.strerror}")
        else:
            if not target.for_each_job:
                warn(f"{target.path} can no longer be used, so the trace is in {self._path}")

    def write(self, reading: JobReading) -> None:
        if not self._file:
            return
        text = io.StringIO()
        rows = ((reading.time_s, toolkit.csv_safe(part), *values) for part, *values in self._rows(reading))
        csv.writer(text, lineterminator="\n").writerows(rows)
        data, self._written_at = text.getvalue().encode(), reading.time_s
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._warn(f"the trace ends here, as {self._path} cannot be written: {error.strerror}")
            self.close()

    def _rows(self, reading: JobReading) -> Iterator[Row]:
        """Yield a row for each device, and one for each sensor whose power is in no device's row.

        Apart from those marked `NOT_IN_TOTAL`, the rows do not overlap, so they add up to the job's power.
        """
        other_sensors, step_s = dict(reading.power_w), reading.time_s - self._written_at
        for use in reading.devices:
            device, watts = use.device, use.device.power_w
            if covering := [each for each in reading.power_w if _covers(each, device)]:
                own = next((each for each in covering if _is_own_sensor(each, device)), None)
                watts = _best_power(watts, own, other_sensors.pop(own), step_s) if own else None
            is_shared = self._attribution.is_shared(device)
            memory_mib = use.job_memory_mib if is_shared else device.memory_used_mib
            yield label(device), watts, device.utilization, memory_mib
        for sensor, watts in other_sensors.items():
            name = sensor.id + (" board" if sensor.devices else f" {sensor.name}")
            yield name + ("" if sensor.in_total else NOT_IN_TOTAL), watts, None, None

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._file = None


def _best_power(present_w: float | None, sensor: Sensor, mean_w: float | None, step_s: float) -> float | None:
    """Choose between a device's present power and its sensor's mean since the last row."""
    # A sampled sensor repeats its last value until its next sample, which takes seconds with nvidia-smi. If
    # rows are written more often than that, the device's present power is the fresher figure.
    is_stale = sensor.method == "sampled" and sensor.interval_s > step_s
    return (present_w or mean_w) if is_stale else (mean_w or present_w)


def _covers(sensor: Sensor, device: Device) -> bool:
    return sensor.backend == device.backend and device.index in sensor.devices


def _is_own_sensor(sensor: Sensor, device: Device) -> bool:
    """Return whether a sensor that covers a device measures nothing else, such as the rest of its card."""
    return len(sensor.devices) == 1 and device.part is None and sensor.in_total and not sensor.covers_unlisted
