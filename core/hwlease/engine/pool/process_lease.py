"""`use()` and `current_lease()`, for a program or a notebook that works on the devices itself."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterable, Sequence
from contextlib import closing

from hwlease._base.environ import original_environ
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.units import parse_timeout
from hwlease.engine.placement.request import Request, make_request
from hwlease.engine.pool.apply import applied_id
from hwlease.engine.pool.lease import Lease, held_leases
from hwlease.engine.pool.notices import announce_wait, notify
from hwlease.engine.pool.pool import DeviceIds
from hwlease.engine.pool.replacement import next_lease
from hwlease.engine.pool.service import Service
from hwlease.engine.readings.hardware import Hardware
from hwlease.errors import Timeout

# The lock is reentrant. A KeyboardInterrupt can leave it held, and the thread's next call must not block.
_lock = threading.RLock()
_calling_threads: weakref.WeakSet[threading.Thread] | None = weakref.WeakSet()
"""The threads other than the main one that have called `use`.

It becomes None once the user has been told that all threads share one lease.
"""


def _renew_lock() -> None:
    """Give a forked child a new lock, because another of the parent's threads may have held the lock."""
    global _lock
    _lock = threading.RLock()


register_own_fork_hooks(child=_renew_lock)


def current_lease() -> Lease | None:
    """Return this process's applied lease, or else the lease that the process runs inside, or else None.

    A lease that the process runs inside, as under `hwlease run`, is inherited: its `release()` raises.

    Raises:
        Error: The process has inherited a lease, but the store cannot be read.
    """
    from hwlease.engine.pool.inherited_lease import inherited_lease

    return _applied_lease() or inherited_lease(original_environ())


def use(
    devices: int | None = None,
    *,
    device_ids: DeviceIds = None,
    backend: str | None = None,
    model: str | None = None,
    min_memory: str | None = None,
    exclude: DeviceIds = None,
    memory: str | None = None,
    cpus: int | str | None = None,
    allow: Iterable[str] | str = (),
    name: str | None = None,
    time_limit: float | str | None = None,
    timeout: float | str | None = None,
    plugins: Sequence[str] = (),
) -> Lease:
    """Acquire a lease and apply it to this process, with all its threads. If it has to wait, it says why.

    The same call again returns the same lease. A call with other arguments replaces the applied lease, which
    is released before any wait, but is kept if the request is refused. The arguments are those of
    `Pool.acquire` and of `Pool`.

    Raises:
        Unsatisfiable: This host can never grant the request.
        Timeout: The request was not granted within `timeout`.
        UsageError: An argument is malformed.
        Error: The vendor's runtime has already started on other devices, or the store cannot be used.
    """
    request = make_request(
        devices,
        device_ids,
        backend,
        memory,
        cpus,
        allow,
        name,
        time_limit,
        model=model,
        min_memory=min_memory,
        exclude=exclude,
    )
    timeout_s, lock, began = parse_timeout(timeout), _lock, time.monotonic()
    if not lock.acquire(blocking=False):
        if not lock.acquire(timeout=-1 if timeout_s is None else min(timeout_s, threading.TIMEOUT_MAX)):
            raise Timeout("another thread's hwlease.use() is still waiting for this process's lease")
        timeout_s = timeout_s and max(0.0, began + timeout_s - time.monotonic())
    try:
        _note_calling_thread()
        if (old := _settled_lease()) and old._request == request:
            return old
        with closing(Hardware(plugins)) as hardware:
            return _replace(old, Service(hardware), request, timeout_s)
    finally:
        lock.release()


def _applied_lease() -> Lease | None:
    return next((lease for lease in held_leases() if lease.id == applied_id()), None)


def _settled_lease() -> Lease | None:
    """Return the applied lease, after waiting for another thread that may be releasing it."""
    if lease := _applied_lease():
        with lease._lock:
            return _applied_lease()
    return None


def _replace(old: Lease | None, service: Service, request: Request, timeout_s: float | None) -> Lease:
    has_waited = False

    def on_wait(reason: str) -> None:
        nonlocal has_waited
        has_waited = True
        if old:
            notify(f"released lease {old.id}, which the new one replaces")
        announce_wait(reason)

    try:
        lease = next_lease(service, request, old, timeout_s, on_wait)
        # A repeated `use()` compares its request with `_request`. So store the request as the caller gave it,
        # since `next_lease` may have narrowed it to particular devices.
        lease._request = request
        if old:
            old.release()
        lease.apply()
        for line in [f"granted {lease!r}"] * has_waited + lease.warnings:
            notify(line)
    except BaseException:
        # Find the new lease among those held, because a KeyboardInterrupt can come after the grant but before
        # `lease` is assigned.
        for held in held_leases():
            if held._hardware is service.hardware:
                held.release()
        raise
    return lease


def _note_calling_thread() -> None:
    """If several threads call `use`, say once that they all share one lease.

    A user of Optuna's `n_jobs`, for example, may expect each thread to get its own device.
    """
    global _calling_threads
    if _calling_threads is None or (thread := threading.current_thread()) is threading.main_thread():
        return
    _calling_threads.add(thread)
    if sum(each.is_alive() for each in _calling_threads) > 1:
        _calling_threads = None
        notify("all threads of a process share its lease; hwlease.Executor gives each task its own devices")
