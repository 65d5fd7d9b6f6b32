"""Telling whether other processes ran on a job's CPUs. A lease does not keep unpinned processes off them."""

from __future__ import annotations

import os
import time
from collections.abc import Collection

from hwlease.host import Host

TOLERATED_CPUS = 0.25
"""How many CPUs' worth of work daemons may do on the leased CPUs before those count as shared."""
TOLERATED_FRACTION = 0.05
"""The work that the kernel's threads may do for the job, as a fraction of the job's own CPU time."""
TOLERATED_S = 0.2
"""The CPU time that is allowed for starting the job, and for the coarse ticks of /proc/stat."""


class CpuUse:
    """The work that some CPUs have done since this object was made."""

    def __init__(self, host: Host, cpus: Collection[int]) -> None:
        self._host, self._labels = host, {f"cpu{number}" for number in cpus}
        self._began, self._busy_before_s = time.monotonic(), self._busy_s()

    def exceeds(self, job_cpu_s: float) -> bool:
        """Return whether the CPUs have done clearly more work than the job accounts for."""
        wall_s = time.monotonic() - self._began
        tolerated_s = TOLERATED_S + TOLERATED_CPUS * wall_s + TOLERATED_FRACTION * job_cpu_s
        return self._busy_s() - self._busy_before_s > job_cpu_s + tolerated_s

    def _busy_s(self) -> float:
        # A CPU's line begins with its label and its user, nice and system time, in clock ticks.
        rows = (line.split()[:4] for line in (self._host.read("/proc/stat") or "").splitlines())
        ticks = sum(sum(map(int, row[1:])) for row in rows if row and row[0] in self._labels)
        return ticks / os.sysconf("SC_CLK_TCK")
