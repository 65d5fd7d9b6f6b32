"""What a request would be given now, without claiming it."""

from __future__ import annotations

from hwlease._base import waits
from hwlease.engine.placement.choice import Placement
from hwlease.engine.placement.request import Request
from hwlease.engine.pool import environment
from hwlease.engine.pool.service import Service
from hwlease.engine.queue import reasons
from hwlease.engine.store import queue_entries
from hwlease.errors import Timeout


def preview(service: Service, request: Request) -> tuple[Placement, dict[str, str | None], list[str]]:
    """The placement, the changes to the environment, and remarks. Raises `Timeout` if it would wait."""
    acquisition = service.acquisition(request)
    reading = waits.run(acquisition.survey.reading(since=0))
    with service.store.claims() as claims:
        snapshot = acquisition.look(claims, reading, queue_entries.entries(service.store.names()))
        if (placement := snapshot.placement()) is None:
            details = "; ".join(filter(None, (reasons.reason(snapshot), reasons.culprits(snapshot))))
            raise Timeout(f"the job would have to wait: {details}")
    changes = environment.variables(
        service.plugins, placement, None, service.environ, snapshot.candidates.parents.cpus is not None
    )
    return (
        placement,
        changes,
        environment.remarks(service.plugins, placement, reading.inventory, service.environ),
    )
