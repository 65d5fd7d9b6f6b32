"""Reservations, which are detached jobs that sleep while other jobs draw from their leases."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from hwlease.engine.jobs.own_record import OwnRecord
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.pool.foreground import run_in_foreground
from hwlease.engine.pool.lease import Lease
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store
from hwlease.engine.store.held_grant import announce_job, read_live_leases
from hwlease.engine.store.model import Grant, scoped
from hwlease.engine.store.occupancy import lease_has_job
from hwlease.engine.store.stop_requests import StopRequest, place_stop_request
from hwlease.errors import Error

_OVERTIME_S = 5.0
"""How much longer a reservation's time limit is than its `sleep`.

The `sleep` must exit first, or the reservation would be reported as having reached its time limit.
"""
_JOB_START_S = 5.0
"""How long a lease that is nested in the reservation may take to start its job."""
_RECHECK_S = 0.1


def hold_reservation(lease: Lease, seconds: float, record: OwnRecord, quiet: bool) -> None:
    """Hold a lease for some seconds, until its own deadline, or until the reservation is stopped.

    Nested jobs inherit the deadline. If the reservation is stopped earlier, they are asked to stop too, and
    each keeps its devices for its grace period. If a supervisor of the reservation is killed, they run on.
    """
    held_grant = lease._held_grant
    left_s = seconds if (limit_s := held_grant.seconds_left()) is None else min(seconds, limit_s)
    command = [_sleep_program(), f"{left_s:.3f}"]

    def prepare(spec: JobSpec) -> JobSpec:
        return record.hand_to_supervisors(
            spec._replace(time_limit_s=left_s + _OVERTIME_S, is_reservation=True)
        )

    # Show the lease as having a job until the nested jobs are gone, so that `hwlease stop` waits for them.
    with announce_job(held_grant.store, lease.id):
        report = run_in_foreground(
            lease,
            command,
            grace_s=None,
            report_file=None,
            quiet=quiet,
            on_start=lambda _: None,
            prepare=prepare,
        )
        if held_grant.seconds_left() != 0 and report.ended != "keeper_died":
            reason = report.stop_reason or (None if report.stopped_by else "its reservation has ended")
            request = StopRequest(report.stopped_by or report.user, reason)
            _stop_leases_inside(held_grant.store, lease.id, held_grant.grant, request)


def _sleep_program() -> str:
    """Return the system's `sleep`, so that a reservation does not depend on its user's PATH."""
    return "/bin/sleep" if os.path.exists("/bin/sleep") else "sleep"


def _stop_leases_inside(store: Store, lease_id: str, grant: Grant, request: StopRequest) -> None:
    asked: set[str] = set()
    give_up_at = time.monotonic() + _JOB_START_S
    while True:
        with store.claims() as claims:
            # Check the claims, because a lease that was granted a moment ago has no record yet.
            is_in_use = _has_claims_inside(claims, lease_id, grant)
            inside = [each for each in read_live_leases(store, claims) if each.grant.parent == lease_id]
            # A program that holds a lease itself, and runs no job on it, cannot be stopped.
            has_jobs = any(
                lease_has_job(claims, each.owner.id) for each in inside if each.uid == os.geteuid()
            )
        if has_jobs:
            give_up_at = time.monotonic() + _JOB_START_S
        if not is_in_use or time.monotonic() > give_up_at:
            break
        for each in inside:
            with suppress(Error):
                if each.uid == os.geteuid():
                    place_stop_request(store, each.owner.id, each.uid, request)
                    asked.add(each.owner.id)
        time.sleep(_RECHECK_S)
    for each_id in asked:
        store.forget_stop(each_id)


def _has_claims_inside(claims: Claims, lease_id: str, grant: Grant) -> bool:
    return any(
        claims.unclaimed(scoped(lease_id, claim_names.locked), units) is not units
        for _, claim_names, units in grant.claims()
    )
