"""The hwlease plugin for a shared machine: it drains devices, limits requests and records each user's use."""

from __future__ import annotations

import os

import hwlease

DEFAULT_FOLDER = "/var/lib/hwlease"


def lab_folder(host: hwlease.Host) -> str:
    return host.environ.get("HWLEASE_LAB_DIR") or host.path(DEFAULT_FOLDER)


@hwlease.hookimpl
def hwlease_detect(host: hwlease.Host) -> hwlease.Detection | None:
    # `hwlease lab init` makes this subfolder last. Until then, the other hooks are never called.
    is_set_up = os.path.exists(f"{lab_folder(host)}/drains")
    return hwlease.Detection(priority=100, evidence=lab_folder(host)) if is_set_up else None


# The `adjust` hooks come last, so that no other plugin can undo a drain or pass a limit.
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
