"""The hwlease plugin for a shared machine: it drains devices, limits requests and records each user's use."""

from __future__ import annotations

import os

import hwlease

DEFAULT_FOLDER = "/var/lib/hwlease"


def lab_folder(host: hwlease.Host) -> str:
    return host.environ.get("HWLEASE_LAB_DIR") or host.path(DEFAULT_FOLDER)


@hwlease.hookimpl
def hwlease_detect(host: hwlease.Host) -> hwlease.Detection | None:
    folder = lab_folder(host)
    return hwlease.Detection(priority=100, evidence=folder) if _is_set_up(folder) else None


def _is_set_up(folder: str) -> bool:
    """Return whether `hwlease lab init` has been run. Until then, the other hooks are never called."""
    if not os.path.isdir(folder):
        return False
    # One subfolder is enough, so that deleting `usage` to clear the records does not lift the limits. A
    # folder that this user cannot enter also counts as set up, so that the hooks run and warn about it.
    has_subfolder = any(os.path.exists(f"{folder}/{name}") for name in ("drains", "usage"))
    return has_subfolder or not os.path.exists(f"{folder}/.")


# The `adjust` hooks come last, so that no other plugin can undo a drain or exceed a limit.
@hwlease.hookimpl(trylast=True)
def hwlease_adjust_devices(host: hwlease.Host, devices: list[hwlease.Device]) -> list[hwlease.Device] | None:
    from hwlease_lab.drains import mark_drained, read_drains

    drains = read_drains(lab_folder(host), host.warn)
    return mark_drained(devices, drains.values()) if drains else None


@hwlease.hookimpl(trylast=True)
def hwlease_adjust_request(host: hwlease.Host, request: hwlease.Request) -> hwlease.Request | None:
    from hwlease_lab.limits import limit_request

    return limit_request(host, lab_folder(host), request)


@hwlease.hookimpl
def hwlease_lease_ended(lease: hwlease.LeaseInfo, held_s: float) -> None:
    from hwlease_lab.usage_files import record_lease

    host = hwlease.Host()
    record_lease(lab_folder(host), lease, held_s, simulated=bool(host.environ.get("HWLEASE_SIMULATE")))
