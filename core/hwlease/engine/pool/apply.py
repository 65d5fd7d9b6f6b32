"""A lease entered in the current process."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from hwlease._base.environ import (
    overlay,
    replaced_variables,
)
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease.engine.affinity import threads
from hwlease.engine.affinity.confinement import Confinement
from hwlease.engine.pool.environment import existing_cpus
from hwlease.errors import Error
from hwlease.framework.manager import Plugins

_applied: list[str] = []
_applying = threading.Lock()


def _start_afresh() -> None:
    """To a forked child the applied lease is simply the one that it runs inside."""
    global _applying
    _applying = threading.Lock()
    _applied.clear()
    replaced_variables.clear()


register_own_fork_hooks(child=_start_afresh)


class AppliedLease:
    def __init__(
        self,
        lease_id: str,
        plugins: Plugins,
        changes: Mapping[str, str | None],
        cpus: Sequence[int],
        strict: bool,
    ) -> None:
        with _applying:
            if _applied:
                raise Error(f"lease {_applied[0]} is already applied to this process; release it first")
            if complaint := _runtime_already_started(plugins):
                if strict:
                    raise Error(complaint)
                warnings.warn(complaint, RuntimeWarning, stacklevel=3)
            if cpus:  # the confinement sizes thread pools itself, minding those that are already loaded
                sizes = {*threads.set_by_hwlease(overlay({}, changes)), threads.NAMES, threads.VALUES}
                changes = {name: value for name, value in changes.items() if name not in sizes}
            self._before = {name: os.environ.get(name) for name in changes}
            self._confinement = Confinement(real, plugins) if (real := existing_cpus(cpus)) else None
            replaced_variables.update(self._before)
            _set(changes)
            _applied.append(lease_id)

    def undo(self) -> None:
        with _applying:
            if self._confinement:
                self._confinement.restore()
            _set(self._before)
            replaced_variables.clear()
            _applied.clear()


def _set(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _runtime_already_started(plugins: Plugins) -> str | None:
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
