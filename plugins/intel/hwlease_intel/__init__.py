"""The hwlease plugin for Intel's GPUs, whose runtime is Level Zero and which PyTorch calls `xpu`.

This module is imported on every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence

import hwlease
from hwlease import Detection, Device, Host, Link, Sensor, Traits

PRIORITY = 30
TOOL = "xpu-smi"
DRIVERS = ("/sys/bus/pci/drivers/i915", "/sys/bus/pci/drivers/xe")
INTEGRATED_SLOT = "0000:00:02."
MASK, SELECTOR = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"
NO_DEVICE = "9999"
"""The value of ZE_AFFINITY_MASK that hides every device.

An empty value would show all devices, so this one names a device that does not exist.
"""


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    if folders := card_folders(host):
        return Detection(priority=PRIORITY, evidence=folders[0])
    # If the host has NVIDIA's driver and no Intel GPU, xpu-smi is no evidence of a GPU. It may just be part
    # of a container image.
    if (tool := host.which(TOOL)) and not host.exists("/sys/module/nvidia"):
        return Detection(priority=PRIORITY, evidence=tool)
    return None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    # `runtime_mappings` shows whether a process has already read ZE_AFFINITY_MASK. Intel's drivers for Level
    # Zero and OpenCL read it when they are loaded (`debugManager` in intel/compute-runtime), which happens at
    # the program's first Level Zero or OpenCL call. The loader library (libze_loader) is not listed, because
    # a program links it before it reads the mask. /dev/dri/renderD* is not listed, because every program that
    # draws has it open.
    return Traits(
        aliases=("xpu",),
        runtime_mappings=("*/libze_intel_gpu*.so*", "*/libigdrcl*.so*"),
        torch_device="xpu",
        distributed_backend="xccl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    from hwlease_intel import devices

    return devices.read(host)


@hwlease.hookimpl
def hwlease_visible_env(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    if devices:
        from hwlease_intel import visibility

        return visibility.variables(host, devices)
    if _is_display_beside_nvidia(host):
        return {}
    # ONEAPI_DEVICE_SELECTOR keeps its value, because it may choose a CPU or another vendor's card. The
    # unchanged value is returned because hwlease learns the names of a backend's variables from this result,
    # and names them when an inherited value hides the requested devices.
    return {MASK: NO_DEVICE, SELECTOR: host.environ.get(SELECTOR)}


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device]:
    from hwlease_intel import masks

    return masks.visible(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    if sum(not device.integrated for device in devices) < 2 or not host.which(TOOL):
        return []
    from hwlease_intel import tool

    return tool.links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease.toolkit import driver_files

    return driver_files(host, TOOL)


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    from hwlease_intel import energy

    return [sensor for device in devices for sensor in energy.sensors(host, device)]


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    from hwlease_intel import energy

    return energy.read_power(host, sensors)


def card_folders(host: Host) -> list[str]:
    """Return the sysfs folder of each GPU that one of Intel's two kernel drivers has taken."""
    return [f"{driver}/{name}" for driver in DRIVERS for name in host.listdir(driver) if ":" in name]


def _is_display_beside_nvidia(host: Host) -> bool:
    """Return whether the host has NVIDIA's driver, and its only Intel GPU is the one inside the CPU.

    Jobs on such a host run on NVIDIA's cards, but may decode video or draw on the integrated GPU. So that GPU
    is not hidden from them.
    """
    folders = card_folders(host)
    if not folders or not all(INTEGRATED_SLOT in folder for folder in folders):
        return False
    from hwlease.toolkit import has_nvidia

    return has_nvidia(host)
