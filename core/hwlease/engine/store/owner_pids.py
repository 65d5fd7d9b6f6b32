"""Translating the pid in a record, which may have been written in another container's PID namespace."""

from __future__ import annotations

from hwlease._base.container_pids import find_process, is_same_process
from hwlease._base.procfs import ProcessInfo, pid_namespace, sees_host_pids
from hwlease.engine.store.model import Owner


def is_owner(process: ProcessInfo, owner: Owner) -> bool:
    """Return whether `process` is the process that asked for the lease that `owner` describes."""
    if owner.start_ticks is not None:
        return is_same_process(process, owner.pid, owner.start_ticks)
    return process.pid == owner.pid and _is_in_our_namespace(owner)


def local_pid(owner: Owner) -> int | None:
    """Return the owner's pid in our PID namespace, or None if the owner is not visible from here."""
    if _is_in_our_namespace(owner):
        return owner.pid
    return None if owner.start_ticks is None else find_process(owner.pid, owner.start_ticks)


def describe_pid(owner: Owner) -> str:
    """Return text such as `pid 12` or `pid 1 in another container`."""
    if _is_in_our_namespace(owner):
        return f"pid {owner.pid}"
    if sees_host_pids():
        return f"pid {owner.pid} in a container"
    return f"pid {owner.pid} {'in another' if owner.pid_namespace else 'outside this'} container"


def _is_in_our_namespace(owner: Owner) -> bool:
    if owner.pid_namespace:
        return owner.pid_namespace == pid_namespace()
    # The record names no namespace, so it was written on the host, or in a container by the first release.
    # Pid 1 must be a container's, because the host's init process takes no leases.
    return sees_host_pids() and owner.pid != 1
