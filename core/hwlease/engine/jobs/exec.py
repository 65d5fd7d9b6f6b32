"""Becoming the job: everything between the keeper's fork and the exec."""

from __future__ import annotations

import errno
import fcntl
import os
import signal
from collections.abc import Iterable, Sequence

from hwlease._base.channel import Channel
from hwlease.engine.jobs.spec import JobSpec, find_program
from hwlease.errors import CommandError

_FIRST_INHERITED_FD = 200
"""Clear of the low numbers that shell scripts redirect at will."""


def exec_job(gate: Channel, fds: Sequence[int], spec: JobSpec, blocked: Iterable[int]) -> None:
    """`fds` are its three streams, and then the lease's.

    Returns only if the command cannot be run, having sent the reason. A successful exec closes `gate`.
    """
    command = spec.report.command
    try:
        for number, fd in enumerate(fds[:3]):
            os.dup2(fd, number)
        _inherit(fds[3:])
        if spec.cwd is not None:
            os.chdir(spec.cwd)
        if spec.umask is not None:
            os.umask(spec.umask)
        if spec.mask:
            os.sched_setaffinity(0, spec.mask)
        program = find_program(command, spec.environ)
        gate.receive()
        _restore_signals(blocked)
        _exec(program, command, spec)
    except EOFError:
        return
    except CommandError as error:
        gate.send(error)
    except OSError as error:
        gate.send(CommandError(f"cannot run {command[0]!r}: {error.strerror}"))


def _inherit(lease_fds: Sequence[int]) -> None:
    """With these open, the job stays leased even if both of its supervisors are killed."""
    lowest = min(_FIRST_INHERITED_FD, os.sysconf("SC_OPEN_MAX") // 2)
    for fd in lease_fds:
        fcntl.fcntl(fd, fcntl.F_DUPFD, lowest)


def _restore_signals(blocked: Iterable[int]) -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _exec(program: str, command: Sequence[str], spec: JobSpec) -> None:
    try:
        os.execve(program, list(command), spec.environ)
    except FileNotFoundError:
        advice = "check its #! line, and that it has no Windows line ends"
        raise CommandError(f"cannot run {command[0]!r}: its interpreter is missing; {advice}") from None
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    with open(program, "rb") as file:
        if b"\0" in file.read(256):
            raise CommandError(f"cannot run {command[0]!r}: it is not a program for this machine")
    os.execve("/bin/sh", ["sh", program, *command[1:]], spec.environ)  # as shells do without a #! line
