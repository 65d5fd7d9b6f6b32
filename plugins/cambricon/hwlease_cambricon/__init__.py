"""The hwlease plugin for Cambricon's accelerators, which are called MLUs.

This module is imported on every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import hwlease
from hwlease import Detection, Traits

if TYPE_CHECKING:
    from collections.abc import Sequence

    from hwlease import Device, Host, Link, Sensor
    from hwlease.toolkit import Sources

PRIORITY = 60


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    nodes = [name for name in host.listdir("/dev") if name.startswith("cambricon_")]
    evidence = f"/dev/{nodes[0]}" if nodes else host.which("cnmon")
    return Detection(priority=PRIORITY, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    return Traits(
        aliases=("mlu", "hanwuji"),
        runtime_files=("/dev/cambricon_dev*",),
        torch_device="mlu",
        torch_module="torch_mlu",
        distributed_backend="cncl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    return _sources().devices(host)


@hwlease.hookimpl
def hwlease_visible_env(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    from hwlease_cambricon import visibility

    return visibility.variables(host, devices)


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease_cambricon import visibility

    return visibility.inherited(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    return _sources().links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    from hwlease_cambricon import tool

    return tool.shared_files(host)


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    return _sources().sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    return _sources().read_energy(host, sensors)


def _sources() -> Sources:
    from hwlease import toolkit
    from hwlease_cambricon import library, tool

    return toolkit.Sources(library, tool)
