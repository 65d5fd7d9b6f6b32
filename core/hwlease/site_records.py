"""The records that site hooks are given: a request before it is granted, and a lease afterwards."""

from typing import Any, Literal, NamedTuple

from hwlease.records import Device


class Request(NamedTuple):
    """What a user asks for, as `hwlease_adjust_request` sees it. The fields follow `Pool.acquire`."""

    devices: int | None = 1
    """The number of devices, or None for all those that `device_ids` names."""
    device_ids: tuple[str, ...] = ()
    """The entries of `--device`, with its ranges expanded."""
    backend: str | None = None
    model: str | None = None
    min_memory: str | None = None
    exclude: tuple[str, ...] = ()
    memory: str | None = None
    """The share of each device, such as `20G` or `25%`, or None for whole devices."""
    cpus: int | Literal["auto"] = 0
    allow: frozenset[str] = frozenset()
    name: str | None = None
    time_limit_s: float | None = None

    @property
    def device_count(self) -> int:
        """How many devices are asked for, whether by a count or by a list."""
        return len(self.device_ids) if self.devices is None else self.devices

    def replace(self, **changes: Any) -> "Request":
        """Return a copy in which the named fields have new values. An unknown name raises `TypeError`."""
        return Request(**self._asdict() | changes)


class LeaseInfo(NamedTuple):
    """A lease as site hooks see it. Unlike a `Lease`, it holds nothing and can release nothing."""

    id: str | None
    """The lease's id. It is None only in a dry run."""
    name: str | None = None
    parent: str | None = None
    """The id of the lease that this one is nested in."""
    devices: tuple[Device, ...] = ()
    """The devices in the job's order, with the readings that they had at the grant."""
    memory_mib: int | None = None
    """The share of each device, or None if they are held whole or the size of one is unknown."""
    memory_fraction: float | None = None
    """The share as a fraction of each device, or None if they are held whole."""
    cpus: tuple[int, ...] = ()
    device_parent: str | None = None
    """The id of the lease from which the devices are drawn. It is None inside a lease that has only CPUs."""

    def replace(self, **changes: Any) -> "LeaseInfo":
        """Return a copy in which the named fields have new values. An unknown name raises `TypeError`."""
        return LeaseInfo(**self._asdict() | changes)
