"""The records that plugins return to the core.

Records are immutable, a field's name gives its unit, and an unknown value is None, never 0. The core
checks each field of a plugin's record against the field's annotation.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import attrs

State = Literal["free", "leased", "shared", "busy", "unhealthy", "hidden"]
R = TypeVar("R", bound="Record")


class Record:
    """The base class of records, which are compared by their fields.

    attrs could generate `__repr__`, `__eq__` and `__hash__` for each class, but compiling them would slow
    every launch. Records have no slots for the same reason: attrs creates a class with slots twice.
    """

    __slots__ = ()
    __attrs_attrs__: "ClassVar[tuple[attrs.Attribute[Any], ...]]"

    def replace(self: R, **changes: Any) -> R:
        """Return a copy in which the named fields have new values. An unknown name raises `TypeError`."""
        return attrs.evolve(self, **changes)  # type: ignore[misc]

    def __repr__(self) -> str:
        """Show the fields that do not have their default value."""
        fields = ((field, getattr(self, field.name)) for field in self.__attrs_attrs__ if field.eq)
        shown = (f"{field.name}={value!r}" for field, value in fields if value not in (field.default, {}))
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        names = (each.name for each in self.__attrs_attrs__ if each.eq)
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def __hash__(self) -> int:
        names = (each.name for each in self.__attrs_attrs__ if each.eq and each.hash is not False)
        return hash(tuple(getattr(self, name) for name in names))


def _int_tuple(values: Iterable[int]) -> tuple[int, ...]:
    return tuple(values)


def _str_tuple(values: Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Detection(Record):
    """A plugin's report that its hardware seems to be on this host."""

    priority: int
    """If two plugins list the same device, or both describe the CPUs, the higher priority wins.

    Use 0 for a built-in backend, 50 for cuda, 60 for the other shipped plugins and 100 for a site's override.
    """
    evidence: str
    """What the plugin found, such as `/dev/acme0`. `hwlease doctor` shows it."""


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Traits(Record):
    """The facts about a backend that are the same on every host."""

    aliases: tuple[str, ...] = attrs.field(default=(), converter=_str_tuple)
    """Other names that `--backend` accepts."""
    runtime_files: tuple[str, ...] = attrs.field(default=(), converter=_str_tuple)
    """Glob patterns of the files that a process holds open once the vendor's runtime has started.

    If such a file is open, the runtime has chosen its devices, and `Lease.apply()` refuses other devices.
    """
    runtime_mappings: tuple[str, ...] = attrs.field(default=(), converter=_str_tuple)
    """Glob patterns of the files, such as libraries, that are mapped once the runtime has started."""
    by_default: bool = True
    """If false, a request gets the backend's devices only if it asks for them or the host has no others."""
    allows_shares: bool = True
    """If false, the backend's devices are leased only whole, and a request with `--memory` is refused."""
    torch_device: str | None = None
    """PyTorch's device type, such as `npu`. Several vendors use `cuda`."""
    torch_module: str | None = None
    """The module to import before `torch_device` can be used, such as `torch_npu`, if there is one."""
    distributed_backend: str | None = None
    """The backend to pass to `torch.distributed.init_process_group`, such as `hccl`."""


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Device(Record):
    """One thing that can be leased: a card, a chip or a slice."""

    backend: str = ""
    """The name of the plugin that listed the device. The core fills it in."""
    key: str = ""
    """The UUID, or else the PCI address and part, or else a name such as `cuda:0`. The core fills it in."""
    index: int
    """The device's number in the vendor's tool. Slices of one card share it."""
    visible_id: str = attrs.field(default=attrs.Factory(lambda self: str(self.index), takes_self=True))
    """The text that selects the device in a variable such as CUDA_VISIBLE_DEVICES. By default, the index."""
    name: str
    """The device's model. All devices of a lease have the same name, unless the user picks them."""
    uuid: str | None = None
    """The vendor's unique id. Give it, `pci` or both, since containers may disagree on the index."""
    pci: str | None = None
    """The PCI address in any usual spelling, such as `0000:3b:00.0` or `3B:00.0`."""
    part: str | None = None
    """Text such as `0` that tells apart the chips or slices that share a PCI address."""
    numa_node: int | None = None
    near_cpus: tuple[int, ...] = attrs.field(default=(), converter=_int_tuple)
    """The ids of the nearest CPUs. If this or `numa_node` is left out, the core looks up `pci` in sysfs."""
    files: tuple[str, ...] = attrs.field(default=(), converter=_str_tuple)
    """The device's own device nodes, such as `/dev/nvidia3`, but not nodes that all devices share."""
    labels: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """Further facts as text, under keys such as `driver_version` and `architecture`."""
    integrated: bool = False
    """Whether this is a GPU inside the CPU, which is used only if asked for or if the host has no other."""
    shareable: bool = True
    """False if the driver allows only one process on the device, so that a second share could not run."""
    memory_group: str | None = None
    """Text that is the same on all devices that draw on one memory, and that is unique on the host."""
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    idle_memory_mib: int = 1024
    """The most memory that the device uses when idle. If it uses more, it is busy.

    If used memory is no sign of a job, as on a device that uses the host's RAM, set this to
    `memory_total_mib`.
    """
    utilization: int | None = None
    """A percentage. Among free devices, hwlease prefers those without load."""
    power_w: float | None = None
    temperature_c: float | None = None
    healthy: bool | None = None
    """False keeps jobs off the device, unless they allow unhealthy devices. None counts as healthy."""
    fault: str | None = None
    """Why `healthy` is false."""
    pids: tuple[int, ...] = attrs.field(default=(), converter=_int_tuple)
    """The device's processes, as the driver numbers them. All but `passive_pids` make the device busy."""
    passive_pids: tuple[int, ...] = attrs.field(default=(), converter=_int_tuple)
    """The processes in `pids` that do not make the device busy, such as a display server."""
    pid_memory_mib: Mapping[int, int] = attrs.field(factory=dict, hash=False)
    """The device memory that each process uses, by pid."""
    pids_fault: str | None = None
    """Why listing the processes failed. The device then counts as busy, unless its load and memory are idle.

    Leave this None where the driver can never list processes.
    """
    busy_reason: str | None = None
    """Why the device is busy, if the plugin knows a reason besides its processes and used memory."""
    state: State = "free"
    """The core fills this in. A device is `shared` if shares of it are leased, `busy` if it is in use outside
    any lease, and `hidden` if a variable such as CUDA_VISIBLE_DEVICES leaves it out.
    """

    compute_only: bool = attrs.field(default=False, eq=False)
    """Whether the card is known to have no display output. If this is left out, the core looks up `pci`."""
    is_order_known: bool = attrs.field(default=True, eq=False)
    """False if, under the inherited variables, the runtime may number the devices in another order."""
    ordinal_step: int | None = attrs.field(default=1, eq=False)
    """How many ordinals the runtime uses for each device, such as 2 for two tiles, or None if that varies."""

    _ordinal: int | None = attrs.field(default=None, eq=False)
    """The device's position among those that were visible when it was read."""
    _read_under: str | None = attrs.field(default=None, eq=False)
    """The value that `HWLEASE_DEVICES` had when the device was read."""

    @property
    def ordinal(self) -> int | None:
        """The device's number in this process, as in `cuda:N`, or None if it is hidden or that is unknown.

        If the runtime numbers a card's tiles, this is the number of the first.
        """
        leased = os.environ.get("HWLEASE_DEVICES")
        if leased is None or leased == self._read_under:
            position = self._ordinal if self.is_order_known else None
        else:
            # The visible devices have changed since the reading: `Lease.apply()` was called, or this record
            # was sent to a job. HWLEASE_DEVICES lists the devices that are visible now.
            keys = leased.split(",")
            position = keys.index(self.key) if self.key in keys else None
        if not position:
            return position
        return None if self.ordinal_step is None else position * self.ordinal_step

    def to_dict(self) -> dict[str, Any]:
        """Return the device as `hwlease ls --json` prints it."""
        return attrs.asdict(self, recurse=False, filter=lambda field, _: field.eq is True) | {
            "ordinal": self.ordinal,
            "near_cpus": list(self.near_cpus),
            "files": list(self.files),
            "labels": dict(self.labels),
            "pids": list(self.pids),
            "passive_pids": list(self.passive_pids),
            "pid_memory_mib": {str(pid): mib for pid, mib in self.pid_memory_mib.items()},
        }


