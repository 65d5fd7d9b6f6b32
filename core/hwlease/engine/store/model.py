"""Requests and grants as the store knows them: in terms that any process can judge, in any container."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hwlease._base.units import runs_of
from hwlease.engine.store.ranges import WHOLE_DEVICE, Ranges, size
from hwlease.framework.devices import index_name, stable_names
from hwlease.records import Device

HOST = ""
"""The outermost scope. Inside a lease, the scope is that lease's id."""

Scopes = tuple[str, ...]
"""From the host inwards. A claim is set in all of them, and contested only in the last."""


class ClaimNames(NamedTuple):
    """The names that a claim on a resource sets, and those that it tests. The first of each identifies it."""

    locked: tuple[str, ...]
    checked: tuple[str, ...]

    @classmethod
    def of(cls, device: Device) -> ClaimNames:
        # A reader that knows no stable name must exclude one that does, yet two containers that each know
        # their own card 0 by name must not exclude each other. So the marker is tested by the nameless alone.
        by_index, marker = f"index:{index_name(device)}", f"marker:{index_name(device)}"
        if names := stable_names(device):
            return cls((*names, marker), (*names, by_index))
        return cls((by_index,), (by_index, marker))

    @property
    def name(self) -> str:
        return self.locked[0]

    def overlaps(self, other: ClaimNames) -> bool:
        return not set(self.locked).isdisjoint(other.checked)


CPUS = ClaimNames(("cpus",), ("cpus",))


def scoped(scope: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{scope}|{name}" for name in names) if scope else names


def lease_marker(lease_id: str) -> str:
    """Claimed for as long as the lease lasts."""
    return f"lease:{lease_id}"


def job_marker(lease_id: str) -> str:
    """Claimed by the keeper of each job on the lease."""
    return f"job:{lease_id}"


class DeviceOption(NamedTuple):
    """A device that a request could be given."""

    claim_names: ClaimNames
    capacity_mib: int
    need_mib: int | None
    """None for all of it."""

    @property
    def claim_name(self) -> str:
        return self.claim_names.name

    @property
    def units(self) -> int:
        return WHOLE_DEVICE if self.need_mib is None else self.need_mib

    def fits(self, taken: int, outside_mib: int = 0) -> bool:
        return (
            taken == 0 if self.need_mib is None else taken + outside_mib + self.need_mib <= self.capacity_mib
        )


class Demand(NamedTuple):
    """A request, resolved against a host."""

    device_count: int
    groups: tuple[tuple[DeviceOption, ...], ...]
    """All the devices come from one group."""
    device_scope: str
    cpu_count: int
    cpu_pool: frozenset[int]
    cpu_scope: str
    allow_busy: bool
    may_backfill: bool

    @property
    def options(self) -> Iterator[DeviceOption]:
        return (option for group in self.groups for option in group)


class DeviceGrant(NamedTuple):
    """What a lease has of one device."""

    key: str
    claim_names: ClaimNames
    ranges: Ranges

    @property
    def claim_name(self) -> str:
        return self.claim_names.name

    @property
    def units(self) -> int:
        return size(self.ranges)


class Grant(NamedTuple):
    backend: str | None
    devices: tuple[DeviceGrant, ...]
    device_scopes: Scopes
    cpus: tuple[int, ...]
    cpu_scopes: Scopes

    @property
    def memory_mib(self) -> int | None:
        """The share of each device, or None if they are held whole."""
        smallest = min((device_grant.units for device_grant in self.devices), default=WHOLE_DEVICE)
        return None if smallest == WHOLE_DEVICE else smallest

    @property
    def parent(self) -> str | None:
        return max(self.device_scopes, self.cpu_scopes, key=len)[-1] or None

    def claims(self) -> list[tuple[Scopes, ClaimNames, Ranges]]:
        listed = [
            (self.device_scopes, device_grant.claim_names, device_grant.ranges)
            for device_grant in self.devices
        ]
        return [*listed, (self.cpu_scopes, CPUS, runs_of(self.cpus))] if self.cpus else listed
