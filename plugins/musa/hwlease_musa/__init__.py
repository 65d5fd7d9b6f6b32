"""The hwlease plugin for Moore Threads GPUs.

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
TOOL = "mthreads-gmi"
FOLDERS = ("/usr/bin", "/usr/local/musa/bin")


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    # A device node or mthreads-gmi on PATH is enough evidence. The kernel module alone is not, because a
    # container without a card sees the host's /sys/module/mtgpu. A copy of the tool outside PATH is not
    # enough either, because it may have come with the SDK. The module together with a tool outside PATH is
    # enough.
    evidence = next(iter(host.find("/dev", r"mtgpu\.?\d+")), None) or host.which(TOOL)
    if not evidence and host.exists("/sys/module/mtgpu"):
        evidence = host.which(TOOL, FOLDERS)
    return Detection(priority=PRIORITY, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    return Traits(
        aliases=("mthreads", "moorethreads", "mtt"),
        runtime_files=("/dev/mtgpu*",),
        torch_device="musa",
        torch_module="torch_musa",
        distributed_backend="mccl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    return _sources().devices(host)


@hwlease.hookimpl
def hwlease_visible_env(host: Host, devices: Sequence[Device]) -> dict[str, str]:
    from hwlease_musa import visibility

    return visibility.variables(host, devices)


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease_musa import visibility

    return visibility.inherited(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    return _sources().links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease.toolkit import driver_files

    # The container runtime's source is not public, but users see it bind /usr/bin/mthreads-gmi
    # (MooreThreads/torch_musa#79).
    return driver_files(host, TOOL, [f"{folder}/{TOOL}" for folder in FOLDERS])


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    return _sources().sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    return _sources().read_energy(host, sensors)


def _sources() -> Sources:
    from hwlease import toolkit
    from hwlease_musa import library, tool

    return toolkit.Sources(library, tool)
