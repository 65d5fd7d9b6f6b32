"""The base class of the watchers that `hwlease_watch_job` returns, and the readings that they are given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hwlease.records import Device, Sensor


class DeviceUse(NamedTuple):
    """One device in a `JobReading`, with its processes divided into the job's and all others."""

    device: Device
    """The device as the driver shows it now. If it could not be read, all its measurements are None."""
    job_pids: tuple[int, ...] | None = None
    """The job's processes on the device, or None if its processes cannot be listed or attributed."""
    other_pids: tuple[int, ...] | None = None
    """The other processes that are at work on the device. This is None exactly if `job_pids` is."""
    job_memory_mib: int | None = None
    """The device memory of the job's processes, or None if that of any of them is unknown."""


class JobReading(NamedTuple):
    """What a job's devices were doing at one moment."""

    time_s: float
    """The seconds from the start of the job to this reading."""
    devices: tuple[DeviceUse, ...] = ()
    """Every device of the lease, in the job's order."""
    outside: tuple[DeviceUse, ...] = ()
    """The devices outside the lease that have a process of the job on them.

    A device on which the job has taken a further lease is left out.
    Only the lease's own backend is read, or every backend if the lease has no device.
    """
    power_w: Mapping[Sensor, float | None] = {}
    """For a watcher that `wants_power`, the mean power of each sensor since the last reading."""
    fault: str | None = None
    """Why a backend could not be read, if one could not."""


class Watcher:
    """Follows one job. A subclass overrides `observe`, `finish` and `closing_words` as it needs.

    A watcher lives in a process of its own. If a method raises or hangs, the job goes on without the watcher.
    """

    interval_s: float = 5.0
    """The seconds between readings, at least 0.1. A slow driver is read less often.

    The interval is at least five times as long as one reading takes. The first reading comes after this
    interval or one second, whichever is less, so a short job has none.
    A watcher that starts with `math.inf` gets no reading at all.
    """
    wants_power: bool = False
    """Whether readings include `power_w`. Each watcher that sets this causes its own energy readings."""

    _warnings: tuple[str, ...] = ()
    _stop_reason: str | None = None

    def observe(self, reading: JobReading) -> None:
        """Take in a reading. No reading is given twice, and none is older than the job."""

    def finish(self) -> Mapping[str, Any] | None:
        """Return what becomes `plugins.NAME` in the report, as values that JSON can hold, or None.

        This is called once when the job has ended. It and `closing_words` together must return within a
        quarter of a second, not counting time spent waiting for a CPU or a disk.
        """
        return None

    def closing_words(self) -> str | None:
        """Return a few words for the line that ends `hwlease run`, or None. This follows `finish`."""
        return None

    def warn(self, text: str) -> None:
        """Print a line on the job's stderr once the present method has returned. Repeats are dropped."""
        if text not in self._warnings:
            self._warnings = (*self._warnings, text)

    def stop_job(self, reason: str) -> None:
        """Have the job stopped, with the usual grace period. `reason` becomes the report's `stop_reason`."""
        self._stop_reason = self._stop_reason or reason or "no reason was given"
