"""What a request would be given now, without claiming it."""

from __future__ import annotations

from hwlease._base import waits
from hwlease.engine.placement.choice import Placement
from hwlease.engine.placement.request import Request
from hwlease.engine.pool import environment
from hwlease.engine.pool.service import Broker
from hwlease.engine.queue import reasons
from hwlease.engine.store import queue_entries as queue
from hwlease.errors import Timeout


def preview(broker: Broker, request: Request) -> tuple[Placement, dict[str, str | None], list[str]]:
    """The placement, the changes to the environment, and remarks. Raises `Timeout` if it would wait."""
    seeker = broker.seeker(request)
    reading = waits.run(seeker.survey.reading(since=0))
    with broker.store.claims() as claims:
        attempt = seeker.look(claims, reading, queue.places(broker.store.names()))
        if (placement := attempt.placement()) is None:
            details = "; ".join(filter(None, (reasons.reason(attempt), reasons.culprits(attempt))))
            raise Timeout(f"the job would have to wait: {details}")
    changes = environment.variables(
        broker.roster, placement, None, broker.environ, attempt.candidates.enclosure.cpus is not None
    )
    return (
        placement,
        changes,
        environment.remarks(broker.roster, placement, reading.inventory, broker.environ),
    )
