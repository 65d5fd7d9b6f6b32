"""The hwlease plugin for AMD's GPUs under ROCm: Instinct for servers, and Radeon for desktops.

This module is imported on every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence

import hwlease
from hwlease import Detection, Device, Host, Link, Sensor, Traits

PRIORITY = 40
NODES = "/sys/class/kfd/kfd/topology/nodes"
"""The compute driver (KFD) has a folder here for each CPU package and each GPU."""
TOOL_FOLDERS = ("/opt/rocm/bin",)
HYGON_FILES = ("/sys/module/hycu", "/sys/module/hydcu", "/dev/mkfd")


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    if host.exists(NODES) and (nodes := host.listdir(NODES)):
        # The folders in NODES do not prove that an AMD GPU is usable. A container sees the host's folders
        # even if it was not given /dev/kfd, and Hygon's driver creates the same folders. So require /dev/kfd,
        # and a folder with AMD's vendor id, 4098 (0x1002).
        for node in reversed(nodes) if host.exists("/dev/kfd") else ():
            if "vendor_id 4098" in (host.read(f"{NODES}/{node}/properties") or "").splitlines():
                return Detection(priority=PRIORITY, evidence="/dev/kfd")
        return None
    tool = host.which("amd-smi", TOOL_FOLDERS)
    # If the host has Hygon's or NVIDIA's driver and not AMD's, amd-smi is no evidence of a GPU. It may just
    # be part of a container image.
    if not tool or any(map(host.exists, (*HYGON_FILES, "/sys/module/nvidia"))):
        return None
    return Detection(priority=PRIORITY, evidence=tool)


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    return Traits(
        aliases=("rocm",), runtime_files=("/dev/kfd",), torch_device="cuda", distributed_backend="nccl"
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    # amd-smi is slow and gets its figures from sysfs, so it is run only if sysfs does not list the GPUs.
    if host.listdir(NODES):
        from hwlease_amd import sysfs

        return sysfs.devices(host)
    from hwlease_amd import tool

    return tool.devices(host)


@hwlease.hookimpl
def hwlease_visible_env(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    from hwlease_amd import visibility

    return visibility.showing(host, devices) if devices else visibility.hiding(host)


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease.toolkit import hip_visible

    return hip_visible(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    from hwlease_amd import links

    return links.xgmi_links(host)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease.toolkit import driver_files

    # AMD's container runtime binds only device nodes, but users often bind /opt/rocm themselves.
    return driver_files(host, "amd-smi", [f"{folder}/amd-smi" for folder in TOOL_FOLDERS])


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    from hwlease_amd import energy

    return energy.sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    from hwlease_amd import energy

    return energy.read(host, sensors)
