"""Telling a user who has to wait what would make more devices available."""

from __future__ import annotations

from hwlease.engine.placement.availability import Availability
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.refusals import describe_rejected

_NOT_CHOSEN_BY_THE_USER = ("hidden", "unhealthy", "other_vendor", "only_on_request")


def ways_out(candidates: Candidates, available: Availability) -> list[str]:
    """Return a phrase for each flag or inherited variable that keeps devices from a waiting request."""
    rejected = [each for each in candidates.rejected if each[0] in _NOT_CHOSEN_BY_THE_USER]
    phrases = describe_rejected(rejected, candidates.parents.devices, candidates.plugins)
    demand = candidates.demand
    if any(
        option.claim_name in available.outside
        and not available.can_use(demand, option)
        and available.can_use(demand._replace(allow_busy=True), option)
        for option in demand.options
    ):
        phrases.insert(0, "`--allow busy` accepts a busy device")
    return phrases
