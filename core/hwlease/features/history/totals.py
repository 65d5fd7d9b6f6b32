"""Adding up the device-hours and energy of finished jobs, without counting a nested job twice."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from hwlease.features.history.store import HistoryEntry


class Totals(NamedTuple):
    """The sums over the jobs that `hwlease history` lists."""

    jobs: int
    failed: int
    device_hours: float
    lease_j: float | None
    """The energy of the jobs' own leases, or None if it was measured for no job."""
    unmeasured: int
    """How many jobs are missing from `lease_j`, because their own energy was not measured."""

    def to_dict(self) -> dict[str, Any]:
        """Return the totals as `hwlease history --json` prints them."""
        return {
            "jobs": self.jobs,
            "failed": self.failed,
            "device_hours": self.device_hours,
            "lease_j": self.lease_j,
            "unmeasured": self.unmeasured,
        }


class _GroupUsage:
    """The sums for a group of jobs that are either all counted or all left out."""

    def __init__(self) -> None:
        self.device_hours, self.lease_j, self.measured, self.unmeasured = 0.0, 0.0, 0, 0


class UsageTotals:
    """Adds up jobs one at a time. A nested job's usage is left out if its parent's usage includes it.

    A parent ends after its nested jobs, so it comes later in the history. Jobs are therefore summed in groups
    by parent, and `totals` decides which groups count.
    """

    def __init__(self) -> None:
        self._jobs = self._failed = 0
        self._had_devices: dict[str | None, bool] = {}
        self._groups: dict[tuple[str | None, bool], _GroupUsage] = defaultdict(_GroupUsage)
        """The groups, by the id of the jobs' parent lease and by whether the jobs had devices."""

    def add(self, job: HistoryEntry) -> None:
        self._jobs += 1
        self._failed += not job.succeeded
        if job.id:
            self._had_devices[job.id] = bool(job.devices)
        group = self._groups[job.parent, bool(job.devices)]
        group.device_hours += job.device_hours
        group.lease_j += job.lease_j or 0
        group.measured += job.lease_j is not None
        group.unmeasured += job.lease_j is None

    def totals(self) -> Totals:
        """Return the sums over the jobs that have been added."""
        groups = [group for key, group in self._groups.items() if not self._included_in_parent(*key)]
        any_measured = any(group.measured for group in groups)
        return Totals(
            jobs=self._jobs,
            failed=self._failed,
            device_hours=round(sum((group.device_hours for group in groups), 0.0), 9),
            lease_j=round(sum(group.lease_j for group in groups), 6) if any_measured else None,
            unmeasured=sum(group.unmeasured for group in groups),
        )

    def _included_in_parent(self, parent: str | None, has_devices: bool) -> bool:
        """Return True if a group's parent was added, and its report includes the group's usage.

        If the parent leased only CPUs, a nested job takes its devices from the host, so the parent's report
        does not include them.
        """
        return parent in self._had_devices and (self._had_devices[parent] or not has_devices)
