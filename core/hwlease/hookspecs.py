"""The hooks that a plugin may implement. A backend must have `hwlease_detect`, and the rest are optional.

A hook may leave out any argument that it does not use. `host` is how a plugin reads the machine. A hook
that raises an error or returns an invalid answer affects its own backend and no other.

The *site hooks*, from `hwlease_adjust_devices` on, let a site set its own policy. They are called in order of
priority, but honour `tryfirst` and `trylast`. If a site hook fails or takes over 5 s, hwlease prints a
warning and the job goes on.
"""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

from hwlease.host import Host
from hwlease.records import Cpus, Detection, Device, Link, Sensor, Traits

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace

    from hwlease.site_records import LeaseInfo, Request
    from hwlease.watching import Watcher

hookspec = pluggy.HookspecMarker("hwlease")
hookimpl = pluggy.HookimplMarker("hwlease")


@hookspec
def hwlease_detect(host: Host) -> Detection | None:
    """Return a `Detection` if the plugin's hardware seems to be here, and otherwise None.

    This runs at every launch on every host, so it must start no process and import no vendor's library.
    A plugin that has only site hooks may leave this hook out, or return None to switch its hooks off.
    """


@hookspec
def hwlease_traits() -> Traits:
    """Return what is true of the backend on every host, such as the other names that users call it by."""


@hookspec
def hwlease_enumerate(host: Host) -> Iterable[Device]:
    """List every device, even if an inherited mask hides it.

    This runs in a child process that is killed if it hangs, so it may load the vendor's library or run its
    tool. Raise `DriverError` if the driver is broken.
    """


@hookspec
def hwlease_visible_env(host: Host, devices: Sequence[Device]) -> Mapping[str, str | None]:
    """Return the variables that show a job exactly these devices. A value of None unsets a variable.

    `devices` is empty when the job must see none of this backend's devices.
    """


@hookspec
def hwlease_mask(host: Host, devices: Sequence[Device]) -> Iterable[Device] | None:
    """Return those of `devices` that `host.environ` leaves visible, in the runtime's order, or None for all.

    Without this hook, the variable that `hwlease_visible_env` sets is read as a list of `visible_id`s.
    """


@hookspec
def hwlease_groups(host: Host, devices: Sequence[Device], count: int) -> Iterable[Sequence[Device]] | None:
    """List the sets of `count` devices that the runtime accepts, each in the order that the job must see.

    `devices` holds all of the backend's devices, free or not, and sets may overlap. None accepts any set, and
    an empty list makes the count impossible. This runs in the caller's process, so it must not ask a driver.
    """


@hookspec
def hwlease_links(host: Host, devices: Sequence[Device]) -> Iterable[Link]:
    """List the links between devices. For a pair that is left out, the PCI tree and NUMA nodes are used."""


@hookspec
def hwlease_container_files(host: Host) -> Iterable[str]:
    """Name files that the vendor's container runtime binds from the host, such as the driver's library.

    Leases are also claimed on these files, so that containers which share no store still exclude each other.
    Give paths as `host.path` returns them. This runs after `hwlease_enumerate`, with the same `host`.
    """


@hookspec
def hwlease_energy(host: Host, devices: Sequence[Device]) -> Iterable[Sensor]:
    """List the energy sensors. `devices` holds the plugin's own devices."""


@hookspec
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> Mapping[str, float]:
    """Return the raw value of each sensor by its id, and leave out a sensor that cannot be read.

    Only sensors without a `path` are passed. This is called many times with the same `host`, in a child
    process that lasts as long as the measurement.
    """


@hookspec
def hwlease_cpus(host: Host) -> Cpus:
    """Describe the CPUs. Only the answer of the plugin with the highest priority is used."""


@hookspec
def hwlease_thread_env(host: Host, threads: int) -> Mapping[str, str]:
    """Return the variables that give each thread pool this many threads.

    A variable that the user has set keeps its value. What is passed to `host.warn` is shown to the user.
    """


@hookspec
def hwlease_limit_threads(host: Host, threads: int) -> Callable[[], None]:
    """Resize the thread pools that this process has loaded, and return a function that undoes that."""


@hookspec
def hwlease_fixed_thread_vars(host: Host) -> Iterable[str]:
    """Name the variables of `hwlease_thread_env` that must no longer change in this process.

    Without this hook, hwlease goes by the variable's name if the plugin has `hwlease_limit_threads`: a
    variable such as ACME_THREADS is left unchanged once the module `acme` has been imported.
    """


@hookspec
def hwlease_adjust_devices(host: Host, devices: Sequence[Device]) -> Iterable[Device] | None:
    """Return the devices as this site sees them: dropped, renamed, or marked busy or unhealthy.

    Change a device with `device.replace`. Its identity cannot be changed, and a hidden device stays hidden.
    Return None to change nothing. This hook runs each time a waiting request tries for a lease, and `devices`
    may hold only some backends' devices.
    """


@hookspec
def hwlease_adjust_request(host: Host, request: Request) -> Request | None:
    """Return the request with this site's defaults, or None. Raise `Unsatisfiable` to refuse it."""


@hookspec
def hwlease_job_env(lease: LeaseInfo) -> Mapping[str, str | None] | None:
    """Return more variables for the lease's jobs. A value of None unsets a variable.

    This is called once for each lease. The variables that choose or describe the devices cannot be changed.
    """


@hookspec
def hwlease_add_options(parser: ArgumentParser) -> None:
    """Add optional flags to `run`, `batch` and `reserve`. `hwlease_watch_job` gets them as `options`."""


@hookspec
def hwlease_watch_job(lease: LeaseInfo, options: Namespace) -> Watcher | None:
    """Return a `Watcher` for a job that is starting, or None. This runs in the watcher's own process."""


@hookspec
def hwlease_job_ended(report: Any) -> None:
    """Take note of a finished job's `Report`. The supervisor that has published the report calls this."""


@hookspec
def hwlease_lease_ended(lease: LeaseInfo, held_s: float) -> None:
    """Take note of a lease that has ended. This is called once, even if the lease's holder was killed."""
