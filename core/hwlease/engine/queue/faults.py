"""Recognising in a reading that a driver has failed, and saying so to a request that waits."""

from __future__ import annotations

from collections.abc import Collection

from hwlease._base.messages import printable, shortened
from hwlease._base.units import format_duration
from hwlease.errors import Timeout
from hwlease.framework.inventory import Backend, Inventory

OUTAGE = "the driver has failed"
"""A waiter's reason begins with these words while it waits for a failed driver."""
_LONGEST_DETAIL = 400


def outranks_all_devices(backend: Backend, inventory: Inventory) -> bool:
    """Return whether a backend has a higher priority than every backend that has listed a device."""
    with_devices = {device.backend for device in inventory.devices}
    earlier = inventory.backends[: inventory.backends.index(backend)]
    return not any(each.name in with_devices for each in earlier)


def not_answered(backend: Backend, timeout_s: float) -> Timeout:
    """Return the error for a request whose wait limit ended during its first reading."""
    return Timeout(
        f"not granted within {format_duration(timeout_s)}: the {backend.name} driver or its tool has not "
        "answered. Wait longer, or check it with `hwlease doctor`."
    )


def describe_outage(backends: Collection[str], inventory: Inventory) -> str | None:
    """Say why one of these backends now lists no device at all, or return None if all have devices."""
    silent = set(backends).difference(device.backend for device in inventory.devices)
    for backend in inventory.backends:
        if backend.name not in silent:
            continue
        if backend.status == "ok":
            return f"a plugin has taken all {backend.name} devices out of use; the request keeps its place"
        detail = printable(shortened(backend.detail.rstrip("."), _LONGEST_DETAIL))
        return f"{OUTAGE} ({backend.name}: {detail}); the request keeps its place until it answers again"
    return None


def describe_lost_devices(refusal: str) -> str:
    """Say that too few devices work now. `refusal` is what a new request would be told."""
    return f"devices have failed or gone, and may come back: {printable(refusal).rstrip('.')}"
