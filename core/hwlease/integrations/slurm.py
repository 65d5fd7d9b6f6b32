"""Describing devices in the form of Slurm's gres.conf.

The rules come from Slurm's manual page gres.conf(5) and from src/interfaces/gres.c in SchedMD/slurm.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hwlease._base.messages import printable
from hwlease._base.units import format_cpu_list
from hwlease.errors import Unsatisfiable
from hwlease.framework.inventory import Inventory
from hwlease.records import Cpus, Device, Link

_NO_FLAG = "no_gpu_env"
# A backend gets the flag of the first of these variables that it sets. AMD's runtime also reads
# CUDA_VISIBLE_DEVICES, and applies it on top of ROCR_VISIBLE_DEVICES, so Slurm must not set both.
_FLAGS = {
    "ROCR_VISIBLE_DEVICES": "amd_gpu_env",
    "HIP_VISIBLE_DEVICES": "amd_gpu_env",
    "ZE_AFFINITY_MASK": "intel_gpu_env",
    "CUDA_VISIBLE_DEVICES": "nvidia_gpu_env",
}
# Slurm gives a meaning to spaces, commas, brackets and `#` in a file's name.
_PLAIN_PATH = re.compile(r"/[\w./:+-]+", re.ASCII)


class Vendor(NamedTuple):
    """One backend's devices, and the names of the variables with which its runtime selects them."""

    devices: Sequence[Device]
    variables: Collection[str]


class _Resource(NamedTuple):
    """A Slurm generic resource: its name, and its devices in the order in which Slurm numbers them."""

    name: str
    flag: str
    devices: Sequence[Device]


def gres_conf(inventory: Inventory, vendors: Sequence[Vendor], node_name: str) -> str:
    """Return gres.conf for these vendors' devices, with comments on what the other files need.

    Raises:
        Unsatisfiable: A device has no known file in /dev that Slurm could use to confine it.
    """
    resources = [_resource(vendor, is_first=position == 0) for position, vendor in enumerate(vendors)]
    _check_nodes([device for resource in resources for device in resource.devices])
    sockets = _sockets(inventory.cpus)
    lines = [f"# {printable(line)}" for line in _header(resources, sockets, node_name)]
    for resource in resources:
        links = _links(resource.devices, inventory.links)
        for device, counts in zip(resource.devices, links, strict=True):
            if device.healthy is False:
                lines.append(printable(f"# Device {device.index} is unhealthy now: {device.fault}"))
            fields = {
                "Name": resource.name,
                "Type": _type(device),
                "File" if len(device.files) == 1 else "MultipleFiles": ",".join(device.files),
                "Cores": _near_cores(device, inventory.cpus, sockets),
                "Links": counts,
                "Flags": resource.flag,
            }
            lines.append(" ".join(f"{key}={value}" for key, value in fields.items() if value))
    return "".join(f"{line}\n" for line in lines)


def _resource(vendor: Vendor, is_first: bool) -> _Resource:
    """Return the resource for a vendor's devices.

    Only the first vendor's resource is named `gpu`, since a resource's devices share flags and numbering.
    """
    devices = sorted(vendor.devices, key=_runtime_number)
    # Leave out a CPU's own GPU, or `--gres=gpu:1` could get it in place of a card. That is possible only at
    # the end of the list, because Slurm numbers devices by their position.
    while devices[-1].integrated and not all(device.integrated for device in devices):
        devices.pop()
    if not is_first:
        return _Resource(_word(devices[0].backend), _NO_FLAG, devices)
    flags = (flag for variable, flag in _FLAGS.items() if variable in vendor.variables)
    return _Resource("gpu", next(flags, _NO_FLAG), devices)


def _runtime_number(device: Device) -> int:
    """Return a device's number in its visibility variable. On AMD, that can differ from `Device.index`."""
    return int(device.visible_id) if device.visible_id.isdecimal() else device.index


def _check_nodes(devices: Sequence[Device]) -> None:
    users = Counter(path for device in devices for path in device.files)
    for device in devices:
        if not device.files:
            problem = "its plugin does not know its node in /dev, and an index does not give the node"
        elif odd := [path for path in device.files if not _PLAIN_PATH.fullmatch(path)]:
            problem = f"Slurm would misread the name of its node, {odd[0]!r:.80}"
        elif all(users[path] > 1 for path in device.files):
            problem = f"another device has the same node, {device.files[0]}, so Slurm cannot keep them apart"
        else:
            continue
        raise Unsatisfiable(
            f"cannot describe {device.backend} device {device.index} ({device.name}) to Slurm: {problem}. "
            "Run this on the host itself, with the vendor's management library installed, or write "
            "gres.conf by hand"
        )


