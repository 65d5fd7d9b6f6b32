"""Adding up the device-hours and energy of finished jobs, without counting overlapping jobs twice."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import mul
from typing import NamedTuple

from hwlease.features.history.columns import (
    ESTIMATED,
    FAILED,
    INCOMPLETE,
    MEASURED,
    UNMEASURED,
    UNTIMED,
    Columns,
    Parts,
)
from hwlease.features.history.overlaps import ROUNDING_S, Overlaps


class Totals(NamedTuple):
    """The sums over the jobs that `hwlease history` lists. The fields are the keys in its JSON."""

    jobs: int
    failed: int
    device_hours: float
    lease_j: float | None
    """The energy of the jobs' own leases, or None if it was measured for no job."""
    unmeasured: int
    """How many jobs are missing from `lease_j`, because their own energy was not measured."""
    incomplete: int
    """How many jobs add only a part of their own energy to `lease_j`."""
    estimated: int
    """How many jobs add an estimate to `lease_j`: from power samples, or prorated after an overlap."""
    untimed: int
    """How many jobs are missing from `device_hours`, because they were lost."""


def add_up(jobs: Columns) -> Totals:
    """Return the totals of some jobs.

    Overlaps are found separately for devices and for CPUs, since a parent lease may hold only one of the two.
    """
    flags, device_counts = jobs.flags[:], jobs.device_counts[:]
    device_j, cpu_j = jobs.device_j[:], jobs.cpu_j[:]
    covered = []
    for parts, joules in ((jobs.devices, device_j), (jobs.cpu_sensors, cpu_j)):
        for job, fraction in _uncovered_fractions(jobs, parts):
            joules[job] *= fraction
            if parts is jobs.devices:
                device_counts[job] *= fraction
            if not fraction:
                covered.append(job)
            elif joules[job]:
                # Dividing a job's energy by time assumes that its power was constant.
                flags[job] |= ESTIMATED
    # A job that ran wholly inside other jobs adds no energy, so it must not make the total look incomplete or
    # estimated. Clear all its flags but FAILED.
    for job in covered:
        if not device_j[job] and not cpu_j[job]:
            flags[job] &= FAILED
    counts = Counter(flags)

    def having(flag: int) -> int:
        return sum(count for bits, count in counts.items() if bits & flag)

    return Totals(
        jobs=len(flags),
        failed=having(FAILED),
        device_hours=round(math.fsum(map(mul, device_counts, jobs.wall_s)) / 3600, 9),
        lease_j=round(math.fsum(device_j) + math.fsum(cpu_j), 6) if having(MEASURED) else None,
        unmeasured=having(UNMEASURED),
        incomplete=having(INCOMPLETE),
        estimated=having(ESTIMATED),
        untimed=having(UNTIMED),
    )


def _uncovered_fractions(jobs: Columns, parts: Sequence[Parts]) -> Iterator[tuple[int, float]]:
    """Yield the position of each job that overlaps others, and the fraction of its time that still counts."""
    if any(parts):
        for job, seconds in Overlaps(jobs, parts).uncovered_seconds().items():
            yield job, seconds / jobs.wall_s[job] if seconds > ROUNDING_S and jobs.wall_s[job] else 0.0
