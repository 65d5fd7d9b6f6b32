"""The one line that shows a lease at a prompt or in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Protocol

from hwlease._base.messages import printable, shortened
from hwlease._base.units import format_cpu_list, format_cpus, format_duration, format_share
from hwlease.records import Device

_LONGEST_PART = 60


class ShownLease(Protocol):
    """What the line shows of a lease, besides its devices."""

    id: str
    name: str | None
    cpus: tuple[int, ...]

    @property
    def memory_mib(self) -> int | None: ...
    @property
    def memory_fraction(self) -> float | None: ...
    @property
    def until(self) -> datetime | None: ...


def lease_line(lease: ShownLease, devices: str, state: str | None) -> str:
    """Return text such as `<Lease 3f9a01c2 'train': cuda 0-1 (NVIDIA H100), CPUs 0-7, 25m left, applied>`."""
    name = "" if lease.name is None else f" {shortened(lease.name, _LONGEST_PART)!r}"
    share = format_share(lease.memory_mib, lease.memory_fraction)
    parts = [
        devices or "no devices",
        share and f"a share of {share}",
        format_cpus(lease.cpus) if lease.cpus else None,
        _time_left(lease.until) if lease.until and state != "released" else None,
        state,
    ]
    return printable(f"<Lease {lease.id}{name}: {', '.join(filter(None, parts))}>")


def describe_devices(devices: Sequence[Device]) -> str:
    """Return text such as `cuda 0-1 (NVIDIA H100)`, which is empty if there are no devices."""
    if not devices:
        return ""
    which = f"{devices[0].backend} {format_cpu_list([device.index for device in devices])}"
    if any(device.part is not None for device in devices):
        which = ",".join(device.key for device in devices)
    models = ", ".join(dict.fromkeys(device.name for device in devices))
    return f"{shortened(which, _LONGEST_PART)} ({shortened(models, _LONGEST_PART)})"


def _time_left(until: datetime) -> str:
    left_s = (until - datetime.now(timezone.utc)).total_seconds()
    return f"{format_duration(left_s)} left" if left_s > 0 else "overdue"
