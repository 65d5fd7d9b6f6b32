"""The hwlease plugin for Iluvatar's GPUs, whose driver and SDK are called CoreX.

This module is imported on every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import hwlease
from hwlease import Detection, Device, Host, Link, Sensor, Traits

if TYPE_CHECKING:
    from hwlease.toolkit import Sources

# CoreX imitates CUDA, so the cuda plugin may report the same cards. This priority is higher than the cuda
# plugin's, so that this plugin's devices are the ones that are used.
PRIORITY = 60
PCI_VENDOR = 0x1E3E
VARIABLE = "CUDA_VISIBLE_DEVICES"


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    evidence = next(iter(host.find("/dev", r"iluvatar\d+")), None) or host.which("ixsmi")
    # A container image can bring the CoreX SDK to a host with no Iluvatar card. So if only the SDK is found,
    # look for Iluvatar's vendor id on the PCI bus.
    if not evidence and (host.environ.get("COREX_HOME") or host.find("/usr/local", r"corex(-.+)?")):
        evidence = next((f"PCI device {address}" for address in host.pci_devices(PCI_VENDOR)), None)
    return Detection(priority=PRIORITY, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    return Traits(
        aliases=("corex", "ix", "tianshu"),
        runtime_files=("/dev/iluvatar*",),
        torch_device="cuda",
        distributed_backend="nccl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    return _sources().devices(host)


@hwlease.hookimpl
def hwlease_visible_env(devices: Sequence[Device]) -> dict[str, str]:
    # In every recording, ixsmi numbers the chips in PCI order, so ask the runtime for the same order.
    # IX_VISIBLE_DEVICES is not set, because only the container runtime reads it
    # (Deep-Spark/ix-container-toolkit, README.md).
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if devices else {}
    return {VARIABLE: ",".join(device.visible_id for device in devices), **order}


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease import toolkit

    return toolkit.pick(devices, host.environ[VARIABLE]) if VARIABLE in host.environ else None


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    return _sources().links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease_iluvatar import corex

    return corex.shared_files(host)


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    return _sources().sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    return _sources().read_energy(host, sensors)


def _sources() -> Sources:
    from hwlease import toolkit
    from hwlease_iluvatar import library, tool

    return toolkit.Sources(library, tool)
