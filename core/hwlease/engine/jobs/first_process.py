"""Forking a job's first process, and preparing that process for the exec of the user's program."""

from __future__ import annotations

import fcntl
import math
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing

from hwlease._base.channel import Channel
from hwlease._base.children import fork, raising_shortage
from hwlease._base.linux import signal_on_parents_death
from hwlease.engine.jobs.exec import exec_program
from hwlease.engine.jobs.job_fds import JobFds, join_fds, split_fds
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError, Shortage

_FIRST_INHERITED_FD = 200
"""The lowest number for the lease's descriptors in a job. A script's `exec 3>log` would close number 3."""

_TORCHRUN_GRACE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
"""The whole seconds that torchrun leaves its ranks before it kills them. Its default is 30."""
_OUR_TORCHRUN_GRACE = "HWLEASE_SHUTDOWN_TIMEOUT"
"""A copy of the timeout if hwlease set it. A nested `hwlease run` replaces that timeout, but not a user's."""


def fork_job(
    spec: JobSpec, fds: JobFds, blocked_signals: Iterable[int], before_exec: Callable[[int], None]
) -> int:
    """Start a job's first process, and return its pid. Raises `CommandError` or `Shortage`.

    `before_exec` is called with that pid while the process still blocks the keeper's signals.
    """
    pid, start_channel = fork(_exec_job, (spec, blocked_signals), join_fds(fds.streams, fds.lease))
    with closing(start_channel):
        before_exec(pid)
        start_channel.send("start")
        try:
            raise start_channel.receive()
        except EOFError:  # The exec succeeded, and that closed the channel.
            return pid
        except (CommandError, Shortage):
            os.waitpid(pid, 0)
            raise


def _exec_job(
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
        exec_program(command, job_environ(spec))
    except EOFError:
        return
    except CommandError as error:
        start_channel.send(error)
    except OSError as error:
        start_channel.send(CommandError(f"cannot run {command[0]!r}: {error.strerror}"))


def job_environ(spec: JobSpec) -> Mapping[str, str]:
    """Return a job's environment, in which torchrun's shutdown timeout is the job's grace period.

    With its default timeout, torchrun could kill a rank that is still saving. A user's own value is kept.
    """
    environ, grace_s = spec.environ, spec.grace_s
    if environ.get(_TORCHRUN_GRACE) not in (None, environ.get(_OUR_TORCHRUN_GRACE)):
        return environ
    return {**environ, **dict.fromkeys((_TORCHRUN_GRACE, _OUR_TORCHRUN_GRACE), str(math.ceil(grace_s)))}


def copy_for_job(lease_fds: Sequence[int]) -> list[int]:
    """Copy the lease's descriptors for the job, so that the lease lasts even if both supervisors die."""
    lowest, copies = min(_FIRST_INHERITED_FD, os.sysconf("SC_OPEN_MAX") // 2), []
    with ExitStack() as on_failure:
        for fd in lease_fds:
            copies.append(fcntl.fcntl(fd, fcntl.F_DUPFD, lowest))
            on_failure.callback(os.close, copies[-1])
        on_failure.pop_all()
    return copies


def _prepare(streams: Sequence[int], lease_fds: Sequence[int], spec: JobSpec) -> None:
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    copy_for_job(lease_fds)
    if spec.is_reservation:
        # If a reservation outlived its supervisors, nobody could stop it and its devices would stay idle.
        signal_on_parents_death(signal.SIGKILL)
    if spec.cwd is not None:
        os.chdir(spec.cwd)
    if spec.umask is not None:
        os.umask(spec.umask)
    os.sched_setaffinity(0, spec.cpus)
