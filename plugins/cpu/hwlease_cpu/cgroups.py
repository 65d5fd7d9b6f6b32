"""The CPU quota and the cpuset of this process's cgroups, in cgroup version 1, version 2 or a mix of both."""

from __future__ import annotations

from collections.abc import Iterator

import hwlease
from hwlease_cpu.cpusets import read_cpuset

_CPUSET_FILES = ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus", "cpus")
"""The names that the file with a cgroup's CPUs can have, depending on the cgroup version and the mount.

The `effective` files come first, because they also reflect the limits of the parent cgroups.
"""


def quota(host: hwlease.Host) -> float | None:
    """Return the CPU quota as a number of CPUs, such as 1.5, or None if there is no limit.

    A parent cgroup's quota also throttles its children, so the smallest quota up to the root applies.
    """
    limits = []
    for folder, version in _folders(host, "cpu"):
        if version == 2:
            allowance, _, period = (host.read(f"{folder}/cpu.max") or "").partition(" ")
        else:
            allowance = host.read(f"{folder}/cpu.cfs_quota_us") or ""
            # A quota of -1 means no limit, and the period then need not be read.
            period = (host.read(f"{folder}/cpu.cfs_period_us") or "") if allowance.isdecimal() else ""
        if allowance.isdecimal() and period.isdecimal() and int(allowance) and int(period):
            limits.append(int(allowance) / int(period))
    return min(limits, default=None)


def cpuset(host: hwlease.Host) -> set[int]:
    """Return the CPUs of the innermost cgroup that lists any, or an empty set if none does."""
    files = (f"{folder}/{name}" for folder, _ in _folders(host, "cpuset") for name in _CPUSET_FILES)
    return next(filter(None, (read_cpuset(host, file) for file in files)), set())


def _folders(host: hwlease.Host, controller: str) -> Iterator[tuple[str, int]]:
    """Yield the folder of this process's cgroup and of each cgroup above it, with the cgroup version.

    A container may have its own cgroup mounted as the root, while /proc gives the host's path to that cgroup.
    The folders on that path then do not exist in the container. This does no harm, because the last folder
    yielded is the root of the mount, which holds the container's limits.
    """
    mounts, groups = host.once(_mounts), host.once(_groups)
    # A controller that is not mounted as version 1 belongs to version 2, whose key is the empty string.
    name = controller if controller in mounts else ""
    if name not in mounts:
        return
    group = groups.get(name) or (controller == "cpuset" and host.read("/proc/self/cpuset")) or ""
    steps = [step for step in group.split("/") if step]
    if ".." in steps:  # The cgroup lies outside this cgroup namespace, so no mounted folder shows it.
        return
    for depth in range(len(steps), -1, -1):
        yield "/".join([mounts[name], *steps[:depth]]), 1 if name else 2


def _mounts(host: hwlease.Host) -> dict[str, str]:
    """Return the mount point of each version 1 controller, and that of version 2 under the empty string."""
    mounts: dict[str, str] = {}
    for line in (host.read("/proc/mounts") or "").splitlines():
        if " cgroup" in line and len(fields := line.split()) >= 4:
            _, folder, kind, options = fields[:4]
            for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
                mounts.setdefault(name, folder.replace("\\040", " "))
    return mounts


def _groups(host: hwlease.Host) -> dict[str, str]:
    """Return this process's cgroup path for each controller, with the same keys as `_mounts`."""
    lines = (line.split(":", 2) for line in (host.read("/proc/self/cgroup") or "").splitlines())
    return {name: fields[2] for fields in lines if len(fields) == 3 for name in fields[1].split(",")}
