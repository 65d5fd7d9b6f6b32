"""The built-in CPU backend. It knows no topology, but lets `--cpus` work with no plugin installed."""

from __future__ import annotations

from hwlease._base.units import parse_cpu_list
from hwlease.hookspecs import hookimpl
from hwlease.host import Host
from hwlease.records import Cpu, Cpus, Detection


@hookimpl
def hwlease_detect() -> Detection:
    return Detection(priority=0, evidence="the allowed CPUs as a flat list")


@hookimpl
def hwlease_cpus(host: Host) -> Cpus:
    allowed = host.allowed_cpus()
    online = {*parse_cpu_list(host.read("/sys/devices/system/cpu/online") or ""), *allowed}
    isolated = parse_cpu_list(host.read("/sys/devices/system/cpu/isolated") or "")
    return Cpus(
        layout=tuple(Cpu(id=cpu, core=cpu) for cpu in sorted(online)), allowed=allowed, isolated=isolated
    )
