"""The few Linux calls that the standard library does not wrap."""

from __future__ import annotations

import os
import signal as signals
import sys
from functools import cache
from typing import Any

from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease.errors import Error, UsageError

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


def require_linux(what: str) -> None:
    if sys.platform != "linux":
        raise Error(f"{what} needs Linux, and this is {sys.platform}; only the clocks work here")


@cache
def libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: int | bytes) -> int:
    import ctypes

    wide: list[Any] = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(libc(), function)(*wide)
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def become_subreaper() -> None:
    """Adopt every descendant that loses its parent."""
    call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def name_process(name: str) -> None:
    """As `top` and /proc show it."""
    call_libc("prctl", _PR_SET_NAME, name.encode(), 0, 0, 0)


def umask() -> int | None:
    """Read without setting it, which other threads would notice. None before Linux 4.7."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        found = status.read(256).partition(b"\nUmask:")[2]
    return int(found.split()[0], 8) if found else None


_parent_pid = os.getppid()
_forking_pid = os.getpid()


def _remember_parent() -> None:
    global _parent_pid, _forking_pid
    _parent_pid, _forking_pid = _forking_pid, os.getpid()


register_own_fork_hooks(child=_remember_parent)


def die_with_parent(signal: int = 9) -> None:
    """Have this process sent `signal` (SIGKILL by default) when its parent dies, or now if it already has.

    To Linux the parent is the *thread* that started this process: when that thread ends, the signal comes.
    """
    require_linux("die_with_parent()")
    if signal not in signals.valid_signals():
        raise UsageError(f"{signal!r} is not a signal; pass one such as signal.SIGTERM")
    call_libc("prctl", _PR_SET_PDEATHSIG, signal, 0, 0, 0)
    starter = sys.modules["multiprocessing"].parent_process() if "multiprocessing" in sys.modules else None
    if starter and starter.pid != os.getppid():
        # A fork server stands between, and outlives the program for as long as any worker lives.
        signal_on_hangup(starter.sentinel, signal, os.getpid())
    if _orphaned() or (starter and not starter.is_alive()):
        os.kill(os.getpid(), signal)


def signal_on_hangup(pipe: int, signal: int, target: int) -> None:
    """Have the kernel signal a process (negative: a group) when the last writer closes this pipe."""
    import fcntl

    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal)
    fcntl.fcntl(pipe, fcntl.F_SETOWN, target)
    fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)


def _orphaned() -> bool:
    from hwlease._base.procfs import read_process

    if os.getppid() != _parent_pid:
        return True
    # The parent may have died before hwlease was imported. A process that does not lead its session was
    # born in its parent's, so a parent of another session has adopted it; unless that parent has only just
    # left the session, as a job's keeper does, in which case its own parent is still there.
    try:
        session, parent = os.getsid(0), read_process(os.getppid())
        if parent is None or session in (os.getpid(), os.getsid(parent.pid)):
            return False
        return parent.parent == 0 or os.getsid(parent.parent) != session
    except OSError:
        return False
