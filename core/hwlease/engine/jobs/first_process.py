"""What a job's first process does between the keeper's fork and the exec of the user's program."""

from __future__ import annotations

import fcntl
import os
import signal
from collections.abc import Iterable, Sequence

from hwlease._base.channel import Channel
from hwlease.engine.jobs.exec import exec_program
from hwlease.engine.jobs.job_fds import split_fds
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError

_FIRST_INHERITED_FD = 200
"""Shell scripts redirect low descriptors, as in `exec 3>log`, which would close the lease's."""


def exec_job(
    start_channel: Channel, fds: Sequence[int], spec: JobSpec, blocked_signals: Iterable[int]
) -> None:
    """Prepare this process, wait for the keeper's message on `start_channel`, and run the job's command.

    A successful exec closes the channel. Otherwise this sends a `CommandError` on it, and returns.
    """
    command = spec.report.command
    try:
        _prepare(*split_fds(fds), spec)
        start_channel.receive()
        # A Ctrl-C that is already pending must kill this process, and not raise KeyboardInterrupt in it.
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_signals)
        exec_program(command, spec.environ)
    except EOFError:
        return
    except CommandError as error:
        start_channel.send(error)
    except OSError as error:
        start_channel.send(CommandError(f"cannot run {command[0]!r}: {error.strerror}"))


def _prepare(streams: Sequence[int], lease_fds: Sequence[int], spec: JobSpec) -> None:
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    # The job keeps these copies open, so its lease lasts even if both of its supervisors are killed.
    lowest = min(_FIRST_INHERITED_FD, os.sysconf("SC_OPEN_MAX") // 2)
    for fd in lease_fds:
        fcntl.fcntl(fd, fcntl.F_DUPFD, lowest)
    if spec.cwd is not None:
        os.chdir(spec.cwd)
    if spec.umask is not None:
        os.umask(spec.umask)
    os.sched_setaffinity(0, spec.cpus)
