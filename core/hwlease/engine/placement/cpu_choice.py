"""Which of the free CPUs a request gets. Pure: the same arguments always give the same answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from hwlease._base.units import format_cpu_list
from hwlease.records import Cpu, Cpus, Device

Locality = frozenset[int]
"""The CPUs near a device. Empty when they are unknown."""

Place = tuple[int | None, ...]
"""A package, a node in it and an L3 cache in that, or the start of these three."""


class CpuChoice(NamedTuple):
    cpus: tuple[int, ...]
    remark: str | None
    """Says so when the devices' near CPUs did not suffice."""


def near_cpus(cpus: Cpus, devices: Iterable[Device]) -> list[Locality]:
    """The locality of each device."""
    known: dict[tuple[tuple[int, ...], int | None], Locality] = {}
    localities = []
    for device in devices:
        if (key := (device.near_cpus, device.numa_node)) not in known:
            on_node = (cpu.id for cpu in cpus.layout if cpu.node == device.numa_node)
            known[key] = frozenset(device.near_cpus or (() if device.numa_node is None else on_node))
        localities.append(known[key])
    return localities


def auto_count(
    cpus: Cpus, usable: AbstractSet[int], devices: Sequence[Device], cpu_sharing_devices: Sequence[Device]
) -> int:
    """The devices' even part of their near CPUs, shared with `peers`. Without devices, every usable CPU."""
    if not devices:
        return len(usable)
    return max(1, min(len(usable), sum(_even_parts(cpus, usable, devices, cpu_sharing_devices).values())))


def choose_cpus(
    cpus: Cpus,
    usable: AbstractSet[int],
    free: AbstractSet[int],
    count: int,
    devices: Sequence[Device],
    cpu_sharing_devices: Sequence[Device] = (),
) -> CpuChoice | None:
    """`count` of the `free` CPUs, or None if there are too few.

    In falling order of weight: cores that no lease shares, near the devices, of the fastest kind, and in as
    few L3 caches, nodes and packages as will do. Devices of several localities each get their part; with
    `peers`, the count that `auto_count` gave is divided as it was summed.
    """
    spare = {cpu.id: cpu for cpu in cpus.layout if cpu.id in free}
    if len(spare) < count:
        return None
    shared_cores = {cpu.core for cpu in cpus.layout if cpu.id in usable and cpu.id not in free}
    unshared = {cpu.id for cpu in spare.values() if cpu.core not in shared_cores}
    chosen: list[int] = []

    def take(pool: AbstractSet[int], most: int) -> None:
        if most > 0:
            taken = _fastest([cpu for cpu in spare.values() if cpu.id in pool], most)
            chosen.extend(spare.pop(cpu.id).id for cpu in taken)

    localities = Counter(near_cpus(cpus, devices))
    if len(localities) > 1:
        parts = _even_parts(cpus, usable, devices, cpu_sharing_devices) if cpu_sharing_devices else {}
        if sum(parts.values()) != count:
            parts = _spread(count, localities, _widest_core(spare.values()))
        for locality, part in parts.items():
            take(unshared & locality, part)
    near = frozenset().union(*localities)
    packages = {cpu.package for cpu in cpus.layout if cpu.id in near}
    next_door = {cpu.id for cpu in spare.values() if cpu.package in packages}
    for pool in (unshared & near, unshared & next_door, unshared, near, free):
        take(pool, count - len(chosen))
    return CpuChoice(tuple(sorted(chosen)), _remark(localities, usable, set(chosen)))


def _even_parts(
    cpus: Cpus, usable: AbstractSet[int], devices: Sequence[Device], cpu_sharing_devices: Sequence[Device]
) -> dict[Locality, int]:
    everyone = Counter(near_cpus(cpus, cpu_sharing_devices))
    parts = {}
    for locality, ours in Counter(near_cpus(cpus, devices)).items():
        pool: AbstractSet[int] = locality & usable
        sharers = max(ours, everyone[locality])
        if not pool:  # devices with no CPUs of their own share all that there are with all the others
            pool, sharers = usable, max(len(devices), len(cpu_sharing_devices))
        part = len(pool) * ours // sharers
        width = _widest_core(cpu for cpu in cpus.layout if cpu.id in pool)
        parts[locality] = part - part % width if width < part < len(pool) else max(1, part)
    return parts


def _widest_core(cpus: Iterable[Cpu]) -> int:
    return max(Counter([cpu.core for cpu in cpus]).values(), default=1)


def _spread(count: int, devices_at: Mapping[Locality, int], width: int) -> dict[Locality, int]:
    """Divide `count` in proportion to the devices, cutting between cores."""
    parts = {}
    cores, total = -(-count // width), sum(devices_at.values())
    served = given = 0
    for locality, devices in devices_at.items():
        served += devices
        parts[locality] = min(count, width * -(-cores * served // total)) - given
        given += parts[locality]
    return parts


def _fastest(pool: Sequence[Cpu], most: int) -> list[Cpu]:
    taken: list[Cpu] = []
    for kind in sorted({cpu.kind for cpu in pool}):
        alike, wanted = [cpu for cpu in pool if cpu.kind == kind], most - len(taken)
        if len(alike) >= wanted:
            return taken + _closest(alike, wanted)
        taken += alike
    return taken


def _closest(pool: Sequence[Cpu], count: int) -> list[Cpu]:
    """From the tightest place that has enough, so that roomy places stay whole for large requests."""
    places: dict[Place, list[Cpu]] = {}
    for cpu in pool:
        places.setdefault((cpu.package, cpu.node, cpu.l3), []).append(cpu)
    for cache, members in list(places.items()):
        for depth in range(3):
            places.setdefault(cache[:depth], []).extend(members)

    def tightness(place: Place) -> tuple[int, list[int], int]:
        room = [-len(places[place[:depth]]) for depth in range(len(place), 0, -1)]
        return len(place), room, max(places[place]).id

    best = max((place for place in places if len(places[place]) >= count), key=tightness)
    if len(best) == 3:
        return _whole_cores(places[best], count)
    inside = [members for place, members in places.items() if place and place[:-1] == best]
    inside.sort(key=len)
    taken: list[Cpu] = []
    while len(taken) + len(inside[-1]) < count:
        taken += inside.pop()
    return taken + _closest([cpu for members in inside for cpu in members], count - len(taken))


def _whole_cores(pool: Sequence[Cpu], count: int) -> list[Cpu]:
    by_core: dict[int, list[Cpu]] = {}
    for cpu in pool:
        by_core.setdefault(cpu.core, []).append(cpu)
    # The highest first, since the kernel's own work and people who pin by hand favour CPU 0.
    cores = sorted(by_core.values(), key=lambda core: (-len(core), -core[0].core))
    taken: list[Cpu] = []
    while len(taken) + len(cores[0]) < count:
        taken += cores.pop(0)
    rest = count - len(taken)
    return taken + min((core for core in cores if len(core) >= rest), key=len)[:rest]


def _remark(localities: Collection[Locality], usable: AbstractSet[int], chosen: set[int]) -> str | None:
    known = [locality for locality in localities if locality]
    if barred := [cpu for locality in known if locality.isdisjoint(usable) for cpu in locality]:
        return (
            f"none of the CPUs near the devices ({format_cpu_list(barred)}) is allowed; "
            f"using {format_cpu_list(chosen)}"
        )
    near = frozenset().union(*known)
    if known and all(localities) and (far := chosen - near):
        return (
            f"too few of the CPUs near the devices ({format_cpu_list(near)}) are allowed and free; "
            f"using {format_cpu_list(far)}, further away"
        )
    return None
