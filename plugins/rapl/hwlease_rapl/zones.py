"""Reads the kernel's RAPL zones, and chooses which of them to add up so that no energy counts twice.

A zone is one of the CPU's RAPL (Running Average Power Limit) energy counters. The names of the zones come
from drivers/powercap/intel_rapl_common.c in Linux.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import hwlease

_SHARED_COUNTER_VENDORS = (b"AuthenticAMD", b"HygonGenuine")


class Zone(NamedTuple):
    """One energy counter, with an id such as `intel-rapl:0` and a name such as `package-0`."""

    folder: str
    id: str
    name: str | None
    package: int | None
    """This is the CPU socket, taken from the name of the top-level zone.

    The number in the id is only the order of registration: `intel-rapl:2` can be `package-1`
    (icl-utk-edu/papi#53).
    """
    die: int | None

    @property
    def is_mmio(self) -> bool:
        """Return whether the zone is read through memory-mapped I/O (MMIO) instead of CPU registers."""
        return self.id.startswith("intel-rapl-mmio")

    @property
    def domain(self) -> str:
        """Return what the zone measures: `package`, `dram`, `core`, `uncore` or `psys` (the platform)."""
        return (self.name or "").partition("-")[0]


def read_zones(host: hwlease.Host, folders: Iterable[str]) -> list[Zone]:
    """Return the zones in these folders, with MMIO zones last and each parent before its children."""
    names = {folder: host.read(f"{folder}/name") for folder in folders}
    zones = []
    for folder, name in names.items():
        parent, _, zone_id = folder.rpartition("/")
        top_level_id = ":".join(zone_id.split(":")[:2])
        location = re.fullmatch(
            r"package-([0-9]+)(?:-die-([0-9]+))?", names.get(f"{parent}/{top_level_id}") or ""
        )
        package, die = (
            None if n is None else int(n) for n in (location.groups() if location else (None, None))
        )
        zones.append(Zone(folder, zone_id, name or None, package, die))
    return sorted(zones, key=lambda zone: (zone.is_mmio, [int(n, 16) for n in zone.id.split(":")[1:]]))


def zones_in_total(host: hwlease.Host, zones: Sequence[Zone], unreadable: Iterable[Zone]) -> set[Zone]:
    """Return the zones to add up: one for each physical package counter and DRAM counter.

    A package's counter includes its `core` and `uncore` zones but not its DRAM, and `psys`, which measures
    the whole platform, overlaps all of them (powercap/powercap#3). A memory-mapped (MMIO) zone shows the same
    counter as an ordinary zone (mlco2/codecarbon#950). Of several zones for one counter, a readable one is
    preferred, and then one that is not MMIO.
    """
    unreadable_zones = set(unreadable)
    shared_counter = any(zone.die for zone in zones) and _dies_share_a_counter(host)
    packages_with_dies = {zone.package for zone in zones if zone.die is not None and not zone.is_mmio}
    chosen: dict[object, Zone] = {}
    for zone in sorted(zones, key=lambda zone: (zone in unreadable_zones, zone.is_mmio, zone.die or 0)):
        if zone.is_mmio and zone.package in packages_with_dies:
            # An MMIO zone covers the whole package, whose energy the zones of its dies already count.
            continue
        if zone.domain in ("package", "dram"):
            location = (
                zone.id if zone.package is None else (zone.package, None if shared_counter else zone.die)
            )
            chosen.setdefault((zone.domain, location), zone)
    return set(chosen.values())


def _dies_share_a_counter(host: hwlease.Host) -> bool:
    """Return whether all die zones of a package show the same counter, as on AMD and Hygon.

    Adding such zones doubles the result (mlco2/codecarbon#1274). On Intel each die has its own counter.
    """
    try:
        # Read only the start of /proc/cpuinfo, because the kernel is slow to produce the whole file on a host
        # with many CPUs.
        with open(host.path("/proc/cpuinfo"), "rb", buffering=0) as cpuinfo:
            head = cpuinfo.read(1024)
    except OSError:
        return False
    return any(vendor in head for vendor in _SHARED_COUNTER_VENDORS)
