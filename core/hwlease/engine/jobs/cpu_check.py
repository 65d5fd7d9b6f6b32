"""Noticing that a process of a job has been bound to CPUs outside the job's lease.

Linux lets any process change its own CPU affinity, and no environment variable stops `numactl` or MPICH's
`-bind-to` from moving a process off the leased CPUs.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from hwlease._base.procfs import ProcessInfo
from hwlease._base.units import format_cpu_list

_SEARCH_EVERY = 10
"""Only one call in this many searches the job's processes.

The first calls all search, because a program such as `mpiexec` binds its ranks when the job starts.
"""


class CpuCheck:
    """Compares the CPU affinity of a job's processes with its leased CPUs. `running` lists the processes."""

    def __init__(self, cpus: Iterable[int], running: Callable[[], Sequence[ProcessInfo]]) -> None:
        self._cpus, self._running = set(cpus), running
        self._calls, self._has_warned = 0, False
        self._outside: set[int] = set()
        """The pids that the last search found outside the CPUs."""

    def new_warning(self) -> str | None:
        """Return a warning, at most once, if two searches in a row find the same process on unleased CPUs.

        One search is not enough, because `mpiexec` may bind a rank to other CPUs for a moment, until the
        rank's `hwlease pin` moves it back.
        """
        self._calls += 1
        is_due = self._outside or self._calls < _SEARCH_EVERY or self._calls % _SEARCH_EVERY == 0
        if self._has_warned or not is_due:
            return None
        earlier, self._outside = self._outside, set()
        for process in self._running():
            if not (foreign := self._foreign_cpus(process.pid)):
                continue
            self._outside.add(process.pid)
            if process.pid in earlier:
                self._has_warned = True
                return (
                    f"warning: {process.name} (pid {process.pid}) runs on CPUs {format_cpu_list(foreign)}, "
                    f"outside the job's {format_cpu_list(self._cpus)}; switch off what binds it, such as "
                    "`mpiexec -bind-to`, and put `hwlease pin --` before each rank's command"
                )
        return None

    def _foreign_cpus(self, pid: int) -> set[int]:
        try:
            return os.sched_getaffinity(pid) - self._cpus
        except OSError:
            return set()