LinkKind = Literal["system", "node", "bridge", "switches", "switch", "board", "fabric"]


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Link(Record):
    """The best connection between two devices of one backend. `a` and `b` are their indices."""

    backend: str = ""
    """The core fills this in."""
    a: int
    b: int
    kind: LinkKind
    """From worst to best: `system` crosses NUMA nodes, `node` stays within one, `bridge` passes a PCIe host
    bridge, `switches` several PCIe switches and `switch` one, `board` stays on one board, and `fabric` is the
    vendor's own interconnect, such as NVLink or HCCS.
    """
    lanes: int = 1
    """How many fabric links are bonded between the two devices. More is better."""
    label: str | None = None
    """The vendor's name for the link, such as `NV4`. `hwlease ls --topology` shows it."""

    def to_dict(self) -> dict[str, Any]:
        """Return the link as `hwlease ls --json` prints it."""
        return attrs.asdict(self, recurse=False)


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Sensor(Record):
    """An energy counter or a power reading."""

    backend: str = ""
    """The core fills this in."""
    id: str
    """An id that is unique on the host, so begin it with the backend's name."""
    name: str
    """What reports call the sensor."""
    method: Literal["counter", "sampled"]
    """`counter` if the raw value is the energy used so far, or `sampled` if it is the present power."""
    scale: float = 1.0
    """Joules (for a counter) or watts (for sampled power) in one unit of the raw value."""
    range: int | None = None
    """The raw value at which a counter wraps to 0. If this is None, a counter that falls counts as reset."""
    path: str | None = None
    """A file that holds the raw value as an integer. The core reads it, in place of `hwlease_read_energy`."""
    devices: tuple[int, ...] = attrs.field(default=(), converter=_int_tuple)
    """The indices of the devices whose energy the sensor measures."""
    addresses: tuple[str | None, ...] = ()
    """The PCI address of each of `devices`, for `toolkit.current_indices`. The core fills this in."""
    package: int | None = None
    """The number of the CPU package (socket) whose energy the sensor measures."""
    in_total: bool = True
    """False if another sensor already counts the same energy, so that totals must leave this one out."""
    covers_unlisted: bool = False
    """True if the sensor also measures a chip that is not listed, as in a container with half a board."""
    interval_s: float = 1.0
    """The time between readings while the sensor is being measured."""
    fault: str | None = None
    """Why the sensor cannot be read, or None if it can."""
    fix: str | None = None
    """What the user can do about `fault`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the sensor as `hwlease ls --json` prints it."""
        fields = attrs.asdict(self, recurse=False, filter=lambda field, _: field.name != "addresses")
        return fields | {"devices": list(self.devices)}


