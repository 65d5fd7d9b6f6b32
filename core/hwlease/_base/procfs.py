"""Reading processes, their ancestors and their descendants from /proc."""

import errno
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from hwlease._base.descriptors import explain_exhaustion

_HOST_PID_NAMESPACE = "pid:[4026531836]"
"""Linux gives the initial PID namespace this fixed inode number (PROC_PID_INIT_INO)."""
_HIDDEN = -1
"""Stands for the start time of a process that /proc does not show.

If /proc is mounted with `hidepid`, it hides even a user's own process when that process has made itself
non-dumpable, as ssh-agent does. Such a process can be found only in its parent's list of children.
"""


class ProcessInfo(NamedTuple):
    """One process as /proc showed it. These tuples sort from the oldest process to the youngest."""

    start_ticks: int
    """The start time in clock ticks since boot, or `_HIDDEN`."""
    pid: int
    parent: int
    name: str
    zombie: bool

    @property
    def identity(self) -> tuple[int, int]:
        """A value that no other process has, even after the pid is reused. An older process's is smaller."""
        return self.start_ticks, self.pid

    def age_s(self) -> float | None:
        """Return how long ago this process started, or None if /proc hides that."""
        if self.start_ticks == _HIDDEN:
            return None
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.start_ticks / os.sysconf("SC_CLK_TCK")

    def program(self) -> str:
        """Return the name of the process's executable. For a script, that is the interpreter's name."""
        try:
            return os.path.basename(os.readlink(f"/proc/{self.pid}/exe")).removesuffix(" (deleted)")
        except OSError:
            return self.name

    def perl_script(self) -> str | None:
        """Return the name of the script that this process runs, or None if the process is not Perl."""
        if self.program().startswith("perl"):
            with suppress(OSError, IndexError), open(f"/proc/{self.pid}/cmdline", "rb") as file:
                return os.path.basename(os.fsdecode(file.read().split(b"\0")[1]))
        return None

    def pipe(self, fd: int) -> str | None:
        """Return the name of the pipe that the process has open as `fd`, or None if `fd` is no pipe."""
        with suppress(OSError):
            if (target := os.readlink(f"/proc/{self.pid}/fd/{fd}")).startswith("pipe:"):
                return target
        return None

    def send(self, *numbers: int) -> None:
        """Send signals to this process. Do nothing if it has ended, even if its pid has been reused."""
        with suppress(ProcessLookupError, FileNotFoundError, PermissionError):
            if self.start_ticks == _HIDDEN:
                if self.pid in _child_pids(self.parent):
                    for number in numbers:
                        _kill(self.pid, number)
                return
            proc_fd = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                if (now := read_process(self.pid)) and now.start_ticks == self.start_ticks:
                    for number in numbers:
                        _send_signal(proc_fd, self.pid, number)
            finally:
                os.close(proc_fd)


@cache
def boot_id() -> str:
    """Return the id that the kernel has given this boot, or "" if a sandbox hides it."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
            return file.readall().decode().strip()
    except OSError as error:
        explain_exhaustion(error)
        return ""


def namespace(kind: str) -> str:
    """Return the name of this process's namespace of a kind such as `pid`, or "" if the kernel has none."""
    try:
        return os.readlink(f"/proc/self/ns/{kind}")
    except OSError:
        return ""


def pid_namespace() -> str | None:
    """Return the name of this process's PID namespace, or None if it is the host's."""
    name = namespace("pid")
    return None if name in ("", _HOST_PID_NAMESPACE) else name


def sees_host_pids() -> bool:
    """Return whether this process is in the host's PID namespace.

    Most drivers report pids of the host's namespace. Inside a container, such a pid refers either to no
    process or to an unrelated one.
    """
    return pid_namespace() is None


def status_field(pid: int | str, name: str) -> str:
    """Return a field of /proc/PID/status, or "" if there is none. Raises `OSError` if the process is gone."""
    with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        return file.read().partition(f"\n{name}:".encode())[2].partition(b"\n")[0].strip().decode()


def has_handler(pid: int, number: int) -> bool:
    """Return whether a process has a handler for a signal."""
    with suppress(OSError):
        return bool(int(status_field(pid, "SigCgt") or "0", 16) >> (number - 1) & 1)
    return False


def _send_signal(proc_fd: int, pid: int, number: int) -> None:
    try:
        signal.pidfd_send_signal(proc_fd, number)
    except (AttributeError, OSError) as error:
        # The call is missing before Linux 5.1 and in some Python builds, and a container may forbid it.
        if getattr(error, "errno", None) == errno.ESRCH:
            raise
        _kill(pid, number)


def _kill(pid: int, number: int) -> None:
    # If /proc belongs to another PID namespace, `pid` would name a different process in ours.
    if own_pid() == os.getpid():
        os.kill(pid, number)


def read_stat(pid: int | str) -> tuple[str, list[bytes]]:
    """Return a process's name and the later fields of its /proc/PID/stat. Raises `OSError` if it is gone.

    The field that `man proc_pid_stat` numbers N has the index N - 3.
    """
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        head, _, tail = file.read(2048).rpartition(b")")
    return head.partition(b"(")[2].decode(errors="replace"), tail.split()


def read_process(pid: int) -> ProcessInfo | None:
    """Return the process with this pid, or None if it is gone or cannot be read."""
    try:
        name, fields = read_stat(pid)
        state, parent, threads, start_ticks = fields[0], fields[1], fields[17], fields[19]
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
    """Return the pid under which /proc lists this process.

    That differs from `os.getpid()` if /proc was mounted in an outer PID namespace.
    """
    return int(os.readlink("/proc/self"))


def descendants(since: ProcessInfo | None = None) -> list[ProcessInfo]:
    """Return this process's descendants, each parent before its children.

    With `since`, leave out the children that started before that process, and their descendants.
    """
    listed: dict[int, list[ProcessInfo]] = {}
    seen: set[int] = set()
    for name in os.listdir("/proc"):
        if name.isdecimal() and (process := read_process(int(name))):
            listed.setdefault(process.parent, []).append(process)
            seen.add(process.pid)

    def children_of(parent: int) -> list[ProcessInfo]:
        missed = _child_pids(parent) - seen
        seen.update(missed)
        return listed.pop(parent, []) + [
            read_process(pid) or ProcessInfo(_HIDDEN, pid, parent, "a hidden process", False)
            for pid in missed
        ]

    found = children_of(own_pid())
    if since:
        found = [each for each in found if each.start_ticks == _HIDDEN or each.identity > since.identity]
    # The list grows during the loop, which therefore visits every generation.
    for process in found:
        found += children_of(process.pid)
    return found


def _child_pids(pid: int) -> set[int]:
    """Return the pids in /proc/PID/task/*/children. The set is empty if the kernel lacks those files."""
    found: set[int] = set()
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                found.update(map(int, file.read().split()))
    return found


def own_peak_rss_kib() -> int:
    """Return the most memory that this process has had resident, or 0 if /proc does not say."""
    found = status_field("self", "VmHWM")
    return int(found.split()[0]) if found else 0
