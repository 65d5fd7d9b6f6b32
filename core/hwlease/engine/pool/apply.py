"""Putting the current process under a lease, as `Lease.apply()` does, and undoing that."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from hwlease._base.environ import overlay, replaced_variables, update_environ
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease.engine.affinity import threads
from hwlease.engine.affinity.confinement import Confinement
from hwlease.engine.pool.environment import existing_cpus
from hwlease.errors import Error
from hwlease.framework.manager import Plugins

_applied: list[str] = []
"""The id of the lease that is applied to this process. There is never more than one."""
_lock = threading.Lock()


def _reset_after_fork() -> None:
    """Let a forked child treat the applied lease as its parent lease, so that it can apply a nested one."""
    global _lock
    _lock = threading.Lock()
    _applied.clear()
    replaced_variables.clear()


register_own_fork_hooks(child=_reset_after_fork)


class AppliedLease:
    """The changes that a lease has made to this process's environment, CPUs and thread pools.

    The constructor makes the changes, and `undo()` reverts them.
    """

    def __init__(
        self,
        lease_id: str,
        plugins: Plugins,
        changes: Mapping[str, str | None],
        cpus: Sequence[int],
        strict: bool,
    ) -> None:
        with _lock:
            if _applied:
                raise Error(f"lease {_applied[0]} is already applied to this process; release it first")
            if message := _runtime_already_started(plugins):
                if strict:
                    raise Error(message)
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            if cpus:
                # Leave the thread-pool variables to the Confinement, which knows that some of them must not
                # change once their library is loaded.
                sizes = {*threads.set_by_hwlease(overlay({}, changes)), threads.NAMES, threads.VALUES}
                changes = {name: value for name, value in changes.items() if name not in sizes}
            self._before = {name: os.environ.get(name) for name in changes}
            existing = existing_cpus(cpus)
            self._confinement = Confinement(existing, plugins) if existing else None
            replaced_variables.update(self._before)
            update_environ(changes)
            _applied.append(lease_id)

    def undo(self) -> None:
        with _lock:
            if self._confinement:
                self._confinement.restore()
            update_environ(self._before)
            replaced_variables.clear()
            _applied.clear()


def _runtime_already_started(plugins: Plugins) -> str | None:
    """Return a message if this process has a vendor's device file open, which shows that its runtime runs."""
    patterns = [
        (name, pattern) for name in plugins.detected for pattern in plugins.traits(name).runtime_files
    ]
    for fd in os.listdir("/proc/self/fd") if patterns else ():
        with suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{fd}")
            for backend, pattern in patterns:
                if fnmatchcase(path, pattern) or fnmatchcase(path, plugins.host.path(pattern)):
                    return (
                        f"the {backend} runtime has already started in this process ({path} is open) and "
                        "will ignore the lease; apply it before the first use of a device, or spawn() a job"
                    )
    return None
