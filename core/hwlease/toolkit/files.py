"""Finding a driver's files on the host."""

from __future__ import annotations

import os
from collections.abc import Iterable

from hwlease.host import PCI_DEVICES, Host

_NAMESPACES = ("/proc/self/ns/user", "/proc/self/ns/time")
"""Each namespace is one file to all its processes, so a lock on it shows in every container that shares it.

By default Docker shares the host's user namespace (moby, daemon/pkg/oci/defaults.go), and containerd both
(pkg/oci/spec.go). A rootless container may share only the time namespace. Device nodes would not do, because
runc and crun make new ones for a container that has no user namespace of its own.
"""


def drm_nodes(host: Host, pci: str | None) -> list[str]:
    """Return the nodes in /dev/dri of the card at this PCI address, as sysfs names them."""
    entries = host.find(f"{PCI_DEVICES}/{pci}/drm", r"(card|renderD)\d+") if pci else []
    return [f"/dev/dri/{os.path.basename(entry)}" for entry in entries]


def driver_files(host: Host, tool: str, paths: Iterable[str] = ()) -> list[str]:
    """Return a tool on PATH and those `paths` that are regular files, for `hwlease_container_files`.

    Give every path that a container may have been given, so that processes which read the devices through
    different sources still have a file in common. The files of the namespaces that containers usually share
    come first, so this also serves a vendor whose runtime mounts nothing from the host.
    """
    locations = dict.fromkeys((*map(host.path, _NAMESPACES), host.which(tool), *map(host.path, paths)))
    return [location for location in locations if location and os.path.isfile(location)]
