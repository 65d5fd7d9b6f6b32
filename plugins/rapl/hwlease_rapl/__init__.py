"""The hwlease plugin that reads CPU and DRAM energy from RAPL (Running Average Power Limit) counters."""

from __future__ import annotations

import hwlease

POWERCAP = "/sys/class/powercap"
ZONE = r"intel-rapl(-mmio)?(:[0-9a-f]+)+"
"""This pattern matches the folder of a zone, which is one energy counter, such as `intel-rapl:a:0`.

The numbers are hexadecimal, and the folder `intel-rapl` without a number has no counter (Linux,
drivers/powercap/powercap_sys.c). The zones of AMD and Hygon CPUs have the same names.
"""


@hwlease.hookimpl
def hwlease_detect(host: hwlease.Host) -> hwlease.Detection | None:
    found = any(name.startswith(("intel-rapl:", "intel-rapl-mmio:")) for name in host.listdir(POWERCAP))
    return hwlease.Detection(priority=60, evidence=f"RAPL zones in {POWERCAP}") if found else None


@hwlease.hookimpl
def hwlease_energy(host: hwlease.Host) -> list[hwlease.Sensor]:
    from hwlease_rapl.sensors import sensors

    return sensors(host, host.find(POWERCAP, ZONE))
