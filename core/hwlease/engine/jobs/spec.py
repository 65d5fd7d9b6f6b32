"""The description of a job that its supervisors are given."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hwlease._base.entry_points import EntryPoint
from hwlease._base.units import parse_duration, parse_time_limit
from hwlease.engine.energy.plan import SensorPlan, plan
from hwlease.engine.jobs.history import history_path
from hwlease.engine.jobs.report import Report
from hwlease.engine.store.directory import RecordTexts, Store
from hwlease.engine.store.held_grant import HeldGrant
from hwlease.errors import UsageError
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins

DEFAULT_GRACE_S = 60.0
"""The time from SIGTERM to SIGKILL. It must be well above the 30 s that torchrun takes to stop its ranks."""


class JobSpec(NamedTuple):
    """What to run and how. The job's owner sends this to the launcher, which sends it to the keeper.

    Strings that a program passed must be converted to plain `str` first. The supervisors could not unpickle a
    subclass of `str` that the program defines.
    """

    report: Report
    """The parts of the report that are known before the job starts, which include its command."""
    environ: Mapping[str, str]
    cpus: Sequence[int]
    """The CPUs to pin the job to."""
    time_limit_s: float | None
    grace_s: float
    store: Store
    lease_id: str
    lease_record: RecordTexts
    """The text of the lease's record, which the keeper writes again if somebody deletes it."""
    energy: SensorPlan
    history_file: str | None
    cwd: str | None = None
    umask: int | None = None
    """If `umask` or `cwd` is None, the job inherits the launcher's value."""
    report_file: str | None = None
    record_file: str | None = None
    """The record of a detached job, which gets its report too."""
    is_reservation: bool = False
    """Whether the job does no work, and only keeps its lease for other jobs."""
    quiet: bool = True
    ends_lease: bool = False
    """Whether the job's owner releases the lease as soon as the job has ended, as a batch does."""
    hook_environ: Mapping[str, str] = {}
    """The environment in which the plugins' hooks, listed in the next fields, are called."""
    job_ended_hooks: Sequence[EntryPoint] = ()
    watch_hooks: Sequence[EntryPoint] = ()
    watched_backends: Sequence[EntryPoint] = ()
    flag_hooks: Sequence[EntryPoint] = ()
    flag_values: bytes = b""
    """What the user gave for the plugins' flags, as `plugin_flags.pack_values` returns it."""
    device_parent: str | None = None
    """`LeaseInfo.device_parent`. Watchers get the other fields of their `LeaseInfo` from the report."""


def make_spec(
    report: Report,
    held_grant: HeldGrant,
    plugins: Plugins,
    inventory: Inventory,
    *,
    environ: Mapping[str, str],
    cpus: Sequence[int],
    time_limit: float | str | None,
    grace: float | str | None,
    flag_values: bytes,
) -> JobSpec:
    """Describe a job on a lease. Its time limit is the lesser of `time_limit` and what the lease has left."""
    limits = [] if time_limit is None else [parse_time_limit(time_limit)]
    if (left_s := held_grant.seconds_left()) is not None:
        limits.append(left_s)
    leased_backends = {device.backend for device in report.devices}
    spec = JobSpec(
        report=report,
        environ=environ,
        cpus=cpus,
        time_limit_s=min(limits, default=None),
        grace_s=DEFAULT_GRACE_S if grace is None else parse_duration(grace),
        store=held_grant.store,
        lease_id=held_grant.id,
        lease_record=held_grant.record,
        energy=plan(plugins, inventory, report.devices, not held_grant.grant.is_share, report.cpus),
        history_file=history_path(plugins.environ),
        job_ended_hooks=entry_points_for(plugins, "job_ended"),
        watch_hooks=entry_points_for(plugins, "watch_job"),
    )
    if not (spec.job_ended_hooks or spec.watch_hooks):
        return spec
    backends = entry_points_for(plugins, "enumerate")
    return spec._replace(
        hook_environ=plugins.environ,
        watched_backends=[each for each in backends if not leased_backends or each.name in leased_backends],
        flag_hooks=entry_points_for(plugins, "add_options"),
        flag_values=flag_values,
        device_parent=held_grant.grant.device_parent,
    )


def entry_points_for(plugins: Plugins, hook: str) -> list[EntryPoint]:
    """Return the plugins that implement a hook, in call order, in a form that another process can load."""
    return [plugin.entry_point for plugin in plugins.implementing(hook)]


def checked_command(command: Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    """Return the words of a command that a program passed, or raise `UsageError`."""
    try:
        words = () if isinstance(command, str | bytes) else tuple(map(os.fsdecode, command))
    except TypeError:
        words = ()
    if not words or any("\0" in word for word in words):
        raise UsageError(
            f"a command is a list of strings, as in ['python', 'train.py'], not {command!r:.200}"
        )
    return tuple(map(str.__str__, words))


def checked_environment(environ: Mapping[str, str]) -> Mapping[str, str]:
    """Return the environment that a program passed, or raise `UsageError` if `execve` would refuse it."""
    if not isinstance(environ, Mapping):
        raise UsageError(f"env= takes a mapping of names to values, not {environ!r:.80}")
    for name, value in environ.items():
        if not (isinstance(name, str) and isinstance(value, str)) or "=" in name or "\0" in name + value:
            raise UsageError(f"{name!r:.80}: {value!r:.80} cannot be a variable; env= takes strings")
    return {str.__str__(name): str.__str__(value) for name, value in environ.items() if name}
