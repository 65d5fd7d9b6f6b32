"""Give a job its own accelerators and CPUs on any vendor's machine, and take them back safely.

PYTEST_DONT_REWRITE, or pytest warns whenever its plugin's package has been imported first.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwlease import compat, integrations, testing, toolkit  # noqa: F401
    from hwlease.affinity import confine, partition
    from hwlease.affinity.confinement import Confinement
    from hwlease.clocks import GlobalClock, LocalClock
    from hwlease.discovery.inventory import Backend, Inventory
    from hwlease.energy import Meter
    from hwlease.energy.result import Energy, SensorEnergy
    from hwlease.energy.window import Window
    from hwlease.errors import CommandError, DriverError, Error, Timeout, Unsatisfiable, UsageError
    from hwlease.hookspecs import hookimpl
    from hwlease.host import Host
    from hwlease.host.view import ToolOutput
    from hwlease.jobs.job import Job
    from hwlease.jobs.report import Report
    from hwlease.leasing.status import HeldLease, Status, StrayProcess, WaitingRequest
    from hwlease.pool.lease import Lease
    from hwlease.pool.pool import Pool, discover
    from hwlease.processes.forks import ForkHooks, register_fork_hooks
    from hwlease.processes.linux import die_with_parent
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
    "affinity": ("confine", "partition"),
    "affinity.confinement": ("Confinement",),
    "energy.result": ("Energy", "SensorEnergy"),
    "energy.window": ("Window",),
    "host.view": ("ToolOutput",),
    "leasing.status": ("HeldLease", "Status", "StrayProcess", "WaitingRequest"),
    "clocks": ("GlobalClock", "LocalClock"),
    "discovery.inventory": ("Backend", "Inventory"),
    "energy": ("Meter",),
    "errors": ("CommandError", "DriverError", "Error", "Timeout", "Unsatisfiable", "UsageError"),
    "hookspecs": ("hookimpl",),
    "host": ("Host",),
    "jobs.job": ("Job",),
    "jobs.report": ("Report",),
    "pool.lease": ("Lease",),
    "pool.pool": ("Pool", "discover"),
    "processes.forks": ("ForkHooks", "register_fork_hooks"),
    "processes.linux": ("die_with_parent",),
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
