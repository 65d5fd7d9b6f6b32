"""Stopping one's own job, or taking it out of the queue, from another process.

This puts a stop request in the store, and the job's keeper or the waiter finds it and obeys. No signal is
sent, so a reused pid cannot be hit, and stopping works across containers.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Literal

from hwlease.engine.store import queue_entries
from hwlease.engine.store.directory import Store, user_name
from hwlease.engine.store.format1 import read_waiter
from hwlease.engine.store.held_grant import read_live_leases
from hwlease.engine.store.model import LeaseRecord, Owner, WaiterRecord
from hwlease.engine.store.occupancy import lease_has_job, lease_is_held
from hwlease.engine.store.owner_pids import describe_pid
from hwlease.errors import Error, UsageError

SHORTEST_PREFIX = 4
"""The fewest characters of an id that identify a job."""
SETTLING_S = 2.0
"""How long a lease may be without a keeper just after its grant, or just before its end."""
_SLOW_S = 3.0
_POLL_S = 0.02
_MOST_NAMED = 8

Stage = Literal["waiting", "suspended", "running", "held", "gone"]
"""The state of a request. `running` is a lease with a supervised job, and `held` is one without."""


def find_job(store: Store, called: str) -> Owner:
    """Return this user's one lease or waiter with that id, name or id prefix. Raises `UsageError`."""
    records = _leases_and_waiters(store)
    as_id = called.lower()
    matches = (
        [each for each in records if each.owner.id == as_id]
        or [each for each in records if each.owner.name == called]
        or [each for each in records if len(called) >= SHORTEST_PREFIX and each.owner.id.startswith(as_id)]
    )
    if not matches:
        raise UsageError(
            f"nothing called {called!r} runs or waits; give a name from `hwlease status`, "
            f"or an id or its first {SHORTEST_PREFIX} characters"
        )
    own = [each.owner for each in matches if each.uid == os.geteuid()]
    if not own:
        owners = " and ".join(sorted({user_name(each.uid) for each in matches}))
        raise UsageError(f"{called!r} belongs to {owners}, and a job can be stopped only by its own user")
    if len(own) > 1:
        is_one_process = len({(job.pid_namespace, job.pid) for job in own}) == 1
        advice = f". If they are a batch's, {how_to_end_batch(own[0])}" if is_one_process else ""
        raise UsageError(
            f"{called!r} fits {len(own)} of your jobs; give one of their ids: {_ids(own)}{advice}"
        )
    return own[0]


def how_to_end_batch(job: Owner) -> str:
    """Return advice on ending the whole batch that a job belongs to."""
    return f"end the whole batch with Ctrl-C, or with SIGTERM to its process ({describe_pid(job)})"


def _leases_and_waiters(store: Store) -> list[LeaseRecord | WaiterRecord]:
    """Return every record. Waiters are read first, so that one that is granted meanwhile is not missed."""
    found: dict[str, LeaseRecord | WaiterRecord] = {}
    for entry in queue_entries.read_queue(store):
        if fifo := queue_entries.watch(store, entry):
            fifo.close()
            if waiter := read_waiter(store, entry.id):
                found[entry.id] = waiter
    with store.claims() as claims:
        found |= {each.owner.id: each for each in read_live_leases(store, claims)}
    return list(found.values())


def _ids(jobs: Sequence[Owner]) -> str:
    return ", ".join(job.id for job in jobs[:_MOST_NAMED]) + (", …" if len(jobs) > _MOST_NAMED else "")


def stop_job(store: Store, job: Owner, on_slow: Callable[[], None]) -> tuple[Stage, Stage]:
    """Stop a job or a waiter and wait for it to end. Return its stage when it was stopped, and afterwards.

    `on_slow` is called once if that takes over 3 s. Raises `UsageError` for a lease without a supervised job.
    """
    stopped_at: Stage = "gone"
    stage, slow_at = _settled_stage(store, job.id), time.monotonic() + _SLOW_S
    with ExitStack() as cleanup:
        # A stop request that was left behind would also end the next job started on the same lease.
        cleanup.callback(store.forget_stop, job.id)
        while stage in ("waiting", "suspended", "running"):
            stopped_at = stage
            # Ask each time, because another `hwlease stop` that was interrupted may have removed the request.
            _ask_to_stop(store, job.id)
            if stage == "suspended":
                # Do not wait for a suspended waiter. Leave the request for it to find when it is continued.
                cleanup.pop_all()
                break
            if time.monotonic() > slow_at:
                slow_at = math.inf
                on_slow()
            time.sleep(_POLL_S)
            stage = _stage(store, job.id)
            if stopped_at == "waiting" and stage in ("held", "gone"):
                stage = _settled_stage(store, job.id)
    if stopped_at == "running":
        return stopped_at, "gone" if _settled_stage(store, job.id) == "gone" else "held"
    if stage == "held":
        raise UsageError(
            f"lease {job.id} has no supervised job to stop: a program ({describe_pid(job)}) holds it, "
            "or both supervisors of its job were killed. End that program or job yourself, and the lease ends"
        )
    return stopped_at, stage


def _ask_to_stop(store: Store, job_id: str) -> None:
    try:
        store.ask_to_stop(job_id)
    except FileNotFoundError:
        # The store was deleted. The keeper or the waiter will create it again, and then we ask again.
        return
    except OSError as error:
        store.fail(error)
    if path := store.stop_obstacle(job_id):
        raise Error(f"cannot ask {job_id} to stop: remove {path}, which is in the way")


def _settled_stage(store: Store, job_id: str) -> Stage:
    """Return the stage, after giving a lease without a job `SETTLING_S` seconds to start one or to end."""
    deadline = time.monotonic() + SETTLING_S
    if _stage(store, job_id) == "gone":
        # A waiter whose demand changes gets a new FIFO, so one listing of the store can miss it.
        time.sleep(_POLL_S)
    while (stage := _stage(store, job_id)) == "held" and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return stage


def _stage(store: Store, job_id: str) -> Stage:
    if state := queue_entries.waiter_state(store, job_id):
        return state
    with store.claims() as claims:
        if lease_has_job(claims, job_id):
            return "running"
        return "held" if lease_is_held(claims, job_id) else "gone"
