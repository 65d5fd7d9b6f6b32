"""The few Linux calls that the standard library does not wrap."""

from __future__ import annotations

import os
import signal as signals
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.procfs import read_process, read_stat, status_field
from hwlease.errors import Error, UsageError

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


def require_linux(what: str) -> None:
    """Raise an `Error` on any other system. `what` names the feature in the message."""
    if sys.platform != "linux":
        raise Error(f"{what} needs Linux, and this is {sys.platform}; only the clocks work here")


@cache
def libc() -> Any:
    """Return the C library, as loaded by ctypes."""
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: int | bytes) -> int:
    """Call a C function with each integer as a long, and return its result. Raise `OSError` if it is -1."""
    import ctypes

    c_arguments: list[Any] = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(libc(), function)(*c_arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def become_subreaper() -> None:
    """Make this process, in place of init, the new parent of any descendant whose parent dies."""
    call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def name_process(name: str) -> None:
    """Make `name` both the name and the whole command line that `top`, `ps` and /proc show."""
    call_libc("prctl", _PR_SET_NAME, name.encode(), 0, 0, 0)
    set_command_line([name])


def set_command_line(words: Iterable[str]) -> None:
    """Change the command line that `ps` shows and `pkill -f` searches. It is cut to its old length.

    The kernel reads the command line from this process's memory, between the addresses in fields 48 and 49 of
    /proc/self/stat. Python keeps its own copy, so `sys.argv` is not affected. If a sandbox forbids writing to
    that memory, nothing changes.
    """
    with suppress(OSError, ValueError):
        start, end = map(int, read_stat("self")[1][45:47])
        if end - start != len(os.fsencode("\0".join(sys.orig_argv))) + 1:
            # The command line is not Python's own, so Python runs under a tool such as valgrind. That tool
            # still needs its arguments, so do not overwrite them.
            return
        text = os.fsencode("\0".join(words))[: end - start - 1].ljust(end - start, b"\0")
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), text, start)


def umask() -> int | None:
    """Return the umask, or None before Linux 4.7.

    `os.umask` can read the umask only by changing it, which would affect files that other threads are
    creating.
    """
    found = status_field("self", "Umask")
    return int(found, 8) if found else None


_parent_pid = os.getppid()
_forking_pid = os.getpid()


def _remember_parent() -> None:
    """In a forked child, record the parent's pid.

    `os.getppid()` would give the wrong pid if the parent had already died and the child had been adopted.
    """
    global _parent_pid, _forking_pid
    _parent_pid, _forking_pid = _forking_pid, os.getpid()


register_own_fork_hooks(child=_remember_parent)


def die_with_parent(signal: int = 9) -> None:
    """Have the kernel signal this process when its parent dies. If the parent is already dead, signal it now.

    Linux counts the *thread* that started this process as its parent, so the signal also comes when that
    thread ends. In a `multiprocessing` worker, the parent is the process that created the worker.

    Args:
        signal: The signal to send. The default is SIGKILL.

    Raises:
        UsageError: `signal` is not a valid signal.
        Error: The system is not Linux.
    """
    require_linux("die_with_parent()")
    if signal not in signals.valid_signals():
        raise UsageError(f"{signal!r} is not a signal; pass one such as signal.SIGTERM")
    signal_on_parents_death(signal)
    mp_parent = sys.modules["multiprocessing"].parent_process() if "multiprocessing" in sys.modules else None
    if mp_parent and mp_parent.pid != os.getppid():
        # Our real parent is multiprocessing's forkserver, which stays alive as long as any worker does. So
        # watch the pipe that closes when the program that created this worker dies.
        signal_on_hangup(mp_parent.sentinel, signal, os.getpid())
    if _orphaned() or (mp_parent and not mp_parent.is_alive()):
        os.kill(os.getpid(), signal)


def signal_on_parents_death(signal: int) -> None:
    """Have the kernel signal this process when its parent dies. The setting survives an exec."""
    call_libc("prctl", _PR_SET_PDEATHSIG, signal, 0, 0, 0)


def signal_on_hangup(pipe: int, signal: int, target: int) -> None:
    """Have the kernel signal the pid `target` when a pipe's last writer closes it.

    A negative `target` means a process group, as in `os.kill`.
    """
    import fcntl

    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal)
    fcntl.fcntl(pipe, fcntl.F_SETOWN, target)
    fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)


def _orphaned() -> bool:
    """Return whether the process that started this one has died."""
    if os.getppid() != _parent_pid:
        return True
    # If the original parent died before hwlease was imported, `_parent_pid` is already the process that
    # adopted us, and the check above misses the death. So compare sessions. A process inherits its session
    # from its original parent, unless it leads a session of its own. A parent in another session has
    # therefore adopted us, with one exception: a parent may leave the session after starting us, as a job's
    # keeper does. In that case our grandparent is still in our session.
    try:
        session, parent = os.getsid(0), read_process(os.getppid())
        if parent is None or session in (os.getpid(), os.getsid(parent.pid)):
            return False
        return parent.parent == 0 or os.getsid(parent.parent) != session
    except OSError:
        return False
