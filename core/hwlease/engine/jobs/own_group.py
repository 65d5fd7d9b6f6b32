"""Starting a job in a process group of its own, as `batch` and `spawn` do."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from hwlease._base import posix_spawn
from hwlease._base.children import raising_shortage
from hwlease.engine.jobs.descendants import KEEPER_NAME
from hwlease.engine.jobs.exec import find_program
from hwlease.engine.jobs.first_process import copy_for_job, fork_job, job_environ
from hwlease.engine.jobs.job_fds import JobFds
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError


def start_in_own_group(spec: JobSpec, fds: JobFds, blocked_signals: Iterable[int]) -> int:
    """Start a job's first process, and return its pid. Raises `CommandError` or `Shortage`."""

    def join_group(pid: int) -> None:
        with suppress(ProcessLookupError):
            os.setpgid(pid, group)

    with _new_process_group() as group:
        # Prefer posix_spawn, because a fork is a quarter of what a short job costs. If that fails, fall back
        # on `fork_job`, which can run a script without a #! line and gives a precise error.
        if posix_spawn.is_available():
            with suppress(OSError, UnicodeError, CommandError):
                return _start_without_fork(spec, fds, blocked_signals, group)
        return fork_job(spec, fds, blocked_signals, before_exec=join_group)


def _start_without_fork(spec: JobSpec, fds: JobFds, blocked_signals: Iterable[int], group: int) -> int:
    """Start the job with posix_spawn. The keeper briefly sets the umask and CPUs that the job inherits."""
    command, folder = spec.report.command, spec.cwd or os.curdir
    with ExitStack() as undo:
        for fd in copy_for_job(fds.lease):
            undo.callback(os.close, fd)
        if spec.umask is not None:
            undo.callback(os.umask, os.umask(spec.umask))
        undo.callback(_restore_affinity, os.sched_getaffinity(0))
        os.sched_setaffinity(0, spec.cpus)
        return posix_spawn.spawn(
            find_program(command, spec.environ, folder),
            command,
            job_environ(spec),
            streams=fds.streams,
            folder=folder,
            group=group,
            blocked_signals=blocked_signals,
        )


def _restore_affinity(cpus: set[int]) -> None:
    # This fails if the CPUs have gone offline. The job is running by now, but the caller would take an
    # OSError for a failed start, and start the job a second time.
    with suppress(OSError):
        os.sched_setaffinity(0, cpus)


@contextmanager
def _new_process_group() -> Iterator[int]:
    """Yield the id of a new process group, which a child may join during the `with` block.

    The job must not lead the group, just as it leads none under `hwlease run`. In a group's leader,
    `os.setsid()` fails, and the `setsid` program forks and exits at once. So a throwaway process, which may
    run any program, creates the group. That process is killed at once, but the group exists until the process
    is reaped.
    """
    with raising_shortage():
        leader = os.posix_spawn("/proc/self/exe", [KEEPER_NAME, "--version"], {}, setpgroup=0)
    os.kill(leader, signal.SIGKILL)
    try:
        yield leader
    finally:
        os.waitpid(leader, 0)
