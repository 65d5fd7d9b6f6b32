"""The records that discovery returns: the inventory, and the status of each backend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import attrs

from hwlease._base.units import format_cpu_list
from hwlease.errors import UsageError
from hwlease.records import Cpus, Device, Link, Record, Sensor, Traits

if TYPE_CHECKING:

    class Origin(Protocol):
        """The plugins from which an inventory was read, which answer the inventory's questions."""

        listed: Sequence[Device]
        """Every device that the plugins listed, even if it was then outranked or dropped by the site."""

        def choose(
            self, inventory: Inventory, count: int, among: Iterable[Device] | None
        ) -> tuple[Device, ...] | None: ...
        def env(self, inventory: Inventory, devices: Iterable[Device]) -> dict[str, str | None]: ...
        def traits(self, backend: str) -> Traits: ...


BackendStatus = Literal["ok", "absent", "failed", "timeout"]
FAULTY: tuple[BackendStatus, ...] = ("failed", "timeout")


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Backend(Record):
    """One plugin as seen on this host."""

    name: str
    priority: int | None = None
    """The priority of the plugin's `Detection`, or None if it gave none."""
    status: BackendStatus
    """`absent` means that the plugin found no hardware or is switched off. `timeout` means that it hung."""
    detail: str
    """What the plugin found, or why it found nothing."""
    fix: str | None = None
    """What the user can do about a failure."""
    container_files: tuple[str, ...] = ()
    """The files that the plugin's `hwlease_container_files` named."""
    notes: tuple[str, ...] = ()
    """The text that was passed to `Host.note`. `warnings` has the text that was passed to `Host.warn`."""
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the backend as `hwlease ls --json` prints it."""
        return attrs.asdict(self) | {
            name: list(getattr(self, name)) for name in ("container_files", "notes", "warnings")
        }


@attrs.frozen(kw_only=True, repr=False, eq=False, slots=False)
class Inventory(Record):
    """All backends' devices, CPUs, sensors and links at one moment."""

    devices: tuple[Device, ...]
    cpus: Cpus
    sensors: tuple[Sensor, ...]
    backends: tuple[Backend, ...]
    links: tuple[Link, ...] = ()
    _origin: Origin | None = attrs.field(default=None, eq=False)

    def choose(self, count: int, among: Iterable[Device] | None = None) -> tuple[Device, ...] | None:
        """Return the best-linked legal set of `count` devices of one model, in a job's order, or None.

        This takes no lease. Hidden and unhealthy devices are never chosen.

        Args:
            count: How many devices to choose.
            among: The devices that the caller knows to be available. A device is chosen last if this
                inventory shows it in use, or if it is used only on request. The default is the free devices
                that a plain request for a lease could get. They may come from an earlier inventory, and the
                result then has those same objects.

        Raises:
            UsageError: The count is malformed, or a device is not one of this inventory's.
            Unsatisfiable: The devices' plugin fails.
        """
        return self._require_origin().choose(self, count, among)

    def env(self, devices: Iterable[Device]) -> dict[str, str | None]:
        """Return the variables that show a job exactly these devices. A value of None unsets a variable.

        The job numbers the devices in the order given, unless their plugin prescribes another.

        Raises:
            Unsatisfiable: The vendor's runtime does not accept this set, it mixes vendors, or a device is
                hidden.
            UsageError: A device is given twice, or is not one of this inventory's.
            Error: The devices' plugin fails.
        """
        return self._require_origin().env(self, devices)

    def traits(self, backend: str) -> Traits:
        """Return the traits of the backend with this name or alias. An unknown name raises `UsageError`."""
        return self._require_origin().traits(backend)

    def _require_origin(self) -> Origin:
        if self._origin is None:
            raise UsageError("this inventory has no plugins to ask; get one from hwlease.discover()")
        return self._origin

    def to_dict(self) -> dict[str, Any]:
        """Return the inventory as `hwlease ls --json` prints it."""
        return {
            "schema": 1,
            "devices": [device.to_dict() for device in self.devices],
            "cpus": {
                "online": self.cpus.online,
                "cores": self.cpus.cores,
                "packages": self.cpus.packages,
                "numa": {str(node): format_cpu_list(cpus) for node, cpus in self.cpus.numa.items()},
                "allowed": format_cpu_list(self.cpus.allowed),
                "quota": self.cpus.quota,
            },
            "sensors": [sensor.to_dict() for sensor in self.sensors],
            "links": [link.to_dict() for link in self.links],
            "backends": [backend.to_dict() for backend in self.backends],
        }
