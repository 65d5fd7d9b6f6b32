"""The `sim` backend. `HWLEASE_SIMULATE=4x80G` lists four made-up devices, which are leased like real ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from hwlease._base.units import Share
from hwlease.errors import UsageError
from hwlease.hookspecs import hookimpl
from hwlease.host import Host
from hwlease.records import Detection, Device

MAX_DEVICES = 1024
MAX_MEMORY_MIB = 4 * 1024 * 1024


def parse(setting: str) -> tuple[int, int]:
    """Return the number of devices and the MiB of each, given a value of `HWLEASE_SIMULATE`."""
    if found := re.fullmatch(r"\s*(\d{1,4})\s*(?:[xX]([^%]+))?", setting):
        with suppress(UsageError):
            count, memory_mib = int(found[1]), Share(found[2] or "80G").mib_of(0)
            if count <= MAX_DEVICES and memory_mib <= MAX_MEMORY_MIB:
                return count, memory_mib
    raise UsageError(
        f"HWLEASE_SIMULATE={setting!r} is not understood; write 4 or 4x80G "
        f"(at most {MAX_DEVICES} devices of 4T)"
    )


@hookimpl
def hwlease_detect(host: Host) -> Detection:
    return Detection(priority=0, evidence=f"HWLEASE_SIMULATE={host.environ['HWLEASE_SIMULATE']}")


@hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    count, memory_mib = parse(host.environ["HWLEASE_SIMULATE"])
    return [
        Device(index=index, name="Simulated", uuid=f"sim-{index}", memory_total_mib=memory_mib, healthy=True)
        for index in range(count)
    ]


@hookimpl
def hwlease_visible_env(devices: Sequence[Device]) -> dict[str, str]:
    return {"SIM_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
