"""The store's data types: demands, grants, and the records of leases and waiters.

These types identify a device by its claim names, such as `pci:0000:3b:00.0`, which mean the same in every
process and container. Nothing here opens a file or takes a lock.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hwlease._base.units import runs_of
from hwlease.engine.store.ranges import UNSIZED_UNITS, WHOLE_DEVICE, Ranges, size
from hwlease.framework.devices import index_name, stable_names
from hwlease.records import Device

HOST = ""
"""The outermost scope. A scope is what a request draws from: the host, or a lease named by its id."""

Scopes = tuple[str, ...]
"""A lease's scopes from the host inwards, such as `(HOST, parent_id)` for a nested lease.

A claim is locked in every scope, but checked only in the last, so it does not conflict with its parent's.
"""


class ClaimNames(NamedTuple):
    """The names that a lease locks to claim a device or CPUs, and the names it checks for rival claims."""

    locked: tuple[str, ...]
    checked: tuple[str, ...]

    @classmethod
    def of(cls, device: Device) -> "ClaimNames":
        # A process that cannot read a device's UUID or PCI address locks `index:N` instead. Processes that
        # can must still conflict with it, so they check `index:N` and lock `marker:N`, which only index-only
        # processes check. They never lock `index:N`, because two containers may each call a different card 0.
        by_index, marker = f"index:{index_name(device)}", f"marker:{index_name(device)}"
        if names := stable_names(device):
            return cls((*names, marker), (*names, by_index))
        return cls((by_index,), (by_index, marker))

    def in_memory_group(self, group: str, is_share: bool) -> "ClaimNames":
        """Add the names for a device that has memory in common with others, as MIG compute instances do.

        Shares of all the group's devices claim their MiB under one name, so they are counted together. Two
        devices of the group may both be leased whole, but such a lease may use all the memory, so it cannot
        coexist with a share of any device in the group.
        """
        shares, exclusive = f"shares:{group}", f"exclusive:{group}"
        if is_share:
            return ClaimNames((*self.locked, shares), (*self.checked, shares, exclusive))
        return ClaimNames((*self.locked, exclusive), (*self.checked, shares))

    @property
    def shared_memory(self) -> str | None:
        """For a share of a device in a memory group, the `shares:GROUP` name. Otherwise None."""
        name = self.locked[-1]
        return name if name.startswith("shares:") and name in self.checked else None

    @property
    def name(self) -> str:
        """The first locked name. It serves as the device's key in dictionaries, and is its "claim name"."""
        return self.locked[0]

    @property
    def stable(self) -> tuple[str, ...]:
        """The names that come from the device's UUID and PCI address, and not from its index."""
        return tuple(name for name in self.locked if name.startswith(("pci:", "uuid:")))

    def overlaps(self, other: "ClaimNames") -> bool:
        """Return whether a claim under `other` would conflict with a claim under these names."""
        return not set(self.locked).isdisjoint(other.checked)


CPUS = ClaimNames(("cpus",), ("cpus",))


