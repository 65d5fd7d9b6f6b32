"""The options of a waiting request, in the form in which `hwlease status` shows them."""

from __future__ import annotations

from typing import Any

from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.request import Request


def shown_request(request: Request, candidates: Candidates) -> dict[str, Any]:
    """Return the `request` object of a waiter's record, without the options that the user did not give.

    Other releases read these keys, so they must not change.
    """
    options = {
        "device_ids": list(request.device_ids),
        "backend": candidates.request.backend,
        "memory": request.memory,
        "cpus": request.cpus,
        "allow": sorted(request.allow),
        "time_limit_s": request.time_limit_s,
        "model": request.model,
        "min_memory": request.min_memory,
        "exclude": list(request.exclude),
    }
    given = {key: value for key, value in options.items() if value}
    return {"devices": candidates.demand.device_count, **given}
