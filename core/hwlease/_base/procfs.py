"""Reading processes, their ancestors and their descendants from /proc."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class ProcessInfo(NamedTuple):
    """One process as /proc showed it. These tuples sort from the oldest process to the youngest."""

    start_ticks: int
    """When it started, in clock ticks since boot. This tells it from a later process with the same pid."""
    pid: int
    parent: int
    name: str
    zombie: bool

    def send(self, *numbers: int) -> None:
        """Send signals to this process. Do nothing if it has ended, even if its pid has been reused."""
        with suppress(ProcessLookupError, FileNotFoundError, PermissionError):
            proc_fd = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                if (now := read_process(self.pid)) and now.start_ticks == self.start_ticks:
                    for number in numbers:
                        _send_signal(proc_fd, self.pid, number)
            finally:
                os.close(proc_fd)


def _send_signal(proc_fd: int, pid: int, number: int) -> None:
    try:
        signal.pidfd_send_signal(proc_fd, number)
    except (AttributeError, OSError) as error:
        # The call is missing before Linux 5.1 and in some Python builds, and a container may forbid it.
        if getattr(error, "errno", None) == errno.ESRCH:
            raise
        # If /proc belongs to another PID namespace, `pid` would name a different process in ours.
        if os.readlink("/proc/self") == str(os.getpid()):
            os.kill(pid, number)


def read_process(pid: int) -> ProcessInfo | None:
    """Return the process with this pid, or None if it is gone or cannot be read."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(2048).rpartition(b")")
        fields = tail.split()
        state, parent, threads, start_ticks = fields[0], fields[1], fields[17], fields[19]
        name = head.partition(b"(")[2].decode(errors="replace")
        # A process whose main thread has ended has state Z even while its other threads run, so it counts as
        # a zombie only if its number of threads is 1.
        return ProcessInfo(int(start_ticks), pid, int(parent), name, state == b"Z" and threads == b"1")
    except (OSError, IndexError):
        return None


def ancestors(pid: int) -> Iterator[int]:
    """Yield the pid of a process's parent, then that of its grandparent, and so on."""
    while (process := read_process(pid)) and (pid := process.parent):
        yield pid


def own_pid() -> int:
    """Return this process's pid in /proc. It is not `os.getpid()` if /proc is an outer PID namespace's."""
    return int(os.readlink("/proc/self"))


def descendants(since: ProcessInfo | None = None) -> list[ProcessInfo]:
    """Return this process's descendants, each parent before its children.

    With `since`, return only the children that started after that process, and their descendants.
    """
    children: dict[int, list[ProcessInfo]] = {}
    for name in os.listdir("/proc"):
        if name.isdecimal() and (process := read_process(int(name))):
            children.setdefault(process.parent, []).append(process)
    # `[:2]` is the start time and then the pid, which orders processes that started in the same tick.
    found = [child for child in children.pop(own_pid(), ()) if since is None or child[:2] > since[:2]]
    # The list grows during the loop, which therefore visits every generation.
    for process in found:
        found += children.pop(process.pid, ())
    return found
