"""Requests that ask for their lease only once other jobs have succeeded."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hwlease._base import waits
from hwlease._base.waits import Sleep, Wait, together
from hwlease.engine.jobs.report import is_success
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.job_control.following import describe_outcome, wait_for_report
from hwlease.engine.pool.job_control.lookup import KnownJob
from hwlease.engine.pool.lease import Lease
from hwlease.engine.pool.service import Service
from hwlease.engine.queue.deferral import Deferral
from hwlease.engine.queue.shown_request import shown_request
from hwlease.errors import Error


class DependencyFailed(Error):
    """A job that the request waited for has not succeeded."""

    exit_code = 1


def acquire_after(
    service: Service,
    request: Request,
    jobs: Sequence[KnownJob],
    timeout_s: float | None,
    on_wait: Callable[[str], None],
    lease_id: str | None,
) -> Lease:
    """Block until the jobs, if there are any, have succeeded, and then until the request is granted.

    `timeout_s` limits only the second wait. `on_wait` is called with the reason when either wait begins.
    `lease_id` is the id to give the lease. A detached job passes it, because its id is chosen at submission.

    Raises:
        DependencyFailed: One of the jobs has not succeeded.
        Error: As `Service.wait_for_lease` does. A request that can never be granted is refused at once.
    """
    acquisition = service.acquisition(request)
    acquisition.owner = acquisition.owner._replace(id=lease_id or acquisition.owner.id)
    if not jobs:
        return waits.run(service.wait_with(acquisition, timeout_s, on_wait))
    acquisition.limit_wait(None)
    candidates = waits.run(acquisition.check())
    service.hardware.probes.stop_keeping()
    deferral = Deferral(acquisition, shown_request(acquisition.request, candidates))

    def on_queued(reason: str) -> None:
        deferral.end(is_queued=True)
        on_wait(reason)

    def until_granted() -> Wait[Lease]:
        yield from _until_all_succeed(service, jobs, deferral, on_wait)
        deferral.show((), "is about to join the queue")
        yield from deferral.let_earlier_go_first([job.id for job in jobs])
        deferral.raise_if_stopped()
        lease = yield from service.wait_with(acquisition, timeout_s, on_queued)
        try:
            deferral.raise_if_stopped()  # `hwlease stop` may have run while the hardware was being read.
        except Error:
            lease.release()
            raise
        return lease

    try:
        lease: Lease = waits.run(together([until_granted(), deferral.keep_up()], enough=1))[0]
        return lease
    finally:
        deferral.end()


def _until_all_succeed(
    service: Service, jobs: Sequence[KnownJob], deferral: Deferral, on_wait: Callable[[str], None]
) -> Wait[None]:
    awaited = {job.id: job for job in jobs}

    def show() -> str:
        reason = f"joins the queue after {', '.join(awaited)}"
        deferral.show(list(awaited), reason)
        return reason

    def follow(job: KnownJob) -> Wait[None]:
        report = yield from wait_for_report(service.store, service.hardware.environ, job)
        if report is None or not is_success(report["ended"], report["exit_code"]):
            # If one `hwlease stop` named both jobs, report this job as stopped, not as a failed dependency.
            deferral.raise_if_stopped()
            raise DependencyFailed(f"the job will not start, as {job.label} {describe_outcome(report)}")
        del awaited[job.id]
        if awaited:
            show()

    def announce() -> Wait[None]:
        if awaited:
            on_wait(show())
        yield Sleep((), 0)

    yield from together([*map(follow, list(awaited.values())), announce()], enough=len(awaited) + 1)
