"""Finding the process that a pid refers to, when the pid may come from another PID namespace."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from hwlease._base.procfs import ProcessInfo, read_process, sees_host_pids, status_field

_NON_DRIVER_MAJORS = {1, 4, 5, *range(136, 144)}
"""The major numbers of devices that any process may have open, such as /dev/null and terminals."""


def is_local_process(pid: int, device_files: Collection[str]) -> bool:
    """Return whether the process with this pid in /proc is the one that a driver lists on a device.

    Inside a container, some drivers report the container's pids and others report the host's. A host pid may
    by chance equal the pid of an unrelated process in the container. So in a container, a process matches
    only if it has one of `device_files` open or, if `device_files` is empty, a device file of any driver.
    """
    if sees_host_pids():
        return os.path.exists(f"/proc/{pid}")
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                path = f"/proc/{pid}/fd/{fd}"
                if os.readlink(path) in device_files if device_files else _is_driver_node(path):
                    return True
    return False


def _is_driver_node(path: str) -> bool:
    status = os.stat(path)
    return stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) not in _NON_DRIVER_MAJORS


def is_same_process(process: ProcessInfo, inner_pid: int, start_ticks: int) -> bool:
    """Return whether a process started at `start_ticks`, and has `inner_pid` in its own PID namespace."""
    if process.start_ticks != start_ticks:
        return False
    try:
        # This field has the process's pid in each namespace, from that of /proc inwards.
        pids = status_field(process.pid, "NSpid").split()
    except OSError:
        return False
    return inner_pid == (int(pids[-1]) if pids else process.pid)


@lru_cache(maxsize=256)
def find_process(inner_pid: int, start_ticks: int) -> int | None:
    """Return the pid in /proc of a container's process, or None if it cannot be seen from here."""
    processes = filter(None, (read_process(int(name)) for name in os.listdir("/proc") if name.isdecimal()))
    return next((each.pid for each in processes if is_same_process(each, inner_pid, start_ticks)), None)
