"""Give a job its own accelerators and CPUs on any vendor's machine, and take them back safely.

Each public name is imported on first use, so that a launch pays only for what it needs.

This package holds a pytest plugin, and pytest would warn whenever the package was imported before pytest
started. The following word switches that warning off: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwlease._base.lazy import lazy_exports
from hwlease._base.version import VERSION

if TYPE_CHECKING:
    from hwlease import compat, integrations, testing, toolkit  # noqa: F401
    from hwlease._base.fork_hooks import ForkHooks, register_fork_hooks
    from hwlease._base.linux import die_with_parent
    from hwlease.engine.pool import (
        Confinement,
        Energy,
        HeldLease,
        Job,
        Lease,
        Meter,
        Pool,
        Report,
        RunningBatch,
        SensorEnergy,
        Status,
        StrayProcess,
        WaitingRequest,
        Window,
        confine,
        current_lease,
        discover,
        partition,
        use,
    )
    from hwlease.errors import CommandError, DriverError, Error, Timeout, Unsatisfiable, UsageError
    from hwlease.features.clocks import GlobalClock, LocalClock
    from hwlease.features.executor.executor import Executor
    from hwlease.features.executor.tasks import TaskFuture
    from hwlease.framework.inventory import Backend, Inventory
    from hwlease.hookspecs import hookimpl
    from hwlease.host import Host, ToolOutput
    from hwlease.records import Cpu, Cpus, Detection, Device, Link, Sensor, Traits
    from hwlease.site_records import LeaseInfo, Request
    from hwlease.watching import DeviceUse, JobReading, Watcher
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "hwlease._base.fork_hooks": ("ForkHooks", "register_fork_hooks"),
            "hwlease._base.linux": ("die_with_parent",),
            "hwlease.engine.pool": (
                "Confinement",
                "Energy",
                "HeldLease",
                "Job",
                "Lease",
                "Meter",
                "Pool",
                "Report",
                "SensorEnergy",
                "Status",
                "StrayProcess",
                "RunningBatch",
                "WaitingRequest",
                "Window",
                "confine",
                "current_lease",
                "discover",
                "partition",
                "use",
            ),
            "hwlease.errors": (
                "CommandError",
                "DriverError",
                "Error",
                "Timeout",
                "Unsatisfiable",
                "UsageError",
            ),
            "hwlease.features.clocks": ("GlobalClock", "LocalClock"),
            "hwlease.features.executor.executor": ("Executor",),
            "hwlease.features.executor.tasks": ("TaskFuture",),
            "hwlease.framework.inventory": ("Backend", "Inventory"),
            "hwlease.hookspecs": ("hookimpl",),
            "hwlease.host": ("Host", "ToolOutput"),
            "hwlease.records": ("Cpu", "Cpus", "Detection", "Device", "Link", "Sensor", "Traits"),
            "hwlease.site_records": ("LeaseInfo", "Request"),
            "hwlease.watching": ("DeviceUse", "JobReading", "Watcher"),
        },
        submodules=("compat", "integrations", "testing", "toolkit"),
    )

__all__ = [
    "Backend",
    "CommandError",
    "Confinement",
    "Cpu",
    "Cpus",
    "Detection",
    "Device",
    "DeviceUse",
    "DriverError",
    "Energy",
    "Error",
    "Executor",
    "ForkHooks",
    "GlobalClock",
    "HeldLease",
    "Host",
    "Inventory",
    "Job",
    "JobReading",
    "Lease",
    "LeaseInfo",
    "Link",
    "LocalClock",
    "Meter",
    "Pool",
    "Report",
    "Request",
    "RunningBatch",
    "Sensor",
    "SensorEnergy",
    "Status",
    "StrayProcess",
    "TaskFuture",
    "Timeout",
    "ToolOutput",
    "Traits",
    "Unsatisfiable",
    "UsageError",
    "WaitingRequest",
    "Watcher",
    "Window",
    "confine",
    "current_lease",
    "die_with_parent",
    "discover",
    "hookimpl",
    "partition",
    "register_fork_hooks",
    "use",
]

__version__ = VERSION


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
