"""Calling the `hwlease_job_ended` hooks. The supervisor that has published the job's report calls them."""

from __future__ import annotations

import time

from hwlease._base.environ import adopt_environ
from hwlease.engine.jobs.report import Report
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.store.directory import Store
from hwlease.engine.store.occupancy import lease_is_held
from hwlease.errors import Error
from hwlease.framework import site_hooks

_RELEASE_TIMEOUT_S, _RECHECK_S = 2.0, 0.005


def notify_job_ended(spec: JobSpec, report: Report) -> None:
    """Call the hooks. If the job's owner is about to release the lease, give it a moment to do that first."""
    deadline = time.monotonic() + _RELEASE_TIMEOUT_S
    while spec.ends_lease and not has_ended(spec.store, spec.lease_id) and time.monotonic() < deadline:
        time.sleep(_RECHECK_S)
    adopt_environ(spec.hook_environ)
    site_hooks.tell(spec.job_ended_hooks, "job_ended", spec.hook_environ, report=report)


def has_ended(store: Store, lease_id: str) -> bool:
    """Return whether no process holds a lease any more. If the store cannot be opened, return True."""
    try:
        with store.claims() as claims:
            return not lease_is_held(claims, lease_id)
    except Error:
        return True
