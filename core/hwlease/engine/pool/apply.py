"""Putting the current process under a lease, as `Lease.apply()` does, and undoing that."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from hwlease._base.environ import original_environ, overlay, replaced_variables, update_environ
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease.engine.affinity import threads
from hwlease.engine.affinity.confinement import Confinement
from hwlease.engine.pool import runtimes
from hwlease.engine.pool.environment import existing_cpus
from hwlease.errors import Error
from hwlease.framework.manager import Plugins
from hwlease.records import Device

if TYPE_CHECKING:
    from hwlease.engine.pool.lease import Lease

RESTART = (
    "Restart the process (in a notebook, the kernel), and take the lease before the first use of a device"
)

_current: AppliedLease | None = None
# A KeyboardInterrupt can leave this lock held, which must not block the same thread's next call.
_lock = threading.RLock()


def _reset_after_fork() -> None:
    """Let a forked child treat the applied lease as its parent lease, so that it can apply a nested one."""
    global _lock, _current
    if _current:
        runtimes.remember_environ_at_fork()
    _lock, _current = threading.RLock(), None
    replaced_variables.clear()


register_own_fork_hooks(child=_reset_after_fork)


def applied_lease() -> Lease | None:
    """Return the lease that is applied to this process. There is never more than one."""
    return current.lease if (current := _current) else None


def apply_lease(lease: Lease, strict: bool) -> None:
    """Apply a lease unless it is applied already. If this raises, nothing has been changed."""
    with lease._lock:
        lease._require_held()
        if lease._applied is None:
            changes = AppliedLease(lease)
            try:
                lease._applied = changes
                changes.apply(strict)
            except BaseException:
                changes.undo()
                lease._applied = None
                raise


def runtime_devices(
    runtime: runtimes.Runtime, plugins: Plugins, listed: Sequence[Device]
) -> tuple[str, ...] | None:
    """Return the keys of the devices that a runtime has started on, or None if they cannot be known."""
    if (current := _current) and not current.is_ignored:
        return current.keys
    return runtime.devices(plugins, listed)


class AppliedLease:
    """The changes that a lease makes to this process's environment, CPUs and thread pools.

    `apply()` makes them, and `undo()` reverts as many as were made, wherever an exception interrupted that.
    """

    def __init__(self, lease: Lease) -> None:
        self.lease, self._plugins = lease, lease._hardware.plugins
        self.keys = tuple(device.key for device in lease.devices)
        self.is_ignored = False
        """Whether a runtime had already started on other devices."""
        self._before: dict[str, str | None] = {}
        self._confinement: Confinement | None = None

    def apply(self, strict: bool) -> None:
        global _current
        changes = self.lease._environment(original_environ()).changes
        if self.lease.cpus:
            # Leave the thread-pool variables to the Confinement, which knows that some of them must not
            # change once their library is loaded.
            sizes = {*threads.set_by_hwlease(overlay({}, changes)), threads.NAMES, threads.VALUES}
            changes = {name: value for name, value in changes.items() if name not in sizes}
        with _lock:
            if _current:
                raise Error(
                    f"lease {_current.lease.id} is already applied to this process; end it with "
                    "hwlease.current_lease().release(), or call hwlease.use(), which replaces it. "
                    "Threads that need different devices can run their work in a hwlease.Executor"
                )
            self._check_runtime(strict)
            self._before = {name: os.environ.get(name) for name in changes}
            _current = self
            if existing := existing_cpus(self.lease.cpus):
                self._confinement = Confinement(existing, self._plugins)
            replaced_variables.update(self._before)
            update_environ(changes)

    def _check_runtime(self, strict: bool) -> None:
        if not (runtime := runtimes.runtime_already_started(self._plugins)):
            return
        listed = self.lease._inventory.devices
        keys = runtime.devices(self._plugins, listed)
        if keys is None or set(keys) != set(self.keys):
            message = f"{runtime.describe(keys, listed)}. It would ignore lease {self.lease.id}. {RESTART}"
            if strict:
                raise Error(message)
            self.is_ignored = True
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    def undo(self) -> None:
        global _current
        with _lock:
            if _current is not self:
                return
            if not self.is_ignored:
                with suppress(OSError):  # A release must work in a process that is out of descriptors.
                    has_started = runtimes.runtime_already_started(self._plugins)
                    runtimes.remember_devices(self.keys if has_started else None)
            if self._confinement:
                self._confinement.restore()
            update_environ(self._before)
            replaced_variables.clear()
            _current = None
