"""Finds Hygon's kernel driver and its SDK (DTK), and reads the driver's sysfs files for each card.

The names `unique_id` and `ras/*_err_count` come from AlanJager/gpuworks, internal/agent/gpu/hygon.go and
hygon_health.go.
"""

from __future__ import annotations

import os

from hwlease import Host, toolkit
from hwlease_hygon import DRIVER_FILES

FIX = (
    "check that the hycu (or hydcu) module is loaded and that hy-smi lists the cards; "
    "a container needs /dev/kfd, /dev/mkfd, /dev/dri and /opt/hyhal"
)


def is_loaded(host: Host) -> bool:
    """Return whether Hygon's kernel driver is loaded."""
    return any(map(host.exists, DRIVER_FILES))


def version(host: Host) -> str | None:
    """Return the kernel driver's version, or None if it cannot be read."""
    return host.read("/sys/module/hycu/version") or host.read("/sys/module/hydcu/version")


def dtk_homes(host: Host) -> list[str]:
    """Return the folders in which DTK is installed, such as /opt/dtk-25.04."""
    return host.find("/opt", "dtk.*")


def can_open_render_node(host: Host, pci: str | None) -> bool | None:
    """Return whether this process may open the card's node in /dev/dri, or None if sysfs names no node."""
    nodes = [node for node in toolkit.drm_nodes(host, pci) if "renderD" in node]
    if not nodes:
        return None
    # Check the permissions without opening the node. On a BW150, opening a node in /dev/dri has
    # failed with ENODEV (gpustack/gpustack#5337).
    return os.access(host.path(nodes[0]), os.R_OK | os.W_OK)


def unique_id(host: Host, pci: str | None) -> str | None:
    """Return the card's unique id from sysfs, or None if it cannot be read."""
    return host.read(f"/sys/bus/pci/devices/{pci}/unique_id") if pci else None
