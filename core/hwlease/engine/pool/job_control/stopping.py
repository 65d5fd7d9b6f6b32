"""Stopping jobs, waiters and batches from another process.

This puts a stop request for each of them in the store, and the job's keeper, the waiter or the batch finds it
and obeys. No signal is sent, so a reused pid cannot be hit, and stopping works across containers.

A job that ends, or a waiter that leaves, makes room for the waiters behind it. So the stop requests are
placed from the back of the queue to the front, and those for running jobs last. A waiter looks for its stop
request once more when it is granted, so it cannot start on devices that the same `hwlease stop` has freed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hwlease.engine.pool.job_control import stages
from hwlease.engine.pool.job_control.live_jobs import LiveRecord, live_records
from hwlease.engine.pool.job_control.stages import Stage, read_stages
from hwlease.engine.pool.job_control.stop_targets import batch_members
from hwlease.engine.store.batches import BatchRecord, read_batches
from hwlease.engine.store.directory import Store
from hwlease.engine.store.model import Demand, WaiterRecord
from hwlease.engine.store.queue_entries import read_queue
from hwlease.engine.store.stop_requests import StopRequest, is_placed, place_stop_request

_SLOW_S = 3.0
_SLOW_POLL_S = 0.1


class Outcome(NamedTuple):
    """A job's stage when it was asked to stop, and afterwards. A batch that has not exited is `held`."""

    job: LiveRecord
    stopped_at: Stage
    stage: Stage


def stop_jobs(
    store: Store,
    jobs: Sequence[LiveRecord],
    request: StopRequest,
    *,
    only_waiting: bool,
    on_slow: Callable[[list[LiveRecord]], None],
) -> list[Outcome]:
    """Stop all the jobs at once, wait for them to end, and return what became of each.

    Args:
        store: The store that the jobs' records came from.
        jobs: Waiters, leases and batches, each once. A batch stands for its own waiter and leases.
        request: Who asks, and why.
        only_waiting: Whether a batch's running jobs are left to finish.
        on_slow: Is called once, with the jobs that are still there, if this takes over 3 s.
    """
    for job in jobs:
        # `is_placed` raises if another user's file has the stop request's name. Find that out for every job
        # before stopping any.
        is_placed(store, job.owner.id, job.uid)
    batches = [job for job in jobs if isinstance(job, BatchRecord)]
    asked = [*jobs, *(job for job in _members(store, batches) if isinstance(job, WaiterRecord))]
    present = read_stages(store, {job.owner.id for job in asked})
    stopping = _Stopping(store, request, on_slow)
    try:
        for job in _back_to_front(store, asked, present):
            stopping.ask(job, present[job.owner.id])
        # The batches have been asked to stop and start no more jobs, so this listing has all their jobs.
        for job in _members(store, batches):
            if isinstance(job, WaiterRecord) or not only_waiting:
                stopping.ask(job, "waiting" if isinstance(job, WaiterRecord) else "held")
        stopping.wait()
    finally:
        stopping.withdraw_from_leases()
    lingering = _wait_for_batches(store, batches, only_waiting)
    batch_stage: Stage = "waiting" if only_waiting else "running"
    return [
        Outcome(job, batch_stage, "held" if job.owner.id in lingering else "gone")
        if isinstance(job, BatchRecord)
        else stopping.outcome(job)
        for job in jobs
    ]


def _members(store: Store, batches: Sequence[BatchRecord]) -> list[LiveRecord]:
    return batch_members(live_records(store), batches) if batches else []


def _back_to_front(
    store: Store, jobs: Sequence[LiveRecord], present: Mapping[str, Stage]
) -> list[LiveRecord]:
    """Sort jobs so that stopping one cannot let a job later in the list start."""
    places = {entry.id: place for place, entry in enumerate(read_queue(store))}
    # A batch is sorted just before its own waiter. If the waiter were stopped first, the batch would queue
    # another in its place.
    places_of_batches = {job.owner.batch: places[job.owner.id] for job in jobs if job.owner.id in places}

    def rank(job: LiveRecord) -> tuple[float, bool, float]:
        if isinstance(job, BatchRecord):
            return places_of_batches.get(job.owner.id, math.inf), True, job.owner.since
        has_lease = present[job.owner.id] in ("running", "held")
        # A request that waits for other jobs to succeed has no place yet, and will get one at the back.
        return -1 if has_lease else places.get(job.owner.id, math.inf), False, job.owner.since

    return sorted(jobs, key=rank, reverse=True)


def _wait_for_batches(store: Store, batches: Sequence[BatchRecord], only_waiting: bool) -> set[str]:
    """Give batches a moment to exit, or with `only_waiting` to obey. Return the ids of those that have not.

    A batch may be suspended, so this does not wait for ever. A suspended batch's stop request stays in the
    store, and the batch obeys it when it is continued.
    """
    deadline, ids = time.monotonic() + stages.SETTLING_S, {batch.owner.id for batch in batches}
    while ids:
        alive = {each.owner.id for each in read_batches(store) if each.counts.to_run or not only_waiting}
        for batch_id in ids - alive:
            store.forget_stop(batch_id)
        if not (ids := ids & alive) or time.monotonic() > deadline:
            break
        time.sleep(stages.POLL_S)
    return ids


