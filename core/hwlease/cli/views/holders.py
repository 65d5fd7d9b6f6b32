"""Who holds a device, as `hwlease ls` shows it."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease._base.units import format_share
from hwlease.engine.pool import HeldLease
from hwlease.records import Device


def holders_of(device: Device, leases: Sequence[HeldLease]) -> list[HeldLease]:
    """Return the leases on a device, or none unless its state is `leased` or `shared`.

    When `ls` runs inside a job, that job's own devices count as `free`, and so have no holder.
    """
    if device.state not in ("leased", "shared"):
        return []
    return [lease for lease in leases if device.key in lease.devices]


def describe_holder(lease: HeldLease, label: str) -> str:
    """Return text such as "ada's 'train' (lease 5f3a9c01d2e4, 20 GiB)"."""
    if lease.id is None:
        return f"a lease {lease.name or '(its record was deleted)'}"
    details = [f"lease {lease.id}"]
    if share := format_share(lease.memory_mib, lease.memory_fraction):
        details.append(share)
    if lease.parent:
        details.append(f"inside {lease.parent}")
    return f"{lease.user}'s '{label}' ({', '.join(details)})"