def scoped(scope: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the claim names to use in a scope. Inside the parent lease P, `cpus` becomes `P|cpus`."""
    return tuple(f"{scope}|{name}" for name in names) if scope else names


def lease_marker(lease_id: str) -> str:
    """Return the name of the marker that stays locked for as long as the lease lasts."""
    return f"lease:{lease_id}"


def job_marker(lease_id: str) -> str:
    """Return the name of the marker that a keeper locks while it supervises a job on the lease."""
    return f"job:{lease_id}"


class DeviceOption(NamedTuple):
    """A device that a request could be given."""

    claim_names: ClaimNames
    capacity_mib: int
    """The most MiB that all shares of the device may add up to, including the requested share."""
    need_mib: int | None
    """The size of the share that the request needs, or None if it needs the whole device."""

    @property
    def claim_name(self) -> str:
        return self.claim_names.name

    @property
    def units(self) -> int:
        return WHOLE_DEVICE if self.need_mib is None else self.need_mib

    def fits(self, taken: int, outside_mib: int = 0) -> bool:
        """Return whether the request fits beside leases of `taken` MiB and unleased use of `outside_mib`."""
        if self.need_mib is None:
            return taken == 0
        return taken + outside_mib + self.need_mib <= self.capacity_mib


class Demand(NamedTuple):
    """A request after it has been resolved into the devices and CPUs of this host that could serve it."""

    device_count: int
    groups: tuple[tuple[DeviceOption, ...], ...]
    """The possible devices, usually in one group for each model. A lease draws from a single group."""
    device_scope: str
    cpu_count: int
    cpu_pool: frozenset[int]
    cpu_scope: str
    allow_busy: bool
    may_backfill: bool
    """Whether the job's time limit is short enough (an hour at most) for the job to jump the queue."""
    legal_sets: tuple[int, ...] = ()
    """The combinations of devices that the vendor's runtime accepts, or () if it accepts any.

    A lease takes exactly one combination. Each is a bit mask in which bit N stands for option N.
    """

    @property
    def options(self) -> Iterator[DeviceOption]:
        return (option for group in self.groups for option in group)

    def members(self, mask: int) -> list[DeviceOption]:
        """Return the devices of a legal set, which is given as one of the bit masks in `legal_sets`."""
        return [option for position, option in enumerate(self.options) if mask >> position & 1]


class DeviceGrant(NamedTuple):
    """The units of one device that a lease holds."""

    key: str
    claim_names: ClaimNames
    ranges: Ranges
    is_unsized: bool = False
    """Whether this is a share of a device of unknown memory size. Its units are then millionths, not MiB."""

    @property
    def claim_name(self) -> str:
        return self.claim_names.name

    @property
    def units(self) -> int:
        return size(self.ranges)


class Grant(NamedTuple):
    """The devices and CPUs that a lease holds, and the scopes that it drew them from."""

    backend: str | None
    devices: tuple[DeviceGrant, ...]
    device_scopes: Scopes
    cpus: tuple[int, ...]
    cpu_scopes: Scopes

    @property
    def is_share(self) -> bool:
        return any(device_grant.units < WHOLE_DEVICE for device_grant in self.devices)

    @property
    def memory_mib(self) -> int | None:
        """The size of the share on each device. It is None for whole devices, and for an unknown size."""
        if not self.is_share or self.unsized_fraction:
            return None
        return min(device_grant.units for device_grant in self.devices)

    @property
    def unsized_fraction(self) -> float | None:
        """The share of each device of unknown size, as a fraction, or None if there is no such share."""
        return min((each.units / UNSIZED_UNITS for each in self.devices if each.is_unsized), default=None)

    @property
    def parent(self) -> str | None:
        """The id of the innermost lease that this grant draws from, if there is one."""
        return max(self.device_scopes, self.cpu_scopes, key=len)[-1] or None

    @property
    def device_parent(self) -> str | None:
        """The id of the lease that this grant's devices are drawn from, if there is one."""
        return self.device_scopes[-1] or None

    def claims(self) -> list[tuple[Scopes, ClaimNames, Ranges]]:
        """Return the scopes, names and units of every claim that this grant needs."""
        listed = [
            (self.device_scopes, device_grant.claim_names, device_grant.ranges)
            for device_grant in self.devices
        ]
        return [*listed, (self.cpu_scopes, CPUS, runs_of(self.cpus))] if self.cpus else listed


class Owner(NamedTuple):
    """The id of a lease or a waiter, and the process that asked for it."""

    id: str
    name: str | None
    pid: int
    """The pid in the owner's own PID namespace. `owner_pids.py` translates it for other namespaces."""
    command: tuple[str, ...]
    """The command. A record that was read from the store has only the program and the script."""
    since: float
    pid_namespace: str | None = None
    """The owner's PID namespace. This field and `start_ticks` are set only for an owner in a container."""
    start_ticks: int | None = None
    batch: str | None = None
    """The id of the batch that the lease or the waiter belongs to."""


class LeaseRecord(NamedTuple):
    """A lease, as its record in the store describes it."""

    owner: Owner
    uid: int
    """The user who owns the record's file. Unlike the file's contents, this cannot be forged."""
    until: float | None
    grant: Grant


class WaiterRecord(NamedTuple):
    """A waiter, as its record in the store describes it."""

    owner: Owner
    uid: int
    demand: Demand
    request: dict[str, Any]
    """The options that the user gave, for `status` to show. The queue itself goes by `demand`."""
    reason: str
    blocked_from_outside: bool
    """Whether processes outside hwlease would block the waiter even after every lease had ended."""
    leases_at_arrival: Sequence[str]
    """The ids of the leases that existed when the waiter joined the queue."""
    gives_way: bool = False
    """Whether another user's later request may join ahead of the waiter. Earlier releases never set this."""


class ParentLeases(NamedTuple):
    """The leases from which a request's devices and its CPUs come. None means that they are the host's."""

    devices: LeaseRecord | None = None
    cpus: LeaseRecord | None = None

    @property
    def device_scopes(self) -> Scopes:
        return (*self.devices.grant.device_scopes, self.devices.owner.id) if self.devices else (HOST,)

    @property
    def cpu_scopes(self) -> Scopes:
        return (*self.cpus.grant.cpu_scopes, self.cpus.owner.id) if self.cpus else (HOST,)

    @property
    def ids(self) -> tuple[str | None, str | None]:
        return self.devices and self.devices.owner.id, self.cpus and self.cpus.owner.id


NO_PARENT = ParentLeases()
