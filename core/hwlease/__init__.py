"""Give a job its own accelerators and CPUs on any vendor's machine, and take them back safely.

PYTEST_DONT_REWRITE, or pytest warns whenever its plugin's package has been imported first.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwlease import compat, integrations, testing, toolkit  # noqa: F401
    from hwlease._base.fork_hooks import ForkHooks, register_fork_hooks
    from hwlease._base.linux import die_with_parent
    from hwlease.engine.affinity.confinement import Confinement, confine
    from hwlease.engine.affinity.partition import partition
    from hwlease.engine.energy import Meter
    from hwlease.engine.energy.result import Energy, SensorEnergy
    from hwlease.engine.energy.window import Window
    from hwlease.engine.jobs.job import Job
    from hwlease.engine.jobs.report import Report
    from hwlease.engine.pool.lease import Lease
    from hwlease.engine.pool.pool import Pool, discover
    from hwlease.engine.pool.status import HeldLease, Status, StrayProcess, WaitingRequest
    from hwlease.errors import CommandError, DriverError, Error, Timeout, Unsatisfiable, UsageError
    from hwlease.features.clocks import GlobalClock, LocalClock
    from hwlease.framework.inventory import Backend, Inventory
    from hwlease.hookspecs import hookimpl
    from hwlease.host import Host, ToolOutput
    from hwlease.records import Cpu, Cpus, Detection, Device, Link, Sensor, Traits

__version__ = "0.1.0"

__all__ = [
    "Backend",
    "CommandError",
    "Confinement",
    "Cpu",
    "Cpus",
    "Detection",
    "Device",
    "DriverError",
    "Energy",
    "Error",
    "ForkHooks",
    "GlobalClock",
    "HeldLease",
    "Host",
    "Inventory",
    "Job",
    "Lease",
    "Link",
    "LocalClock",
    "Meter",
    "Pool",
    "Report",
    "Sensor",
    "SensorEnergy",
    "Status",
    "StrayProcess",
    "Timeout",
    "ToolOutput",
    "Traits",
    "Unsatisfiable",
    "UsageError",
    "WaitingRequest",
    "Window",
    "confine",
    "die_with_parent",
    "discover",
    "hookimpl",
    "partition",
    "register_fork_hooks",
]

# Each name is imported on first use, so that a launch pays only for what it needs.
_HOMES = {
    "engine.affinity.partition": ("partition",),
    "engine.affinity.confinement": ("Confinement", "confine"),
    "engine.energy.result": ("Energy", "SensorEnergy"),
    "engine.energy.window": ("Window",),
    "engine.pool.status": ("HeldLease", "Status", "StrayProcess", "WaitingRequest"),
    "features.clocks": ("GlobalClock", "LocalClock"),
    "framework.inventory": ("Backend", "Inventory"),
    "engine.energy": ("Meter",),
    "errors": ("CommandError", "DriverError", "Error", "Timeout", "Unsatisfiable", "UsageError"),
    "hookspecs": ("hookimpl",),
    "host": ("Host", "ToolOutput"),
    "engine.jobs.job": ("Job",),
    "engine.jobs.report": ("Report",),
    "engine.pool.lease": ("Lease",),
    "engine.pool.pool": ("Pool", "discover"),
    "_base.fork_hooks": ("ForkHooks", "register_fork_hooks"),
    "_base.linux": ("die_with_parent",),
    "records": ("Cpu", "Cpus", "Detection", "Device", "Link", "Sensor", "Traits"),
}
_PUBLIC_PACKAGES = ("compat", "integrations", "testing", "toolkit")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _PUBLIC_PACKAGES:
            return import_module(f"hwlease.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"hwlease.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'hwlease' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
