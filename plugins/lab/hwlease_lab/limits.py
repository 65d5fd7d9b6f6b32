"""Applying a user's limits to a request."""

from __future__ import annotations

import os

import hwlease
from hwlease import toolkit
from hwlease_lab.limits_file import Settings, read_limits


def limit_request(host: hwlease.Host, folder: str, request: hwlease.Request) -> hwlease.Request | None:
    """Return the request with the default time limit, or None for no change. May raise `Unsatisfiable`."""
    if not (tables := read_limits(folder, host.warn)):
        return None
    user = toolkit.user_name(uid := os.geteuid())
    settings = tables.get(None, {}) | tables.get(user, {}) | tables.get(str(uid), {})
    if excess := _excess(request, settings):
        raise hwlease.Unsatisfiable(f"{user} may ask for at most {excess} (set in {folder}/limits.toml)")
    if request.time_limit_s is not None:
        return None
    limits_s = [each for name in ("default_time_limit", "max_time_limit") if (each := settings.get(name))]
    if not limits_s or _inherits_a_deadline(host):
        return None
    return request.replace(time_limit_s=min(limits_s))


def _excess(request: hwlease.Request, settings: Settings) -> str | None:
    """Say which limit a request is over, as in `2 devices in one request, not 4`."""
    count = request.device_count
    if request.devices is None:
        count -= len(set(request.device_ids).intersection(request.exclude))
    if (most := settings.get("max_devices")) is not None and count > most:
        return f"{toolkit.plural(int(most), 'device')} in one request, not {count}"
    if (longest_s := settings.get("max_time_limit")) and (request.time_limit_s or 0) > longest_s:
        return (
            f"a time limit of {_exact_duration(longest_s)}, not {_exact_duration(request.time_limit_s or 0)}"
        )
    return None


def _exact_duration(seconds: float) -> str:
    """Format a duration without rounding, so that a user who copies it into a request is within the limit."""
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        count, seconds = divmod(seconds, size)
        parts.append((count, unit))
    return "".join(f"{count:g}{unit}" for count, unit in (*parts, (seconds, "s")) if count)


def _inherits_a_deadline(host: hwlease.Host) -> bool:
    """Return whether the request is nested in a lease that has a deadline.

    Such a request gets no default time limit, because the default could end it before its parent's deadline.

    HWLEASE_ID alone does not prove that there is a parent lease, because a shell in tmux keeps the variable
    after the lease has ended.
    """
    if not (parent_id := host.environ.get("HWLEASE_ID")):
        return False
    try:
        lease = hwlease.current_lease()
    except hwlease.Error:
        return False
    return lease is not None and lease.id == parent_id and lease.until is not None
