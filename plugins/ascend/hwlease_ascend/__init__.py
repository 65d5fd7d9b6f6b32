"""The hwlease plugin for Huawei Ascend NPUs.

hwlease imports this file at every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import hwlease
from hwlease import Detection, Device, Host, Link, Sensor, Traits

if TYPE_CHECKING:
    from hwlease.toolkit import Sources

PRIORITY = 60
TOOL = "npu-smi"
FOLDERS = ("/usr/local/bin", "/usr/local/sbin")


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    # Only a chip's device node or npu-smi counts as evidence. Huawei's network cards may have the same PCI
    # vendor id, and /usr/local/Ascend may hold only the SDK.
    evidence = next(iter(host.find("/dev", r"v?davinci\d+")), None) or host.which(TOOL, FOLDERS)
    return Detection(priority=PRIORITY, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    # `runtime_files` and `runtime_mappings` show whether a process has already started Huawei's runtime. In
    # Huawei's published driver, the runtime reaches a chip through /dev/davinci_manager. The management
    # library (DCMI) opens that file too, but only the runtime maps it into memory (devmm_svm_init.c). The
    # `runtime_files` are meant for older drivers, and are unverified.
    return Traits(
        aliases=("npu", "huawei", "cann"),
        runtime_files=("/dev/davinci[0-9]*", "/dev/devmm_svm"),
        runtime_mappings=("/dev/davinci_manager",),
        torch_device="npu",
        torch_module="torch_npu",
        distributed_backend="hccl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    return _sources().devices(host)


@hwlease.hookimpl
def hwlease_visible_env(devices: Sequence[Device]) -> dict[str, str]:
    from hwlease_ascend import visibility

    return visibility.variables(devices)


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease_ascend import visibility

    return visibility.inherited(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    return _sources().links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease.toolkit import driver_files
    from hwlease_ascend.dcmi import library_paths

    # Ascend Docker Runtime binds npu-smi and the library's folders (Ascend/mind-cluster,
    # component/ascend-docker-runtime/build/scripts/base.list and its variants for edge boards).
    return driver_files(host, TOOL, [*library_paths(host), *(f"{folder}/{TOOL}" for folder in FOLDERS)])


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    return _sources().sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    return _sources().read_energy(host, sensors)


def _sources() -> Sources:
    from hwlease import toolkit
    from hwlease_ascend import library, tool

    return toolkit.Sources(library, tool)