def _header(resources: Sequence[_Resource], sockets: Sequence[Sequence[int]], node_name: str) -> list[str]:
    counts = Counter(f"{each.name}:{_type(device)}" for each in resources for device in each.devices)
    lines = [
        "slurm.conf needs:",
        f"  GresTypes={','.join(each.name for each in resources)}",
        f"  NodeName={node_name} Gres={','.join(f'{name}:{count}' for name, count in counts.items())}",
    ]
    if len(sockets) > 1:
        lines.append(
            f"Cores is numbered for a node with Sockets={len(sockets)} CoresPerSocket={len(sockets[0])}."
        )
    for resource in resources:
        if reason := _why_cgroup_is_needed(resource):
            lines += [
                f"{reason}, so only a cgroup keeps a job on its own.",
                "Set TaskPlugin=task/cgroup in slurm.conf, and ConstrainDevices=yes in cgroup.conf.",
            ]
        if setting := _setting_for_numbers(resource):
            lines.append(f"Jobs need {setting}, or Slurm's numbers will select other devices.")
    return lines


def _setting_for_numbers(resource: _Resource) -> str | None:
    """Return the setting that makes the runtime number its cards as the driver does, if one is needed."""
    if resource.flag == "intel_gpu_env":
        return "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"  # Otherwise a number may mean one tile of a card.
    if resource.flag == "nvidia_gpu_env" and len({device.name for device in resource.devices}) > 1:
        return "CUDA_DEVICE_ORDER=PCI_BUS_ID"  # Otherwise the fastest model comes first.
    return None


def _why_cgroup_is_needed(resource: _Resource) -> str | None:
    backend = resource.devices[0].backend
    if resource.flag == _NO_FLAG:
        return f"Slurm sets no variable for the {backend} devices"
    if resource.flag == "intel_gpu_env":
        return None  # `visible_id` may count tiles, but the setting that the header asks for counts cards.
    # Without a cgroup, Slurm fills the visibility variable with the devices' positions in gres.conf.
    if list(map(_runtime_number, resource.devices)) != list(range(len(resource.devices))):
        return f"Slurm numbers the {backend} devices differently from their runtime"
    return None


def _word(text: str) -> str:
    """Return text in lower case with underscores, as Slurm's own detection spells a model."""
    return re.sub(r"[^a-z0-9.-]+", "_", text.lower()).strip("_.-")


def _type(device: Device) -> str:
    # A type must begin with a letter. Slurm would read Ascend's 310P in `--gres=gpu:310p` as a count with the
    # suffix for peta.
    model = _word(device.name)
    return model if model[:1].isalpha() else _word(f"{device.backend} {model}")


def _sockets(cpus: Cpus) -> list[list[int]]:
    """Return each socket's cores in Slurm's order, or [] if Slurm's numbers for them cannot be known.

    Slurm numbers the cores socket by socket, starting with the socket of CPU 0, and takes all sockets to be
    of one size.
    """
    cores: dict[int | None, set[int]] = {}
    for cpu in sorted(cpus.layout):
        cores.setdefault(cpu.package, set()).add(cpu.core)
    if None in cores or len({len(each) for each in cores.values()}) > 1:
        return []
    return [sorted(each) for each in cores.values()]


def _near_cores(device: Device, cpus: Cpus, sockets: Sequence[Sequence[int]]) -> str | None:
    """Return Slurm's numbers for the cores of the sockets near a device. Slurm accepts only whole sockets."""
    near = set(device.near_cpus or cpus.numa.get(-1 if device.numa_node is None else device.numa_node, ()))
    cores = {cpu.core for cpu in cpus.layout if cpu.id in near}
    chosen = [number for number, socket in enumerate(sockets) if cores.intersection(socket)]
    # Slurm's manual advises leaving Cores out where any core will do, which speeds up its scheduling.
    if len(chosen) in (0, len(sockets)):
        return None
    size = len(sockets[0])
    return format_cpu_list(number * size + core for number in chosen for core in range(size))


def _links(devices: Sequence[Device], links: Sequence[Link]) -> list[str | None]:
    """Return each device's `Links` value: its number of fabric links to each device, or -1 to itself."""
    # The slices of a divided card have the same index, and cannot use the card's links.
    whole = {index for index, count in Counter(device.index for device in devices).items() if count == 1}
    lanes = {
        frozenset((link.a, link.b)): link.lanes
        for link in links
        if link.backend == devices[0].backend and link.kind == "fabric" and whole >= {link.a, link.b}
    }
    if not lanes:
        return [None] * len(devices)
    return [
        ",".join(str(-1 if a is b else lanes.get(frozenset((a.index, b.index)), 0)) for b in devices)
        for a in devices
    ]
