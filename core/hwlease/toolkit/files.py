"""Finding a driver's files on the host."""

from __future__ import annotations

import os
from collections.abc import Iterable

from hwlease.host import PCI_DEVICES, Host

_NAMESPACES = ("/proc/self/ns/user", "/proc/self/ns/time")
"""The files of two kernel namespaces, which containers can lock to exclude each other.

All processes in a namespace see the same file here, so a lock on the file shows in every container that
shares the namespace.

By default Docker shares the host's user namespace (moby, daemon/pkg/oci/defaults.go), and containerd shares
both namespaces (pkg/oci/spec.go). A rootless container may share only the time namespace. A lock on a device
node would not show in other containers, because runc and crun make new nodes for a container that has no user
namespace of its own.
"""


def drm_nodes(host: Host, pci: str | None) -> list[str]:
    """Return the nodes in /dev/dri of the card at this PCI address, as sysfs names them."""
    entries = host.find(f"{PCI_DEVICES}/{pci}/drm", r"(card|renderD)\d+") if pci else []
    return [f"/dev/dri/{os.path.basename(entry)}" for entry in entries]


def driver_files(host: Host, tool: str, paths: Iterable[str] = ()) -> list[str]:
    """Return a tool on PATH and those `paths` that are regular files, for `hwlease_container_files`.

    hwlease locks these files so that containers which share no store still exclude each other. In `paths`,
    list every driver file that a container may get from the host, so that a process which uses the library
    and one which uses the tool still lock a common file. The result begins with the files of the namespaces
    that containers usually share, so it is useful even if the vendor's container runtime mounts nothing.
    """
    locations = dict.fromkeys((*map(host.path, _NAMESPACES), host.which(tool), *map(host.path, paths)))
    return [location for location in locations if location and os.path.isfile(location)]
