"""The hwlease plugin for MetaX's GPUs, whose SDK is called MACA.

This module is imported on every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import hwlease
from hwlease import Detection, Device, Host, Link, Sensor, Traits

if TYPE_CHECKING:
    from hwlease.toolkit import Sources

PRIORITY = 60
# MetaX's cards are also sold under the brand Mars, whose tool is ht-smi and whose control node is /dev/htcd
# (T4t4KAU/ai_infra_blogs, misc/doc/deploy_qwen_on_muxi.md).
TOOLS = ("mx-smi", "ht-smi")
CONTROL_NODES = ("/dev/mxcd", "/dev/htcd")
HOMES = ("/opt/mxdriver", "/opt/maca", "/opt/mxn100", "/opt/htdriver")


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    driver = next(filter(host.exists, (*CONTROL_NODES, "/sys/module/metax")), None)
    evidence = driver or next(filter(None, map(host.which, TOOLS)), None)
    return Detection(priority=PRIORITY, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    # MetaX's library for communication between GPUs is called MCCL, but MetaX's build of PyTorch names that
    # backend nccl (MetaX-MACA/vLLM-metax).
    return Traits(
        aliases=("muxi", "maca", "mars"),
        runtime_files=CONTROL_NODES,
        torch_device="cuda",
        distributed_backend="nccl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    return _sources().devices(host)


@hwlease.hookimpl
def hwlease_visible_env(devices: Sequence[Device]) -> dict[str, str]:
    from hwlease_metax import visibility

    return visibility.variables(devices)


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease_metax import visibility

    return visibility.inherited(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    return _sources().links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease.toolkit import driver_files

    return driver_files(host, TOOLS[0])


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    return _sources().sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    return _sources().read_energy(host, sensors)


def _sources() -> Sources:
    from hwlease import toolkit
    from hwlease_metax import library, tool

    return toolkit.Sources(library, tool)
