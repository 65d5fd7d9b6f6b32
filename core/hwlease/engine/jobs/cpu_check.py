"""Moving a process of a job back if it has been bound to CPUs outside the job's lease.

Linux lets any process change its own CPU affinity, as `numactl` and MPICH's `mpiexec -bind-to` do.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from hwlease._base.procfs import ProcessInfo
from hwlease._base.units import format_cpu_list
from hwlease.engine.affinity.pinning import move_back

_SEARCH_EVERY = 10
"""Only one call in this many searches the job's processes.

The first calls all search, because a program such as `mpiexec` binds its ranks when the job starts.
"""


class CpuCheck:
    """Keeps a job's processes on its leased CPUs. `running` lists the processes."""

    def __init__(self, cpus: Iterable[int], running: Callable[[], Sequence[ProcessInfo]]) -> None:
        self._cpus, self._running = set(cpus), running
        self._calls, self._has_warned = 0, False
        self._outside: set[int] = set()
        """The pids that the last search found outside the CPUs."""

    def enforce(self) -> str | None:
        """Move back each process that two searches in a row find on unleased CPUs.

        One search is not enough, because `mpiexec` may bind a rank to other CPUs for a moment, until the
        rank's `hwlease pin` gives it a block of its own. Returns a warning about the first process moved.
        """
        self._calls += 1
        if not (self._outside or self._calls < _SEARCH_EVERY or self._calls % _SEARCH_EVERY == 0):
            return None
        earlier, self._outside, warning = self._outside, set(), None
        for process in self._running():
            if not (foreign := self._foreign_cpus(process.pid)):
                continue
            if process.pid not in earlier:
                self._outside.add(process.pid)
                continue
            move_back(process.pid, self._cpus)
            if not self._has_warned:
                self._has_warned = True
                warning = (
                    f"warning: {process.name} (pid {process.pid}) runs on CPUs {format_cpu_list(foreign)}, "
                    f"outside the job's {format_cpu_list(self._cpus)}; moving it back. In place of "
                    "`mpiexec -bind-to` or `numactl`, put `hwlease pin --` before each rank's command"
                )
        return warning

    def _foreign_cpus(self, pid: int) -> set[int]:
        try:
            return os.sched_getaffinity(pid) - self._cpus
        except OSError:
            return set()
