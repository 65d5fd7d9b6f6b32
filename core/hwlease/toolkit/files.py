"""Finding a driver's files on the host."""

from __future__ import annotations

import os
from collections.abc import Iterable

from hwlease.host import PCI_DEVICES, Host


def drm_nodes(host: Host, pci: str | None) -> list[str]:
    """Return the nodes in /dev/dri of the card at this PCI address, as sysfs names them."""
    entries = host.find(f"{PCI_DEVICES}/{pci}/drm", r"(card|renderD)\d+") if pci else []
    return [f"/dev/dri/{os.path.basename(entry)}" for entry in entries]


def driver_files(host: Host, tool: str, paths: Iterable[str] = ()) -> list[str]:
    """Return the real locations of a tool on PATH and of those `paths` that are regular files.

    The result suits `hwlease_container_files`. Give every path that a container may have been given, so that
    processes which read the devices through different sources still have a file in common.
    """
    locations = dict.fromkeys((host.which(tool), *map(host.path, paths)))
    return [location for location in locations if location and os.path.isfile(location)]
