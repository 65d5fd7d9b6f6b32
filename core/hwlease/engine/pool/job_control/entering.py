"""Drawing from one of the user's leases from outside its job, as `--in` does."""

from __future__ import annotations

import os

from hwlease._base.environ import original_cpus, update_environ
from hwlease._base.units import format_cpu_list
from hwlease.engine.pool.job_control.lookup import KnownJob
from hwlease.engine.store.directory import Store
from hwlease.engine.store.held_grant import read_grants
from hwlease.engine.store.model import LeaseRecord, WaiterRecord
from hwlease.errors import UsageError


def enter_lease(job: KnownJob) -> None:
    """Set up this process as if it had been started inside a job's lease: its variables and its CPUs.

    Raises:
        UsageError: The job holds no lease on this host now.
    """
    if not isinstance(lease := job.live, LeaseRecord):
        raise UsageError(f"cannot run inside {job.label}: {_why_no_lease(job)}")
    if _is_already_inside(job.id):
        # The caller's own job hides the lease's other devices, so the request would wait for that job to end.
        return
    changes: dict[str, str | None] = {"HWLEASE_ID": job.id, "HWLEASE_CPUS": None}
    # A job never gets a CPU outside the CPU affinity that hwlease was started with.
    if cpus := set(lease.grant.cpus).intersection(original_cpus()):
        from hwlease.engine.affinity.threads import thread_env
        from hwlease.framework.manager import Plugins

        os.sched_setaffinity(0, cpus)
        sizes, _ = thread_env(Plugins(dict(os.environ)), len(cpus), os.environ)
        changes |= {"HWLEASE_CPUS": format_cpu_list(cpus), **sizes}
    update_environ(changes)


def _is_already_inside(lease_id: str) -> bool:
    """Return whether this process runs in a lease that is nested in `lease_id`, at any depth."""
    grants = read_grants(Store(os.environ), [os.environ.get("HWLEASE_ID", "")])
    return any(lease_id in (*grant.device_scopes, *grant.cpu_scopes) for grant in grants)


def _why_no_lease(job: KnownJob) -> str:
    if job.report:
        return "it has ended; `hwlease reserve` makes a new reservation"
    if isinstance(job.live, WaiterRecord):
        return "it is still waiting for its lease; `hwlease reserve` returns once that is granted"
    if job.live:
        return "it is a batch, which has no lease of its own; name one of its jobs by id"
    return f"it holds no lease here; it was submitted on {job.record and job.record.report['host']}"
