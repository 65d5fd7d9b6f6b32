"""Dry runs, which work out what a request would be given now without claiming it."""

from __future__ import annotations

from hwlease._base import waits
from hwlease.engine.placement.choice import Placement
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.environment import JobEnvironment, job_environment
from hwlease.engine.pool.service import Service
from hwlease.engine.queue import reasons
from hwlease.engine.store.queue_entries import read_queue
from hwlease.errors import Timeout


def preview_request(
    service: Service, request: Request, timeout_s: float | None
) -> tuple[Placement, JobEnvironment]:
    """Return the placement and the environment that a job would get. Raises `Timeout` if it would wait.

    `timeout_s` is the request's wait limit, which here limits only the reading of the hardware.
    """
    acquisition = service.acquisition(request)
    acquisition.limit_wait(timeout_s or 0)
    reading = waits.run(acquisition.first_reading())
    with service.store.claims(inventory=reading.inventory) as claims:
        snapshot = acquisition.take_snapshot(claims, reading, read_queue(service.store))
        placement = snapshot.placement()
        acquisition.log_decision(snapshot, reading, placement)
        if placement is None:
            raise Timeout(f"the job would have to wait: {reasons.describe_fully(snapshot)}")
    plugins, added = service.hardware.plugins, None
    if plugins.implementing("job_env"):
        from hwlease.engine.pool.site_variables import dry_run_variables

        added = dry_run_variables(plugins, placement, acquisition.request.name, snapshot.candidates.parents)
    return placement, job_environment(
        plugins,
        placement,
        reading.inventory,
        service.hardware.environ,
        lease_id=None,
        store_path=service.store.path,
        has_parent_cpus=snapshot.candidates.parents.cpus is not None,
        site_variables=added,
    )