class _Stopping:
    """The waiters and leases that one `hwlease stop` is stopping."""

    def __init__(
        self, store: Store, request: StopRequest, on_slow: Callable[[list[LiveRecord]], None]
    ) -> None:
        self._store, self._request, self._on_slow = store, request, on_slow
        self._slow_at = time.monotonic() + _SLOW_S
        self._stops: dict[str, _Stop] = {}
        self._old_waiters: list[_Stop] = []
        """The waiters of an earlier release that were asked but may not have left. All want `_old_demand`."""
        self._old_demand: Demand | None = None

    def ask(self, job: LiveRecord, stage: Stage) -> None:
        """Place a job's stop request. Call this for the jobs in the order of `_back_to_front`."""
        if job.owner.id in self._stops:
            return
        # An earlier release's waiter looks for a stop request only once a second, and would start on any
        # devices that were freed meanwhile. So wait for such waiters to leave before stopping this job. That
        # is needless if this job is a waiter with the same demand, since it is blocked just as they are.
        if self._old_waiters and not (isinstance(job, WaiterRecord) and job.demand == self._old_demand):
            self._wait_for(self._old_waiters)
            self._old_waiters = []
        if isinstance(job, BatchRecord):
            place_stop_request(self._store, job.owner.id, job.uid, self._request)
            return
        stop = self._stops[job.owner.id] = _Stop(self._store, job, stage, self._request)
        stop.ask()
        if isinstance(job, WaiterRecord) and _may_be_of_earlier_release(job):
            self._old_waiters.append(stop)
            self._old_demand = job.demand

    def wait(self) -> None:
        self._wait_for(list(self._stops.values()))

    def outcome(self, job: LiveRecord) -> Outcome:
        stop = self._stops[job.owner.id]
        return Outcome(job, stop.stopped_at, stop.stage)

    def withdraw_from_leases(self) -> None:
        """Remove the stop requests of leases that are still held, so that their next jobs are not stopped."""
        for job_id, stop in self._stops.items():
            if stop.stage in ("running", "held"):
                self._store.forget_stop(job_id)

    def _wait_for(self, stops: Sequence[_Stop]) -> None:
        while True:
            present = read_stages(self._store, {stop.job.owner.id for stop in stops})
            for stop in stops:
                if not stop.is_over:
                    stop.advance(present[stop.job.owner.id])
            if not (stops := [stop for stop in stops if not stop.is_over]):
                return
            if time.monotonic() > self._slow_at:
                self._slow_at = math.inf
                self._on_slow([stop.job for stop in stops])
            time.sleep(_SLOW_POLL_S if self._slow_at == math.inf else stages.POLL_S)


def _may_be_of_earlier_release(waiter: WaiterRecord) -> bool:
    """Guess whether an earlier release wrote a waiter's record, which does not name its version.

    An earlier release never sets `gives_way`. A deferred request lacks that key too, but it is recognised by
    its empty demand.
    """
    return not waiter.gives_way and bool(waiter.demand.device_count or waiter.demand.cpu_count)


class _Stop:
    """Follows one waiter or lease from its stop request until it has ended or cannot be waited for."""

    def __init__(self, store: Store, job: LiveRecord, stage: Stage, request: StopRequest) -> None:
        self._store, self.job, self._request = store, job, request
        self.stage = stage
        self.stopped_at: Stage = "gone" if stage == "held" else stage
        self._in_stage_since = time.monotonic()
        self._job_has_ended = self.is_over = False

    def ask(self) -> None:
        place_stop_request(self._store, self.job.owner.id, self.job.uid, self._request)

    def advance(self, stage: Stage) -> None:
        """Act on the job's present stage."""
        was_gone = self.stage == "gone"
        if stage != self.stage:
            self._job_has_ended |= self.stage == "running"
            self.stage, self._in_stage_since = stage, time.monotonic()
        if stage == "gone":
            self.is_over = was_gone
        elif stage == "held":
            self.is_over = time.monotonic() > self._in_stage_since + stages.SETTLING_S
        elif self._job_has_ended:
            # The stopped job has ended, and the program that holds the lease has started another job.
            self.stage, self.is_over = "held", True
        else:
            # A suspended waiter is not waited for. It finds the request when it is continued.
            self.stopped_at, self.is_over = stage, stage == "suspended"
        if self._job_has_ended or (self.is_over and stage != "suspended"):
            self._store.forget_stop(self.job.owner.id)
        elif stage != "gone":
            # Place the stop request again. The store may have been deleted, or another `hwlease stop` may
            # have removed the request when it was interrupted.
            self.ask()
