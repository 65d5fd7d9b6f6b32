"""Putting the current process under a lease, as `Lease.apply()` does, and undoing that."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hwlease._base.environ import overlay, replaced_variables, update_environ
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease.engine.affinity import threads
from hwlease.engine.affinity.confinement import Confinement
from hwlease.engine.pool import runtimes
from hwlease.engine.pool.environment import existing_cpus
from hwlease.errors import Error
from hwlease.framework.manager import Plugins
from hwlease.records import Device

RESTART = (
    "Restart the process (in a notebook, the kernel), and take the lease before the first use of a device"
)

_current: AppliedLease | None = None
# The lock is reentrant. A KeyboardInterrupt can leave it held, and the thread's next call must not block.
_lock = threading.RLock()


def _reset_after_fork() -> None:
    """Let a forked child treat the applied lease as its parent lease, so that it can apply a nested one."""
    global _lock, _current
    if _current:
        runtimes.remember_environ_at_fork()
    _lock, _current = threading.RLock(), None
    replaced_variables.clear()


register_own_fork_hooks(child=_reset_after_fork)


def applied_id() -> str | None:
    """Return the id of the lease that is applied to this process. There is never more than one."""
    return current.lease_id if (current := _current) else None


def runtime_devices(
    runtime: runtimes.Runtime, plugins: Plugins, listed: Sequence[Device]
) -> tuple[str, ...] | None:
    """Return the keys of the devices that a runtime has started on, or None if they cannot be known."""
    if (current := _current) and not current.is_ignored:
        return current.keys
    return runtime.devices(plugins, listed)


class AppliedLease:
    """The changes that a lease makes to this process's environment, CPUs and thread pools.

    `apply()` makes the changes, and `undo()` reverts them, even if an exception has interrupted `apply()`.
    """

    def __init__(
        self, lease_id: str, devices: Sequence[Device], cpus: Sequence[int], plugins: Plugins
    ) -> None:
        self.lease_id, self._devices, self._cpus, self._plugins = lease_id, devices, cpus, plugins
        self.keys = tuple(device.key for device in devices)
        self.is_ignored = False
        """Whether the lease has no effect, because a vendor's runtime had started on other devices."""
        self._before: dict[str, str | None] = {}
        self._confinement: Confinement | None = None

    def apply(self, changes: Mapping[str, str | None], listed: Sequence[Device], strict: bool) -> None:
        """Set the variables and pin the process. `listed` has all the host's devices, leased or not."""
        global _current
        if self._cpus:
            # Leave the thread-pool variables to `Confinement`. It knows which of them must not change once
            # their library is loaded, such as NUMBA_NUM_THREADS.
            sizes = {*threads.set_by_hwlease(overlay({}, changes)), threads.NAMES, threads.VALUES}
            changes = {name: value for name, value in changes.items() if name not in sizes}
        with _lock:
            if _current:
                raise Error(
                    f"lease {_current.lease_id} is already applied to this process; end it with "
                    "hwlease.current_lease().release(), or call hwlease.use(), which replaces it. "
                    "Threads that need different devices can run their work in a hwlease.Executor"
                )
            self._check_runtime(listed, strict)
            self._before = {name: os.environ.get(name) for name in changes}
            _current = self
            if existing := existing_cpus(self._cpus):
                self._confinement = Confinement(existing, self._plugins)
            replaced_variables.update(self._before)
            update_environ(changes)

    def _check_runtime(self, listed: Sequence[Device], strict: bool) -> None:
        if not (runtime := runtimes.runtime_already_started(self._plugins, self._devices)):
            return
        keys = runtime.devices(self._plugins, listed)
        if keys is None or set(keys) != set(self.keys):
            message = f"{runtime.describe(keys, listed)}. It would ignore lease {self.lease_id}. {RESTART}"
            if strict:
                raise Error(message)
            self.is_ignored = True
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def undo(self) -> None:
        global _current
        with _lock:
            if _current is not self:
                return
            if not self.is_ignored:
                with suppress(OSError):  # A release must work in a process that is out of descriptors.
                    has_started = runtimes.runtime_already_started(self._plugins, self._devices)
                    runtimes.remember_devices(self.keys if has_started else None)
            if self._confinement:
                self._confinement.restore()
            update_environ(self._before)
            replaced_variables.clear()
            _current = None