class Cpu(NamedTuple):
    """One online logical CPU. `id` is the kernel's number for it."""

    id: int
    core: int
    """The lowest id among the CPUs that share this CPU's physical core."""
    package: int | None = None
    """The number of its socket."""
    node: int | None = None
    """The number of its NUMA node."""
    l3: int | None = None
    """The lowest id among the CPUs that share this CPU's L3 cache."""
    kind: int = 0
    """0 for the host's fastest kind of core, 1 for the next fastest, and so on."""


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Cpus(Record):
    """The host's online CPUs, and which of them this process may use."""

    layout: tuple[Cpu, ...]
    """One `Cpu` for each online CPU."""
    allowed: tuple[int, ...] = attrs.field(converter=_int_tuple)
    """The ids of the CPUs that this process may use. There must be at least one."""
    nodes: tuple[int, ...] = attrs.field(default=(), converter=_int_tuple)
    """The numbers of all NUMA nodes, including those without CPUs."""
    quota: float | None = None
    """The cgroup's limit on CPU time, as a number of CPUs, or None if there is no limit."""
    isolated: tuple[int, ...] = attrs.field(default=(), converter=_int_tuple)
    """The CPUs among which Linux balances no load, because of the boot option `isolcpus`."""

    @property
    def online(self) -> int:
        """The number of online logical CPUs."""
        return len(self.layout)

    @property
    def cores(self) -> int:
        """The number of physical cores."""
        return len({cpu.core for cpu in self.layout})

    @property
    def packages(self) -> int:
        """The number of sockets."""
        return len({cpu.package for cpu in self.layout})

    @property
    def numa(self) -> dict[int, tuple[int, ...]]:
        """The ids of each NUMA node's CPUs, by the node's number."""
        return {node: tuple(cpu.id for cpu in self.layout if cpu.node == node) for node in self.nodes}
