"""What filters and totals need to know about many jobs, with one column for each fact.

A Python loop over a million jobs takes seconds, whereas `map` or `sum` over a column takes milliseconds.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from operator import add
from typing import Any, NamedTuple

from hwlease.engine.pool import has_started
from hwlease.features.history.entry import HistoryEntry
from hwlease.features.history.filters import Filters

# These are the bits of `Columns.flags`.
FAILED = 1
UNMEASURED = 2
"""The job ran, but has no energy figure. A job that never started is neither measured nor unmeasured."""
INCOMPLETE = 4
ESTIMATED = 8
MEASURED = 16
SHARE = 32
WHOLE_SECONDS = 64
"""The job's start is known only to the second, so it may have been up to a second later."""
UNTIMED = 128
"""The job held devices and was lost (its supervisors vanished), so its duration is unknown."""

Parts = tuple[str, ...]
"""The names of devices or of CPU sensors, each of which begins with the host's name."""
_ARRAY_TYPES = {
    "offsets": "I",
    "flags": "B",
    **dict.fromkeys(("starts", "wall_s", "device_counts", "device_j", "cpu_j"), "d"),
}


class Columns(NamedTuple):
    """Jobs in the order of the file. Each column has one item for each job."""

    offsets: array[int]
    """Where the job's line begins in its block of the file."""
    ids: list[str | None]
    names: list[str | None]
    parents: list[str | None]
    starts: array[float]
    """Each job's start as a Unix time. For a lost job, this is the time at which the loss was noticed."""
    wall_s: array[float]
    flags: array[int]
    devices: list[Parts]
    device_counts: array[float]
    device_j: array[float]
    cpu_sensors: list[Parts]
    """The sensors of the CPU packages whose energy counts as the job's own."""
    cpu_j: array[float]

    @classmethod
    def of(cls, columns: Iterable[Any] = ()) -> Columns:
        """Make each column from its items, or from the bytes of its array. The default has no jobs."""
        return cls._make(
            array(_ARRAY_TYPES[name], items) if name in _ARRAY_TYPES else list(items)
            for name, items in zip_longest(cls._fields, columns, fillvalue=())
        )

    def extend(self, more: Columns) -> None:
        for column, items in zip(self._columns(), more._columns(), strict=True):
            column.extend(items)

    def ends(self) -> Iterator[float]:
        return map(add, self.starts, self.wall_s)

    def matching(self, filters: Filters) -> Columns:
        positions = filters.by_time_and_name(self.ends(), self.names)
        if filters.failed:
            positions = [position for position in positions if self.flags[position] & FAILED]
        if len(positions) == len(self.names):
            return self
        return Columns.of([column[position] for position in positions] for column in self._columns())

    def _columns(self) -> Iterable[Any]:
        """Return the columns, with a type that lets mypy accept one loop over both arrays and lists."""
        return self


class RowMaker:
    """Turns entries into rows for `Columns`. Equal values share one object, in memory and in the cache."""

    def __init__(self) -> None:
        self._interned: dict[Any, Any] = {}
        self._devices: dict[object, tuple[Parts, float]] = {}

    def row(self, offset: int, job: HistoryEntry) -> tuple[Any, ...]:
        intern, energy = self._interned.setdefault, job.energy
        key = job.host, job.memory_mib, job.memory_fraction, job.devices
        if not (held := self._devices.get(key)):
            held = self._devices[key] = tuple(f"{job.host} {d.key}" for d in job.devices), job.device_count
        flags = 0 if job.succeeded else FAILED
        if job.memory_mib or job.memory_fraction:
            flags |= SHARE
        if job.started_ms is None:
            flags |= WHOLE_SECONDS
        if job.is_lost and job.devices:
            flags |= UNTIMED
        cpu_sensors: Parts = ()
        device_j = cpu_j = 0.0
        if energy.lease_j is None:
            flags |= UNMEASURED if has_started(job.ended, job.waited_s) else 0
        else:
            flags |= MEASURED
            own = energy.own_sensors()
            if energy.is_lower_bound(own):
                flags |= INCOMPLETE
            if energy.is_estimate(own):
                flags |= ESTIMATED
            # A sensor from any backend other than that of the job's devices measures a CPU package.
            backend = job.devices[0].backend if job.devices else None
            for sensor in own:
                if sensor.backend != backend:
                    cpu_sensors += (f"{job.host} {sensor.id}",)
                    cpu_j += sensor.joules or 0
            cpu_j = min(cpu_j, energy.lease_j) if job.devices else energy.lease_j
            device_j = energy.lease_j - cpu_j
        start = job.start_time()
        return (
            offset,
            job.id,
            intern(job.name, job.name),
            intern(job.parent, job.parent),
            job.end_time() if job.found_lost else start,
            job.wall_s,
            flags,
            *held,
            device_j,
            intern(cpu_sensors, cpu_sensors),
            cpu_j,
        )
