"""Finds Hygon's kernel driver and its SDK (DTK), and reads the driver's sysfs files for each card.

The names `unique_id` and `ras/*_err_count` come from AlanJager/gpuworks, internal/agent/gpu/hygon.go and
hygon_health.go.
"""

from __future__ import annotations

import os
import re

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
    return host.read(f"{_sysfs_folder(pci)}/unique_id") if pci else None


def uncorrected_errors(host: Host, pci: str | None) -> int | None:
    """Return the memory controller's count of uncorrected ECC errors, or None if it cannot be read."""
    counts = host.read(f"{_sysfs_folder(pci)}/ras/umc_err_count") if pci else None
    found = re.search(r"\bue:\s*(\d+)", counts or "")
    return int(found[1]) if found else None


def power_file(host: Host, pci: str | None) -> str | None:
    """Return the hwmon file that gives the card's power in microwatts, or None if none is above 0."""
    folders = host.find(f"{_sysfs_folder(pci)}/hwmon", r"hwmon\d+") if pci else []
    paths = (f"{folder}/power1_{kind}" for folder in folders for kind in ("average", "input"))
    return next((path for path in paths if re.fullmatch(r"[1-9]\d*", host.read(path) or "")), None)


def power_w(host: Host, pci: str | None) -> float | None:
    """Return the card's power in watts from hwmon, or None if hwmon has no plausible reading."""
    path = power_file(host, pci)
    microwatts = toolkit.number(host.read(path)) if path else None
    return toolkit.watts((microwatts or 0) / 1e6)


def _sysfs_folder(pci: str | None) -> str:
    return f"/sys/bus/pci/devices/{pci}"
