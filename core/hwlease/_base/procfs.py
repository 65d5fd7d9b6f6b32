"""Processes' parents and descendants, from /proc."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class ProcessInfo(NamedTuple):
    start_ticks: int
    """In clock ticks since boot. With the pid it names one process for good, and they sort by age."""
    pid: int
    parent: int
    name: str
    zombie: bool

    def send(self, *numbers: int) -> None:
        """Signal this very process, never a later one that has been given its pid."""
        with suppress(ProcessLookupError, FileNotFoundError, PermissionError):
            folder = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                if (now := read_process(self.pid)) and now.start_ticks == self.start_ticks:
                    for number in numbers:
                        _send_through(folder, self.pid, number)
            finally:
                os.close(folder)


def _send_through(folder: int, pid: int, number: int) -> None:
    try:
        signal.pidfd_send_signal(folder, number)
    except (AttributeError, OSError) as error:
        # Linux before 5.1, a Python built without it, or a container's seccomp filter.
        if getattr(error, "errno", None) == errno.ESRCH:
            raise
        if os.readlink("/proc/self") == str(os.getpid()):
            os.kill(pid, number)


def read_process(pid: int) -> ProcessInfo | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(2048).rpartition(b")")
        fields = tail.split()
        name = head.partition(b"(")[2].decode(errors="replace")
        # A process whose first thread has ended shows as a zombie while its others run on.
        return ProcessInfo(
            int(fields[19]), pid, int(fields[1]), name, fields[0] == b"Z" and fields[17] == b"1"
        )
    except (OSError, IndexError):
        return None


def ancestors(pid: int) -> Iterator[int]:
    while (process := read_process(pid)) and (pid := process.parent):
        yield pid


def own_pid() -> int:
    """This process's number in /proc, which may be that of an outer PID namespace."""
    return int(os.readlink("/proc/self"))


def descendants(since: ProcessInfo | None = None) -> list[ProcessInfo]:
    """Of this process, parents first; with `since`, only through children younger than that one."""
    children: dict[int, list[ProcessInfo]] = {}
    for process in filter(
        None, (read_process(int(name)) for name in os.listdir("/proc") if name.isdecimal())
    ):
        children.setdefault(process.parent, []).append(process)
    found = [child for child in children.pop(own_pid(), ()) if since is None or child[:2] > since[:2]]
    for process in found:
        found += children.pop(process.pid, ())
    return found
