"""Choosing a request's CPUs from those that are free. The same arguments always give the same answer."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from hwlease._base.units import format_cpu_list, format_cpus
from hwlease.records import Cpu, Cpus, Device

Locality = frozenset[int]
"""The ids of the CPUs near a device, usually its NUMA node. The set is empty if the host does not say."""

Domain = tuple[int | None, ...]
"""A group of CPUs: `()` for the host, `(package,)`, `(package, node)` or `(package, node, l3)`."""


class CpuChoice(NamedTuple):
    """The CPUs that were chosen for a request."""

    cpus: tuple[int, ...]
    warning: str | None
    """A message for the user if some of the CPUs are isolated, or far from the devices."""


def near_cpus(cpus: Cpus, devices: Iterable[Device]) -> list[Locality]:
    """Return the CPUs near each device: its `near_cpus`, or else the CPUs of its NUMA node."""
    known: dict[tuple[tuple[int, ...], int | None], Locality] = {}
    localities = []
    for device in devices:
        if (key := (device.near_cpus, device.numa_node)) not in known:
            on_node = (cpu.id for cpu in cpus.layout if cpu.node == device.numa_node)
            known[key] = frozenset(device.near_cpus or (() if device.numa_node is None else on_node))
        localities.append(known[key])
    return localities


def without_isolated(cpus: Cpus, ids: AbstractSet[int]) -> AbstractSet[int]:
    """Drop the CPUs that `isolcpus` has isolated, unless all are isolated, as when the user chose those.

    Linux never moves a thread from one isolated CPU to another, so a job's threads would pile up on one CPU.
    """
    return ids - set(cpus.isolated) or ids


def auto_count(
    cpus: Cpus, usable: AbstractSet[int], devices: Sequence[Device], cpu_sharing_devices: Sequence[Device]
) -> int:
    """Return how many CPUs `--cpus auto` gives these devices. Without devices, it gives every usable CPU.

    The CPUs near a device are divided equally among the `cpu_sharing_devices` there. With 32 CPUs and four
    devices, each device gets 8. Isolated CPUs are not counted.
    """
    usable = without_isolated(cpus, usable)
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
    """Choose `count` of the `free` CPUs, or return None if there are too few.

    The preferences, strongest first, are for CPUs that are not isolated, cores that no other lease uses,
    CPUs near the devices, the fastest kind of core, and the fewest L3 caches, nodes and packages.

    If the devices are near different CPUs, each device gets part of `count` from the CPUs near it. With
    `--cpus auto`, each device gets the number that `auto_count` worked out for it.
    """
    remaining = {cpu.id: cpu for cpu in cpus.layout if cpu.id in free}
    if len(remaining) < count:
        return None
    shared_cores = {cpu.core for cpu in cpus.layout if cpu.id in usable and cpu.id not in free}
    unshared = {cpu.id for cpu in remaining.values() if cpu.core not in shared_cores}
    ordinary = without_isolated(cpus, usable)
    chosen: list[int] = []

    def take(pool: AbstractSet[int], most: int) -> None:
        if most > 0:
            taken = _fastest([cpu for cpu in remaining.values() if cpu.id in pool], most)
            chosen.extend(remaining.pop(cpu.id).id for cpu in taken)

    localities = Counter(near_cpus(cpus, devices))
    if len(localities) > 1:
        parts = _even_parts(cpus, ordinary, devices, cpu_sharing_devices) if cpu_sharing_devices else {}
        if sum(parts.values()) != count:
            parts = _spread(count, localities, _threads_per_core(remaining.values()))
        for locality, part in parts.items():
            take(ordinary & unshared & locality, part)
    near = frozenset().union(*localities)
    packages = {cpu.package for cpu in cpus.layout if cpu.id in near}
    same_package = {cpu.id for cpu in remaining.values() if cpu.package in packages}
    for among in (ordinary, usable):
        for pool in (unshared & near, unshared & same_package, unshared, near, free):
            take(among & pool, count - len(chosen))
    warning = _isolation_warning(set(chosen), ordinary) or _distance_warning(localities, usable, set(chosen))
    return CpuChoice(tuple(sorted(chosen)), warning)


def _even_parts(
    cpus: Cpus, usable: AbstractSet[int], devices: Sequence[Device], cpu_sharing_devices: Sequence[Device]
) -> dict[Locality, int]:
    """Return how many CPUs `devices` get from each set of near CPUs, in whole cores where possible."""
    all_devices = Counter(near_cpus(cpus, cpu_sharing_devices))
    parts = {}
    for locality, own_count in Counter(near_cpus(cpus, devices)).items():
        pool: AbstractSet[int] = locality & usable
        sharers = max(own_count, all_devices[locality])
        if not pool:
            # No usable CPU is near these devices, so divide all usable CPUs among all devices.
            pool, sharers = usable, max(len(devices), len(cpu_sharing_devices))
        part = len(pool) * own_count // sharers
        threads = _threads_per_core(cpu for cpu in cpus.layout if cpu.id in pool)
        parts[locality] = part - part % threads if threads < part < len(pool) else max(1, part)
    return parts


def _threads_per_core(cpus: Iterable[Cpu]) -> int:
    return max(Counter([cpu.core for cpu in cpus]).values(), default=1)


def _spread(count: int, devices_at: Mapping[Locality, int], threads: int) -> dict[Locality, int]:
    """Divide `count` CPUs among the sets of near CPUs, in proportion to their devices and in whole cores."""
    parts = {}
    cores, total = math.ceil(count / threads), sum(devices_at.values())
    devices_so_far = cpus_so_far = 0
    for locality, devices in devices_at.items():
        devices_so_far += devices
        parts[locality] = min(count, threads * math.ceil(cores * devices_so_far / total)) - cpus_so_far
        cpus_so_far += parts[locality]
    return parts


def _fastest(pool: Sequence[Cpu], most: int) -> list[Cpu]:
    """Take up to `most` CPUs, using up each kind of core before the next slower kind."""
    taken: list[Cpu] = []
    for kind in sorted({cpu.kind for cpu in pool}):
        same_kind, wanted = [cpu for cpu in pool if cpu.kind == kind], most - len(taken)
        if len(same_kind) >= wanted:
            return taken + _closest(same_kind, wanted)
        taken += same_kind
    return taken


def _closest(pool: Sequence[Cpu], count: int) -> list[Cpu]:
    """Take `count` CPUs that are as close together as possible.

    They come from the smallest L3 cache, node or package that has enough, which leaves room for large jobs.
    """
    domains: dict[Domain, list[Cpu]] = {}
    for cpu in pool:
        domains.setdefault((cpu.package, cpu.node, cpu.l3), []).append(cpu)
    for cache, members in list(domains.items()):
        for depth in range(3):
            domains.setdefault(cache[:depth], []).extend(members)

    def preference(domain: Domain) -> tuple[int, list[int], int]:
        enclosing_sizes = [-len(domains[domain[:depth]]) for depth in range(len(domain), 0, -1)]
        return len(domain), enclosing_sizes, max(domains[domain]).id

    best = max((domain for domain in domains if len(domains[domain]) >= count), key=preference)
    if len(best) == 3:
        return _whole_cores(domains[best], count)
    # No L3 cache has enough CPUs. Take whole caches, nodes or packages, largest first, and then the rest.
    inside = [members for domain, members in domains.items() if domain and domain[:-1] == best]
    inside.sort(key=len)
    taken: list[Cpu] = []
    while len(taken) + len(inside[-1]) < count:
        taken += inside.pop()
    return taken + _closest([cpu for members in inside for cpu in members], count - len(taken))


def _whole_cores(pool: Sequence[Cpu], count: int) -> list[Cpu]:
    """Take `count` CPUs from as few cores as possible."""
    by_core: dict[int, list[Cpu]] = {}
    for cpu in pool:
        by_core.setdefault(cpu.core, []).append(cpu)
    # Prefer high core numbers, because the kernel's own work and people who pin by hand favour CPU 0.
    cores = sorted(by_core.values(), key=lambda core: (-len(core), -core[0].core))
    taken: list[Cpu] = []
    while len(taken) + len(cores[0]) < count:
        taken += cores.pop(0)
    rest = count - len(taken)
    return taken + min((core for core in cores if len(core) >= rest), key=len)[:rest]


def _isolation_warning(chosen: set[int], ordinary: AbstractSet[int]) -> str | None:
    if len(chosen) > 1 and (isolated := chosen - ordinary):
        return (
            f"too few other CPUs are free, so the job gets the isolated {format_cpus(isolated)}, where Linux "
            "balances no load; pin its threads, or ask for fewer CPUs"
        )
    return None


def _distance_warning(
    localities: Collection[Locality], usable: AbstractSet[int], chosen: set[int]
) -> str | None:
    known = [locality for locality in localities if locality]
    if forbidden := [cpu for locality in known if locality.isdisjoint(usable) for cpu in locality]:
        return (
            f"none of the CPUs near the devices ({format_cpu_list(forbidden)}) is allowed; "
            f"using {format_cpu_list(chosen)}"
        )
    near = frozenset().union(*known)
    if known and all(localities) and (far := chosen - near):
        return (
            f"too few of the CPUs near the devices ({format_cpu_list(near)}) are allowed and free; "
            f"using {format_cpu_list(far)}, further away"
        )
    return None
