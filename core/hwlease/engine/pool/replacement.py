"""Getting a new lease for `use()` when a lease is already applied or a vendor's runtime has started."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from itertools import product

from hwlease._base import waits
from hwlease._base.container_pids import is_local_process
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.apply import RESTART, runtime_devices
from hwlease.engine.pool.lease import Lease
from hwlease.engine.pool.rivals import rivals_of
from hwlease.engine.pool.runtimes import Runtime, runtime_already_started
from hwlease.engine.pool.service import Service
from hwlease.engine.store.model import ClaimNames
from hwlease.engine.store.occupancy import Occupancy, free_cpus
from hwlease.errors import Error
from hwlease.framework.devices import working_pids
from hwlease.records import Device


def next_lease(
    service: Service,
    request: Request,
    old: Lease | None,
    timeout_s: float | None,
    on_wait: Callable[[str], None],
) -> Lease:
    """Return a lease for a request. This may release `old` to make room. Otherwise the caller must.

    A request that can never be granted to this process leaves `old` as it is.
    """
    plugins = service.hardware.plugins
    if not old and not runtime_already_started(plugins):
        return service.acquire(request, timeout_s, on_wait)
    # Show the site's hooks only what the user asked for. If they saw a request that is narrowed below, they
    # could refuse or change it after the old lease has been released.
    request, began = service.hardware.adjusted(request)._replace(is_adjusted=True), time.monotonic()
    candidates, listed = _candidates(service, request, timeout_s)

    def acquire(each: Request) -> Lease:
        left_s = timeout_s and max(0.0, began + timeout_s - time.monotonic())
        return service.acquire(each, left_s, on_wait, recent=True)

    if runtime := runtime_already_started(plugins, candidates.devices.values()):
        return _lease_for_runtime(service, request, candidates, runtime, listed, old, acquire)
    if not old:
        return acquire(request)
    # Release the old lease before waiting. Otherwise this process could wait for its own devices, or deadlock
    # with another process that also waits while it holds a lease.
    old.release()
    # Prefer the old lease's devices. A runtime may have started on them undetected, as CUDA does under WSL2,
    # and it could not move to others.
    if old.devices:
        narrowed = _narrowed(request, candidates, [device.key for device in old.devices])
        if narrowed and (lease := service.try_acquire(narrowed, recent=True)):
            return lease
    return acquire(request)


def _candidates(
    service: Service, request: Request, timeout_s: float | None
) -> tuple[Candidates, Sequence[Device]]:
    """Return a request's candidates, and all the devices that were read. Raises `Unsatisfiable`."""
    acquisition = service.acquisition(request)
    acquisition.limit_wait(timeout_s)
    reading = waits.run(acquisition.first_reading())
    with service.store.claims(inventory=reading.inventory) as claims:
        candidates = acquisition.take_snapshot(claims, reading, ()).candidates
    # The driver has answered this request, so its later attempts must wait out a failure and not be refused.
    acquisition.readings.last_granted = reading
    return candidates, reading.inventory.devices


def _narrowed(request: Request, candidates: Candidates, keys: Sequence[str]) -> Request | None:
    """Return a request for exactly these devices, or None if they are not what `request` asks for."""
    possible = {device.key for device in candidates.devices.values()}
    if len(keys) != candidates.demand.device_count or not possible.issuperset(keys):
        return None
    return request._replace(devices=len(keys), device_ids=tuple(keys))


def _lease_for_runtime(
    service: Service,
    request: Request,
    candidates: Candidates,
    runtime: Runtime,
    listed: Sequence[Device],
    old: Lease | None,
    acquire: Callable[[Request], Lease],
) -> Lease:
    """Return a lease on the devices that a runtime has started on, or raise without having released `old`."""
    keys = runtime_devices(runtime, service.hardware.plugins, listed)
    problem = runtime.describe(keys, old.devices if old else listed)
    kept = f" Lease {old.id} is still applied." if old else ""
    if keys is None or not (narrowed := _narrowed(request, candidates, keys)):
        raise Error(f"{problem}.{kept} {RESTART}")
    devices = [device for device in candidates.devices.values() if device.key in keys]
    # Allow busy devices, because the driver counts this process's own runtime as a user of them.
    if old or all(map(_has_no_other_process, devices)):
        narrowed = narrowed._replace(allow=narrowed.allow | {"busy"})
    if lease := service.try_acquire(narrowed, recent=True):
        return lease
    if old and _would_get_back(service, old, candidates):
        old.release()
        return acquire(narrowed)
    if not old and len(candidates.devices) == len(keys):
        return acquire(narrowed)  # A new process would have to wait for the same devices.
    ids = [device.index if device.part is None else device.key for device in devices]
    advice = "" if old else f". To wait for the same devices instead, pass device_ids={ids}"
    raise Error(f"{problem}. The request cannot be granted on them now.{kept} {RESTART}{advice}")


def _has_no_other_process(device: Device) -> bool:
    # In a container, the driver may list this process by the host's pid.
    pids = working_pids(device)
    return len(pids) <= 1 and all(
        pid == os.getpid() or not is_local_process(pid, device.files) for pid in pids
    )


def _would_get_back(service: Service, old: Lease, candidates: Candidates) -> bool:
    """Return whether the new request would get the old lease's devices as soon as that is released.

    Otherwise releasing the old lease is unsafe: another job could get a device on which this process still
    has memory allocated.
    """
    if any(rivals_of(old)):
        return False
    grant, demand = old._held_grant.grant, candidates.demand
    with service.store.claims() as claims:
        if len(free_cpus(claims, demand.cpu_scope, demand.cpu_pool).union(grant.cpus)) < demand.cpu_count:
            return False
        taken = Occupancy(claims, demand.device_scope)
        for option, held in product(demand.options, grant.devices):
            device = candidates.devices[option.claim_name]
            if held.claim_names.overlaps(ClaimNames.of(device)):
                by_others = max(0, taken(option.claim_names) - held.units)
                if not option.fits(by_others, device.memory_used_mib or 0):
                    return False
    return True
