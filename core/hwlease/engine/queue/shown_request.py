"""What `status` shows that a waiting request asks for."""

from __future__ import annotations

from typing import Any

from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.request import Request
from hwlease.engine.store.format1 import request_fields


def shown_request(request: Request, candidates: Candidates) -> dict[str, Any]:
    """Return the `request` of a waiter's record."""
    return request_fields(
        device_count=candidates.demand.device_count,
        device_ids=request.device_ids,
        backend=candidates.request.backend,
        model=request.model,
        min_memory=request.min_memory,
        exclude=request.exclude,
        memory=request.memory,
        cpus=request.cpus,
        allow=request.allow,
        time_limit_s=request.time_limit_s,
    )
