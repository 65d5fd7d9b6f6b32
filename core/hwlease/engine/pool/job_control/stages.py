"""Reading each request's stage (waiting, running and so on) from its FIFO and its claims."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from contextlib import closing
from typing import Literal

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store import queue_entries
from hwlease.engine.store.deferred import watch_deferred
from hwlease.engine.store.directory import Store
from hwlease.engine.store.occupancy import lease_has_job, lease_is_held

SETTLING_S = 2.0
"""How long a lease may be without a keeper just after its grant, or just before its end."""
POLL_S = 0.02

Stage = Literal["waiting", "suspended", "running", "held", "gone"]
"""The state of a request. `running` is a lease with a supervised job, and `held` is one without."""


def read_stages(store: Store, ids: Collection[str]) -> dict[str, Stage]:
    """Return the stage of each request.

    The stages are tested in the order in which a request passes them, so one that moves on is not missed.
    But a waiter whose demand changes gets a new FIFO, and may look `gone` in one reading.
    """
    stages = {each: _waiter_stage(fifo) for each in ids if (fifo := watch_deferred(store, each))}
    for entry in queue_entries.read_queue(store):
        if entry.id in ids and (fifo := queue_entries.watch(store, entry)):
            stages[entry.id] = _waiter_stage(fifo)
    with store.claims() as claims:
        for each in set(ids) - stages.keys():
            if lease_has_job(claims, each):
                stages[each] = "running"
            else:
                stages[each] = "held" if lease_is_held(claims, each) else "gone"
    return stages


def _waiter_stage(fifo: CloseOnForkFd) -> Stage:
    with closing(fifo):
        # A waiter that is leaving the queue has just deleted its FIFO, and is not suspended.
        return "suspended" if queue_entries.is_suspended(fifo) and os.fstat(fifo.fd).st_nlink else "waiting"


def leases_without_job(store: Store, ids: Collection[str]) -> set[str]:
    """Return the ids of those leases that neither start a supervised job nor end within `SETTLING_S`."""
    deadline = time.monotonic() + SETTLING_S
    while True:
        ids = {each for each, stage in read_stages(store, ids).items() if stage == "held"}
        if not ids or time.monotonic() > deadline:
            return ids
        time.sleep(POLL_S)
