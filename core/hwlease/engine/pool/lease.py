"""A lease, as the program that holds it sees it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from hwlease._base.descriptors import explain_exhaustion
from hwlease._base.environ import original_cpus, original_environ, overlay
from hwlease._base.files import absolute
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.linux import umask
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.environment import (
    JobEnvironment,
    existing_cpus,
    job_environment,
    without_confinement,
)
from hwlease.engine.queue.acquisition import Granted
from hwlease.engine.readings.hardware import Hardware
from hwlease.errors import Error, UsageError
from hwlease.records import Device

if TYPE_CHECKING:
    from datetime import datetime

    from hwlease.engine.jobs.job import Job, Stream
    from hwlease.engine.jobs.job_set import JobSet
    from hwlease.engine.jobs.launchers import Launchers
    from hwlease.engine.jobs.notifier import Notifier
    from hwlease.engine.jobs.spec import JobSpec
    from hwlease.engine.pool.apply import AppliedLease
    from hwlease.site_records import LeaseInfo

_held: dict[str, Lease] = {}
"""This process's leases by id. A forked child holds none of them."""
register_own_fork_hooks(child=_held.clear)


def held_leases() -> list[Lease]:
    """Return the leases that this process holds."""
    return list(_held.values())


def restore_lease_records() -> None:
    """Write the records of this process's leases again, if somebody has deleted them from the store."""
    for lease in held_leases():
        lease._held_grant.republish()


def forget_lease(lease_id: str) -> None:
    """Drop this module's reference to a lease that has ended."""
    _held.pop(lease_id, None)


