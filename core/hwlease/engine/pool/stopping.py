"""Ending one's own job, or taking it out of the queue, from another process.

No signal is sent, so a reused pid cannot be hit, and it works across containers. The job's keeper, or the
waiter, finds a marker in the store and acts on it itself.
"""

from __future__ import annotations

import math
import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Literal

from hwlease.engine.store import queue_entries
from hwlease.engine.store.directory import STOP, Store
from hwlease.engine.store.format1 import LeaseRecord, Owner, WaiterRecord, read_waiter, user_name
from hwlease.engine.store.held_grant import holder_ids, living_holders
from hwlease.engine.store.model import job_marker, lease_marker
from hwlease.errors import Error, UsageError

SHORTEST_PREFIX = 4
SETTLING_S = 2.0
"""How long a lease may be without a keeper just after its grant, or just before its end."""
_SLOW_S = 3.0
_POLL_S = 0.02
_MOST_NAMED = 8

Stage = Literal["waiting", "suspended", "running", "held", "gone"]
"""`held` is a lease without a supervised job."""


def find_job(store: Store, called: str) -> Owner:
    """This user's lease or request with that id, name or beginning of an id."""
    everyone = _everyone(store)
    spelling = called.lower()
    matches = (
        [each for each in everyone if each.owner.id == spelling]
        or [each for each in everyone if each.owner.name == called]
        or [
            each for each in everyone if len(called) >= SHORTEST_PREFIX and each.owner.id.startswith(spelling)
        ]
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
        whole = f". If they are a batch's, {how_to_end_batch(own[0])}" * (len({job.pid for job in own}) == 1)
        raise UsageError(
            f"{called!r} fits {len(own)} of your jobs; give one of their ids: {_ids(own)}{whole}"
        )
    return own[0]


def how_to_end_batch(job: Owner) -> str:
    return f"end the whole batch with Ctrl-C, or with SIGTERM to its process (pid {job.pid})"


def _everyone(store: Store) -> list[LeaseRecord | WaiterRecord]:
    """Waiters are read first, so that one who is granted meanwhile is not missed."""
    found: dict[str, LeaseRecord | WaiterRecord] = {}
    for place in queue_entries.entries(store.names()):
        if fifo := queue_entries.watch(store, place):
            fifo.close()
            if waiter := read_waiter(store, place.id):
                found[place.id] = waiter
    with store.claims() as claims:
        found |= {each.owner.id: each for each in living_holders(store, claims, holder_ids(store.names()))}
    return list(found.values())


def _ids(jobs: Sequence[Owner]) -> str:
    return ", ".join(job.id for job in jobs[:_MOST_NAMED]) + ", …" * (len(jobs) > _MOST_NAMED)


def stop_job(store: Store, job: Owner, on_slow: Callable[[], None]) -> tuple[Stage, Stage]:
    """Returns when it is over, with the stage at which it was stopped and the one in which that left it."""
    stopped_at: Stage = "gone"
    stage, slow_at = _settled(store, job.id), time.monotonic() + _SLOW_S
    with ExitStack() as cleanup:
        # Left behind, the marker would also end the next job that a program starts on the same lease.
        cleanup.callback(store.forget_stop, job.id)
        while stage in ("waiting", "suspended", "running"):
            stopped_at = stage
            _ask(store, job.id)  # each time, since another `stop` may have been interrupted and taken it back
            if stage == "suspended":
                cleanup.pop_all()  # it is not waited for, and finds the marker when it is continued
                break
            if time.monotonic() > slow_at:
                slow_at = math.inf
                on_slow()
            time.sleep(_POLL_S)
            stage = _stage(store, job.id)
            if stopped_at == "waiting" and stage in ("held", "gone"):
                stage = _settled(store, job.id)
    if stopped_at == "running":
        return stopped_at, "gone" if _settled(store, job.id) == "gone" else "held"
    if stage == "held":
        raise UsageError(
            f"lease {job.id} has no supervised job to stop: a program holds it (pid {job.pid} took it), "
            "or both supervisors of its job were killed. End that program or job yourself, and the lease ends"
        )
    return stopped_at, stage


def _ask(store: Store, job_id: str) -> None:
    try:
        store.ask_to_stop(job_id)
    except FileNotFoundError:  # the store was deleted, and the keeper or the waiter will make it again
        return
    except OSError as error:
        store.fail(error)
    found = store.stat(STOP + job_id)
    if found and not (stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()):
        raise Error(f"cannot ask {job_id} to stop: remove {store.path}/{STOP}{job_id}, which is in the way")


def _settled(store: Store, job_id: str) -> Stage:
    deadline = time.monotonic() + SETTLING_S
    if _stage(store, job_id) == "gone":
        time.sleep(_POLL_S)  # a waiter whose candidates change is out of the queue for an instant
    while (stage := _stage(store, job_id)) == "held" and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return stage


def _stage(store: Store, job_id: str) -> Stage:
    for place in queue_entries.entries(name for name in store.names() if name.endswith(job_id)):
        if fifo := queue_entries.watch(store, place):
            # A FIFO that has just been unlinked counts as stopped too.
            suspended = queue_entries.is_suspended(fifo) and store.stat(place.file) is not None
            fifo.close()
            return "suspended" if suspended else "waiting"
    with store.claims() as claims:
        if claims.marker_is_locked(job_marker(job_id)):
            return "running"
        return "held" if claims.marker_is_locked(lease_marker(job_id)) else "gone"
