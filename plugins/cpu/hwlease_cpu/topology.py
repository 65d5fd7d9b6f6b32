"""Reading the CPUs' cores, packages, caches and NUMA nodes from sysfs.

This runs at every launch, so it reads few files. A file that lists a group of CPUs, such as the threads of a
core, is read for only one CPU of the group.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise

import hwlease
from hwlease_cpu import cgroups
from hwlease_cpu.cpusets import read_cpuset

CPU = "/sys/devices/system/cpu"
NODE = "/sys/devices/system/node"

_MOST_HYBRID_CORES = 64
"""A host with more cores is assumed to have one kind of core, which saves reading each core's capacity."""
_SAME_KIND_RATIO = 0.85
"""A core with at least this fraction of the next faster core's capacity is of the same kind.

The capacity is the kernel's figure for a core's speed, and it varies within a kind. In the sysfs of an NVIDIA
GB10, the slow cores have 718 to 731 and the fast cores 997 to 1024.
"""


def read_cpus(host: hwlease.Host) -> hwlease.Cpus:
    """Return the host's online CPUs, those that this process may use, and its CPU quota."""
    quota, allowed = cgroups.quota(host), set(host.allowed_cpus())
    if host.path("/") == "/":
        # On the real host, the kernel has already applied the cgroup's cpuset to `allowed`. In a container
        # with lxcfs, which replaces the `online` file, `allowed` can hold CPUs that the file leaves out, so
        # the two are joined.
        online = sorted(read_cpuset(host, f"{CPU}/online") | allowed)
    elif host.exists(f"{CPU}/online") or host.find(CPU, r"cpu\d+"):
        # HWLEASE_SYSROOT points at a copy of a host's files. No kernel enforces the cpuset in that copy, so
        # it is applied here.
        online = sorted(allowed)
        allowed = allowed & cgroups.cpuset(host) or allowed
    else:
        # This HWLEASE_SYSROOT describes no CPUs, so use those of the real host.
        host = hwlease.Host({})
        online = sorted(read_cpuset(host, f"{CPU}/online") | allowed)
    cores, packages, caches = _cores(host, online), _packages(host, online), _l3_caches(host, online)
    nodes, kinds = _nodes(host), _kinds(host, cores, set(caches))
    node_of = {cpu: node for node, members in nodes.items() for cpu in members}
    layout = tuple(
        hwlease.Cpu(cpu, cores[cpu], packages[cpu], node_of.get(cpu), caches.get(cpu), kinds[cores[cpu]])
        for cpu in online
    )
    isolated = sorted(read_cpuset(host, f"{CPU}/isolated"))
    return hwlease.Cpus(
        layout=layout, allowed=sorted(allowed), nodes=sorted(nodes), quota=quota, isolated=isolated
    )


def _lowest_of_group(host: hwlease.Host, online: list[int], as_list: str, as_bitmap: str) -> dict[int, int]:
    """Map each CPU to the lowest online CPU of its group, such as its core or its L3 cache.

    `as_list` and `as_bitmap` name the files, in a CPU's folder, that list the group. A CPU that none of those
    files lists is left out.
    """
    lowest: dict[int, int] = {}
    for cpu in online:
        if cpu not in lowest:
            folder = f"{CPU}/cpu{cpu}"
            for member in read_cpuset(host, f"{folder}/{as_list}", f"{folder}/{as_bitmap}"):
                lowest.setdefault(member, cpu)
    return lowest


def _cores(host: hwlease.Host, online: list[int]) -> dict[int, int]:
    """Map each CPU to the lowest online CPU of its core."""
    # Only the sibling lists tell cores apart, because `core_id` repeats. In the sysfs of a host with two
    # Xeon 4108 packages, for example, both number their cores from 0 to 7.
    lowest = {}
    if host.read(f"{CPU}/smt/active") != "0" or host.read(f"{CPU}/smt/control") == "notimplemented":
        lowest = _lowest_of_group(host, online, "topology/thread_siblings_list", "topology/thread_siblings")
    return {cpu: lowest.get(cpu, cpu) for cpu in online}


def _packages(host: hwlease.Host, online: list[int]) -> dict[int, int | None]:
    lowest = _lowest_of_group(host, online, "topology/core_siblings_list", "topology/core_siblings")
    ids = {
        first: _number(host, f"{CPU}/cpu{first}/topology/physical_package_id")
        for first in {lowest.get(cpu, cpu) for cpu in online}
    }
    return {cpu: ids[lowest.get(cpu, cpu)] for cpu in online}


def _l3_caches(host: hwlease.Host, online: list[int]) -> dict[int, int]:
    for folder in reversed(host.find(f"{CPU}/cpu{online[0]}/cache", r"index\d+")):
        if host.read(f"{folder}/level") == "3":
            cache = f"cache/{folder.rpartition('/')[2]}"
            return _lowest_of_group(host, online, f"{cache}/shared_cpu_list", f"{cache}/shared_cpu_map")
    return {}


def _nodes(host: hwlease.Host) -> dict[int, set[int]]:
    return {
        int(folder.rpartition("node")[2]): read_cpuset(host, f"{folder}/cpulist", f"{folder}/cpumap")
        for folder in host.find(NODE, r"node\d+")
    }


def _kinds(host: hwlease.Host, core_of: Mapping[int, int], with_l3: set[int]) -> dict[int, int]:
    """Return the kind of each core: 0 for the fastest kind, then 1 and so on."""
    threads = Counter(core_of.values())
    if len(threads) > _MOST_HYBRID_CORES:
        return dict.fromkeys(threads, 0)
    # On Intel's hybrid CPUs, `cpu_atom` lists the efficient cores. Since Linux 6.13, an Arrow Lake-H lists
    # its slowest cores in `cpu_lowpower` instead.
    efficient, low_power = (
        read_cpuset(host, f"/sys/devices/cpu_{name}/cpus") for name in ("atom", "lowpower")
    )
    if efficient or low_power:
        # A Meteor Lake lists its low-power cores in `cpu_atom`. They are the only cores without an L3 cache.
        low_power |= efficient - with_l3 if with_l3 else set()
        return _kinds_by_speed(
            {core: 1 if core in low_power else 2 if core in efficient else 3 for core in threads}
        )
    by_capacity = _kinds_by_speed(_capacities(host, threads))
    # A kernel may show neither `cpu_atom` nor different capacities for an Intel hybrid CPU. In the sysfs of
    # a Core i7-1370P, the fast cores can still be recognised because only they have two threads.
    return by_capacity if any(by_capacity.values()) else _kinds_by_speed(threads)


def _capacities(host: hwlease.Host, cores: Iterable[int]) -> dict[int, int]:
    capacities = {}
    for core in cores:
        if (capacity := _number(host, f"{CPU}/cpu{core}/cpu_capacity")) is None:
            return {}
        capacities[core] = capacity
    return capacities


def _kinds_by_speed(speeds: Mapping[int, int]) -> dict[int, int]:
    """Return the kind of each core, given a number that is larger for faster cores."""
    falling = sorted(set(speeds.values()), reverse=True)
    kinds = dict.fromkeys(falling[:1], 0)
    for faster, speed in pairwise(falling):
        kinds[speed] = kinds[faster] + 1 if speed < faster * _SAME_KIND_RATIO else kinds[faster]
    return {core: kinds[speed] for core, speed in speeds.items()}


def _number(host: hwlease.Host, path: str) -> int | None:
    text = host.read(path) or ""
    return int(text) if text.isdecimal() else None