class Lease:
    """Devices and CPUs that this process holds. `Pool.acquire` returns one.

    It lasts until `release()`, the end of its `with` block or the end of the process. Dropping the last
    reference to it does not end it.
    """

    def __init__(
        self,
        granted: Granted,
        request: Request,
        waited_s: float,
        hardware: Hardware,
        get_launchers: Callable[[], Launchers],
        notifier: Notifier | None,
        flag_values: bytes,
    ) -> None:
        self._held_grant, self._placement = granted.held_grant, granted.placement
        self._inventory, self._waited_s = granted.reading.inventory, waited_s
        self._hardware, self._get_launchers = hardware, get_launchers
        self._notifier, self._released_at = notifier, 0.0
        self._site_variables: Mapping[str, str | None] | None = None
        self._flag_values = flag_values
        self._jobs: JobSet | None = None
        self._may_have_unknown_job = False
        """Whether `spawn` was interrupted, perhaps after it had started a job that is not in `_jobs`."""
        self._is_from_event_loop = False
        """Whether `acquire_async` returned the lease, so that `spawn` must not wait for a job's start."""
        self._applied: AppliedLease | None = None
        self._lock, self._request = threading.RLock(), request
        self._open_blocks: list[None] = []
        """One item for each open `with` block. The lease is released when the last block ends.

        There can be several, because `use()` returns the same lease to nested callers and to other threads.
        """
        self.id: str = self._held_grant.id
        """The lease's id, as `hwlease status` shows it."""
        self.name: str | None = request.name
        self.devices: tuple[Device, ...] = self._placement.devices
        """The leased devices, in the order in which a job numbers them."""
        self.cpus: tuple[int, ...] = self._placement.cpus
        """The ids of the leased CPUs."""
        _held[self.id] = self

    def __repr__(self) -> str:
        from hwlease.engine.pool.lease_line import describe_devices, lease_line

        state = "applied" if self._applied else None
        if not self._held_grant.held:
            state = "held by the parent process" if self._held_grant.is_inherited else "released"
        return lease_line(self, describe_devices(self.devices), state)

    def __enter__(self) -> Lease:
        self._open_blocks.append(None)
        return self

    def __exit__(self, *_: object) -> None:
        del self._open_blocks[-1:]
        if not self._open_blocks:
            self.release()

    async def __aenter__(self) -> Lease:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        del self._open_blocks[-1:]
        if not self._open_blocks:
            await self.release_async()

    @property
    def memory_mib(self) -> int | None:
        """The lease's share of each device's memory, or None if it is exclusive or a size is unknown."""
        return self._held_grant.grant.memory_mib

    @property
    def memory_fraction(self) -> float | None:
        """The lease's share as a fraction of each device's memory, or None if it holds whole devices."""
        if not self._held_grant.grant.is_share:
            return None
        from hwlease.engine.pool.share_variables import placement_fraction

        return placement_fraction(self._placement)

    @property
    def until(self) -> datetime | None:
        """When the time limit of this lease or of a parent lease ends, if any. Its jobs are stopped then."""
        if (until := self._held_grant.until) is None:
            return None
        from datetime import datetime, timezone

        return datetime.fromtimestamp(until, timezone.utc)

    @property
    def env(self) -> dict[str, str]:
        """The variables that the lease adds to a job's environment."""
        return overlay({}, self._environment(original_environ()).changes)

    @property
    def warnings(self) -> list[str]:
        """The warnings that `hwlease run` would print for this lease."""
        return self._environment(original_environ()).warnings

    def environ(self) -> dict[str, str]:
        """Return a whole environment for a child: this process's, with the lease's changes and removals.

        A child that is started with it sees only the lease's devices, but is neither pinned nor supervised.
        """
        base = original_environ()
        return overlay(base, self._environment(base).changes)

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
        """Start a job on the lease. It is supervised as under `hwlease run`, and ends if this process dies.

        In an event loop, a lease from `acquire_async` checks the command but does not wait for its start. An
        error that shows only then, such as a lack of processes, is raised by the job's `wait_async`.

        Args:
            command: The program and its arguments. No shell is used.
            env: The environment to start from, by default this process's. The lease's variables are added.
            cwd: The job's working folder, by default this process's.
            stdin: An open file, a descriptor, `subprocess.PIPE` or `subprocess.DEVNULL`. None inherits.
            stdout: As for `stdin`.
            stderr: As for `stdin`, or `subprocess.STDOUT`.
            time_limit: Stop the job after this long, as seconds or as text such as `"30m"`.
            grace: The time between SIGTERM and SIGKILL when the job is stopped. The default is 60 s.

        Returns:
            The running job.

        Raises:
            CommandError: The command was not found or cannot be run.
            UsageError: An argument is malformed.
            Error: The lease has been released, or there is no process or file descriptor to spare.
        """
        from hwlease.engine.jobs.background_start import may_start_in_background
        from hwlease.engine.jobs.job import Job
        from hwlease.engine.jobs.job_set import JobSet

        # Check before taking the lock. If another thread held the lock when this process was forked, the lock
        # is never released here.
        self._require_held()
        if cwd is not None and not (isinstance(cwd, str | os.PathLike) and os.path.isdir(cwd)):
            raise UsageError(f"cwd={cwd!r} is not a directory")
        with self._lock:
            spec, _ = self._describe_job(
                command, original_environ() if env is None else env, time_limit, grace
            )
            self._held_grant.republish()
            jobs = self._jobs = self._jobs or JobSet()
            try:
                jobs.forget_ended()
                # Pass this process's present folder and umask. The job would otherwise inherit those that the
                # fork server started with.
                launchers = self._get_launchers()
                spec = spec._replace(
                    cwd=absolute(cwd or os.curdir), umask=umask(), ends_lease=launchers.reuse
                )
                in_background = self._is_from_event_loop and may_start_in_background(spec)
                job = Job(launchers, spec, self._held_grant.fds, (stdin, stdout, stderr), in_background)
                jobs.add(job)
                if self._notifier and spec.job_ended_hooks:
                    self._notifier.add_job(self.id, job._launcher.fd)
            except Error:
                raise
            except BaseException as error:
                self._may_have_unknown_job = True
                if isinstance(error, OSError):
                    explain_exhaustion(error)
                raise
        return job

    def apply(self, *, strict: bool = True) -> None:
        """Put this process under the lease until it is released: set its variables and pin to its CPUs.

        Call it before the first use of a device, since a vendor's runtime reads the variables only once.

        Args:
            strict: If false, only warn when the runtime seems to have started on other devices. That is for
                a program in which something else, such as a monitoring library, has the device's file open.

        Raises:
            Error: The lease has been released, another lease is applied, or the vendor's runtime has already
                started on other devices. Nothing has been changed, and the lease is not released.
        """
        from hwlease.engine.pool.apply import AppliedLease

        self._require_held()
        with self._lock:
            self._require_held()  # Another thread may have released it meanwhile.
            if self._applied is None:
                changes = self._environment(original_environ()).changes
                applied = AppliedLease(self.id, self.devices, self.cpus, self._hardware.plugins)
                try:
                    self._applied = applied
                    applied.apply(changes, self._inventory.devices, strict)
                except BaseException:
                    applied.undo()
                    self._applied = None
                    raise

    def release(self) -> None:
        """Stop the lease's jobs, wait for them, and end the lease.

        If this is interrupted, as by Ctrl-C, the lease ends when its last job does. A second call only waits
        for such jobs, and a call in a forked child does nothing.
        """
        try:
            self._end(wait=True)
            self._call_ending_hooks()
        except BaseException:
            # After a Ctrl-C, the program may be unable to call `release` again, as at the end of a `with`
            # block. So let the lease end with its last job, and the notifier process call the site's hooks.
            self._end(wait=False)
            raise

    async def release_async(self) -> None:
        """Do what `release` does, as a coroutine. If it is cancelled, the lease ends with its last job."""
        import asyncio

        from hwlease.engine.pool.async_release import end_after_jobs

        if not self._held_grant.is_inherited:
            await end_after_jobs(self._lock, lambda: self._jobs.running() if self._jobs else [], self._end)
            if self._notifier:
                await asyncio.to_thread(self._call_ending_hooks)

    def _call_ending_hooks(self) -> None:
        if self._notifier and self._released_at and not self._held_grant.is_inherited:
            self._notifier.notify(self.id, self._released_at)

    def _end(self, wait: bool) -> None:
        """Stop the jobs and release the lease. Without `wait`, the lease lasts until its last job ends."""
        if self._held_grant.is_inherited:
            return
        with self._lock:
            if self._may_have_unknown_job and self._held_grant.held:
                with suppress(OSError):
                    self._held_grant.store.ask_to_stop(self.id)
            all_ended = self._jobs is None or (wait and self._jobs.stop_all())
            try:
                if self._applied:
                    self._applied.undo()
                    self._applied = None
            finally:
                if all_ended and not self._may_have_unknown_job:
                    self._held_grant.release()
                    self._released_at = self._released_at or time.monotonic()
                else:
                    # A job may still be running. It has the lease's descriptors, so the lease ends with it.
                    self._held_grant.close_without_release()
                forget_lease(self.id)
                if self._notifier and not (wait and self._released_at):
                    self._notifier.hand_over(self.id)
            if wait and self._jobs:
                self._jobs.wait_for_reports()

    def _info(self) -> LeaseInfo:
        from hwlease.site_records import LeaseInfo

        grant, share = self._held_grant.grant, (self.memory_mib, self.memory_fraction)
        return LeaseInfo(
            self.id, self.name, grant.parent, self.devices, *share, self.cpus, grant.device_parent
        )

    def _environment(self, base: Mapping[str, str]) -> JobEnvironment:
        if self._site_variables is None and self._hardware.plugins.implementing("job_env"):
            from hwlease.engine.pool.site_variables import site_variables

            self._site_variables = site_variables(self._hardware.plugins, self._info())
        return job_environment(
            self._hardware.plugins,
            self._placement,
            self._inventory,
            base,
            lease_id=self.id,
            store_path=self._held_grant.store.path,
            has_parent_cpus=len(self._held_grant.grant.cpu_scopes) > 1,
            site_variables=self._site_variables,
        )

    def _describe_job(
        self,
        command: Sequence[str | os.PathLike[str]],
        base: Mapping[str, str],
        time_limit: float | str | None = None,
        grace: float | str | None = None,
    ) -> tuple[JobSpec, list[str]]:
        """Return what the supervisors need to run a job on this lease, and the warnings for its user."""
        from hwlease.engine.jobs.report import Report
        from hwlease.engine.jobs.spec import checked_command, checked_environment, make_spec

        self._require_held()
        report = Report(
            command=checked_command(command),
            devices=self.devices,
            memory_mib=self.memory_mib,
            memory_fraction=self.memory_fraction,
            cpus=self.cpus,
            id=self.id,
            name=self.name,
            parent=self._held_grant.grant.parent,
            waited_s=round(self._waited_s, 3),
        )
        base = without_confinement(self._hardware.plugins, checked_environment(base))
        changes, warnings = self._environment(base)
        spec = make_spec(
            report,
            self._held_grant,
            self._hardware.plugins,
            self._inventory,
            environ=overlay(base, changes),
            cpus=existing_cpus(self.cpus) or original_cpus(),
            time_limit=time_limit,
            grace=grace,
            flag_values=self._flag_values,
        )
        return spec, warnings

    def _require_held(self) -> None:
        if not self._held_grant.held:
            raise Error(
                f"lease {self.id} has been released, or belongs to the process that this one was forked from"
            )
