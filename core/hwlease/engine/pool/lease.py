"""A lease in the hands of a program."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from hwlease._base.descriptors import explain_exhaustion
from hwlease._base.environ import (
    original_cpus,
    original_environ,
)
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.linux import umask
from hwlease._base.units import parse_duration, parse_time_limit
from hwlease.engine.placement.request import Request
from hwlease.engine.pool import environment
from hwlease.engine.queue.acquisition import Granted
from hwlease.errors import Error, UsageError
from hwlease.host import overlay
from hwlease.records import Device

if TYPE_CHECKING:
    from datetime import datetime

    from hwlease.engine.jobs.job import Job, Stream
    from hwlease.engine.jobs.spec import JobSpec
    from hwlease.engine.pool.apply import AppliedLease
    from hwlease.engine.pool.service import Service

_held: dict[str, Lease] = {}
register_own_fork_hooks(child=_held.clear)


def held_leases() -> list[Lease]:
    return list(_held.values())


class Lease:
    """Devices and CPUs that are this process's until `release()`, the end of a `with` block, or its exit."""

    def __init__(self, service: Service, granted: Granted, request: Request, waited_s: float) -> None:
        self._service, self._held_grant, self._placement, self._reading = service, *granted
        self._waited_s = waited_s
        self._jobs: list[Job] = []
        self._application: AppliedLease | None = None
        self._lock = threading.RLock()
        self.id: str = self._held_grant.id
        self.name: str | None = request.name
        self.devices: tuple[Device, ...] = granted.placement.devices
        """In the order in which a job numbers them."""
        self.cpus: tuple[int, ...] = granted.placement.cpus
        _held[self.id] = self

    def __repr__(self) -> str:
        return f"<Lease {self.id}: devices {[device.key for device in self.devices]}, CPUs {list(self.cpus)}>"

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def memory_mib(self) -> int | None:
        """The share of each device; None if the lease has them whole."""
        return self._held_grant.grant.memory_mib

    @property
    def until(self) -> datetime | None:
        from datetime import datetime, timezone

        return (
            None
            if self._held_grant.until is None
            else datetime.fromtimestamp(self._held_grant.until, timezone.utc)
        )

    @property
    def env(self) -> dict[str, str]:
        """The variables that the lease adds to a job's environment."""
        return overlay({}, self._changes(original_environ()))

    @property
    def warnings(self) -> list[str]:
        """What `hwlease run` would warn about."""
        return environment.remarks(
            self._service.plugins, self._placement, self._reading.inventory, original_environ()
        )

    def _changes(self, base: Mapping[str, str]) -> dict[str, str | None]:
        inherits_cpus = len(self._held_grant.grant.cpu_scopes) > 1
        changes = environment.variables(self._service.plugins, self._placement, self.id, base, inherits_cpus)
        # A nested hwlease must find this store from any folder, and from an environment made by hand.
        if self._service.environ.get("HWLEASE_DIR") and not os.path.isabs(base.get("HWLEASE_DIR", "")):
            changes["HWLEASE_DIR"] = self._held_grant.store.path
        return changes

    def spawn(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        time_limit: float | str | None = None,
        grace: float | str | None = None,
    ) -> Job:
        """Start a job, supervised as under `hwlease run`. It is stopped if this process dies.

        `env` and the streams are as in `subprocess`; the lease's variables are laid over `env`.
        Raises `CommandError` if the command cannot be run.
        """
        from hwlease.engine.jobs.job import Job

        self._require_held()  # before the lock, which a fork may have caught held
        if cwd is not None and not (isinstance(cwd, str | os.PathLike) and os.path.isdir(cwd)):
            raise UsageError(f"cwd={cwd!r} is not a directory")
        with self._lock:
            spec = self._spec(command, original_environ() if env is None else env, time_limit, grace)
            self._held_grant.republish()
            try:
                # The helper has the folder and the umask that this process had when it started it.
                spec = spec._replace(cwd=os.path.abspath(cwd or os.curdir), umask=umask())
                job = Job(self._service.launchers, spec, self._held_grant.fds, (stdin, stdout, stderr))
            except OSError as error:
                explain_exhaustion(error)
                raise
            self._jobs = [*filter(_is_running, self._jobs), job]
        return job

    def _spec(
        self,
        command: Sequence[str | os.PathLike[str]],
        base: Mapping[str, str],
        time_limit: float | str | None = None,
        grace: float | str | None = None,
    ) -> JobSpec:
        from hwlease.engine.energy.plan import plan
        from hwlease.engine.jobs.history import history_path
        from hwlease.engine.jobs.report import Report
        from hwlease.engine.jobs.spec import DEFAULT_GRACE_S, JobSpec, checked_command, checked_environment

        self._require_held()
        held_grant, service = self._held_grant, self._service
        limits = [] if time_limit is None else [parse_time_limit(time_limit)]
        if held_grant.until is not None:
            limits.append(max(0.0, held_grant.until - time.time()))
        report = Report(
            command=checked_command(command),
            devices=self.devices,
            memory_mib=self.memory_mib,
            cpus=self.cpus,
            id=self.id,
            name=self.name,
            parent=held_grant.grant.parent,
            waited_s=round(self._waited_s, 3),
        )
        return JobSpec(
            report=report,
            environ=overlay(checked_environment(base), self._changes(base)),
            cwd=None,
            mask=environment.existing_cpus(self.cpus) or original_cpus(),
            time_limit_s=min(limits, default=None),
            grace_s=DEFAULT_GRACE_S if grace is None else parse_duration(grace),
            store=held_grant.store,
            lease_id=self.id,
            lease_record=held_grant.record,
            energy=plan(
                service.plugins, self._reading.inventory, self.devices, self.memory_mib is None, self.cpus
            ),
            history_file=history_path(service.environ),
        )

    def apply(self, *, strict: bool = False) -> None:
        """Enter the lease in this process until it is released: take on its variables and its CPUs.

        Call it before the vendor's runtime starts. If that has happened, it warns, or with `strict` raises.
        """
        from hwlease.engine.pool.apply import AppliedLease

        self._require_held()
        with self._lock:
            if self._application is None:
                changes = self._changes(original_environ())
                self._application = AppliedLease(self.id, self._service.plugins, changes, self.cpus, strict)

    def release(self) -> None:
        """Stop the lease's jobs, then end it. Does nothing a second time, or in a forked child."""
        if not self._held_grant.held:
            return
        with self._lock:
            for job in self._jobs:
                with suppress(Error):
                    job.stop(wait=False)
            abandoned = [job for job in self._jobs if not _ends(job)]
            application, self._application = self._application, None
            if application:
                application.undo()
            _held.pop(self.id, None)
            if abandoned:
                self._held_grant.close_without_release()
            else:
                self._held_grant.release()

    def _require_held(self) -> None:
        if not self._held_grant.held:
            raise Error(
                f"lease {self.id} has been released, or belongs to the process that this one was forked from"
            )


def _is_running(job: Job) -> bool:
    """Without reading from it, which would close a descriptor that the caller may be waiting on."""
    return job._report is None


def _ends(job: Job) -> bool:
    """False if both its supervisors were killed, so that nobody can say whether it still runs."""
    with suppress(Error):
        job.wait()
    return not job._abandoned
