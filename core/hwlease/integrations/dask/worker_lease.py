"""The lease of a Dask worker's process. A process has only one, since the lease changes `os.environ`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from distributed import Worker

from hwlease._base import waits
from hwlease.engine.pool import LONGEST_NAME, Hardware, Lease, Request, Service, runtime_already_started
from hwlease.errors import Error, UsageError
from hwlease.framework.manager import Plugins


class _Applied(NamedTuple):
    """The lease that this process runs under, and the request that it was granted for."""

    lease: Lease
    request: Request
    plugins: Plugins


_worker: Worker | None = None
"""The worker that has or awaits this process's lease."""
_applied: _Applied | None = None


async def take(worker: Worker, request: Request, on_wait: Callable[[str], None]) -> None:
    """Put this process under a lease. `on_wait` is called with the reason if the request has to wait."""
    global _worker, _applied
    if _worker not in (None, worker):
        raise UsageError(
            "workers that are threads of one process cannot each have devices; use processes=True"
        )
    _worker = worker
    if _applied and _applied.request == request:
        return
    if not _release_if_unused(worker):
        raise Error("this worker still uses the devices of its earlier lease; call client.restart()")
    named = request._replace(name=f"dask:{worker.name}"[:LONGEST_NAME])
    with closing(Hardware()) as hardware:
        service = Service(hardware)
        if request.cpus == "auto" and await asyncio.to_thread(_has_too_few_cpus, service, request):
            named = named._replace(cpus=0)
        lease = await waits.run_async(service.wait_for_lease(named, None, on_wait))
    try:
        lease.apply()
    except BaseException:
        lease.release()
        raise
    _applied = _Applied(lease, request, hardware.plugins)


def _has_too_few_cpus(service: Service, request: Request) -> bool:
    """Return whether the host has fewer CPUs than the workers that its devices or shares could serve."""
    try:
        demand = service.candidates(request).demand
    except Error:
        return False  # The request for the lease retries a failed reading, and reports what is still wrong.
    places = sum(each.capacity_mib // each.need_mib if each.need_mib else 1 for each in demand.options)
    return len(demand.cpu_pool) < places // (demand.device_count or 1)


def give_up(worker: Worker) -> None:
    """End the worker's lease if that is safe. Otherwise it lasts until the process ends."""
    global _worker
    if worker is _worker:
        _worker = None
        _release_if_unused(worker)


def _release_if_unused(worker: Worker) -> bool:
    """Release this process's lease if that is safe, and return whether the process now has no lease.

    It is not safe once a vendor's runtime has started, since the runtime keeps using the devices that it
    first saw. Nor is it safe while a task runs, since the task may be about to start a runtime.
    """
    global _applied
    if (
        _applied
        and not worker.state.all_running_tasks
        and not runtime_already_started(_applied.plugins, _applied.lease.devices)
    ):
        _applied.lease.release()
        _applied = None
    return _applied is None
