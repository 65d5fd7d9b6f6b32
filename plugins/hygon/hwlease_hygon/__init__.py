"""The hwlease plugin for Hygon's accelerator cards, which Hygon calls DCUs or HCUs.

This module is imported on every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import hwlease
from hwlease import Detection, Device, DriverError, Host, Link, Sensor, Traits

if TYPE_CHECKING:
    from hwlease.toolkit import Sources

PRIORITY = 60
# Only Hygon's driver creates these files. PCI vendor id 0x1d94 is no evidence of a card, because the bridges
# of Hygon's CPUs have it too (see pci.ids). Nor is /dev/kfd, which AMD's driver also creates.
DRIVER_FILES = ("/sys/module/hycu", "/sys/module/hydcu", "/dev/mkfd")
# Hygon's driver package installs hy-smi and librocm_smi64 under one of these folders.
HYHAL_HOMES = ("/opt/hyhal", "/usr/local/hyhal")


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    evidence = next(filter(host.exists, DRIVER_FILES), None) or host.which("hy-smi")
    if not evidence and not host.exists("/sys/module/amdgpu"):
        folders = [f"{home}/bin" for home in HYHAL_HOMES]
        evidence = (
            host.which("rocm-smi") or (host.exists("/dev/kfd") and host.which("hy-smi", folders)) or None
        )
    return Detection(priority=PRIORITY, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    return Traits(
        aliases=("dcu", "hcu", "haiguang"),
        runtime_files=("/dev/kfd",),
        torch_device="cuda",
        distributed_backend="nccl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    return _sources().devices(host)


@hwlease.hookimpl
def hwlease_visible_env(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    from hwlease.toolkit import hip_variables

    return hip_variables(host, devices)


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease.toolkit import hip_visible

    return hip_visible(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    from hwlease_hygon import library, tool

    # `Sources` is not used here, because it would run the tool whenever the library's list is empty. An empty
    # list is the right answer for cards that are connected only by PCIe, and the tool's call is slow.
    try:
        return library.links(host, devices)
    except DriverError:
        return tool.links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease.toolkit import driver_files

    # The container runtime binds /opt/hyhal (HYGON-AI/hcu-container-toolkit, internal/discover/graphics.go).
    paths = [f"{home}/{file}" for home in HYHAL_HOMES for file in ("bin/hy-smi", "lib/librocm_smi64.so")]
    return driver_files(host, "hy-smi", paths)


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    return _sources().sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    return _sources().read_energy(host, sensors)


def _sources() -> Sources:
    from hwlease import toolkit
    from hwlease_hygon import library, tool

    return toolkit.Sources(library, tool)
