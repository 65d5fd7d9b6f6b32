"""What a job's first process does between the keeper's fork and the exec of the user's program."""

from __future__ import annotations

import fcntl
import math
import os
import signal
from collections.abc import Iterable, Mapping, Sequence

from hwlease._base.channel import Channel
from hwlease._base.children import raising_shortage
from hwlease.engine.jobs.exec import exec_program
from hwlease.engine.jobs.job_fds import split_fds
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError

_FIRST_INHERITED_FD = 200
"""Shell scripts redirect low descriptors, as in `exec 3>log`, which would close the lease's."""

_TORCHRUN_GRACE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
"""The whole seconds that torchrun leaves its ranks before it kills them. Its default is 30."""
_OUR_TORCHRUN_GRACE = "HWLEASE_SHUTDOWN_TIMEOUT"
"""A copy of the value that hwlease set, by which a nested hwlease tells that value from a user's."""


def exec_job(
    start_channel: Channel, fds: Sequence[int], spec: JobSpec, blocked_signals: Iterable[int]
) -> None:
    """Prepare this process, wait for the keeper's message on `start_channel`, and run the job's command.

    A successful exec closes the channel. Otherwise a `CommandError` or a `Shortage` is sent on it.
    """
    command = spec.report.command
    try:
        with raising_shortage():
            _prepare(*split_fds(fds), spec)
        start_channel.receive()
        # A Ctrl-C that is already pending must kill this process, and not raise KeyboardInterrupt in it.
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_signals)
        exec_program(command, _with_grace(spec.environ, spec.grace_s))
    except EOFError:
        return
    except CommandError as error:
        start_channel.send(error)
    except OSError as error:
        start_channel.send(CommandError(f"cannot run {command[0]!r}: {error.strerror}"))


def _with_grace(environ: Mapping[str, str], grace_s: float) -> Mapping[str, str]:
    """Tell torchrun the job's grace, so that it does not kill a rank that still has time to save."""
    if environ.get(_TORCHRUN_GRACE) not in (None, environ.get(_OUR_TORCHRUN_GRACE)):
        return environ
    return {**environ, **dict.fromkeys((_TORCHRUN_GRACE, _OUR_TORCHRUN_GRACE), str(math.ceil(grace_s)))}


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
