"""The records that discovery returns: the inventory, and the status of each backend."""

from __future__ import annotations

from typing import Any, Literal

import attrs

from hwlease._base.units import format_cpu_list
from hwlease.records import Cpus, Device, Link, Record, Sensor

BackendStatus = Literal["ok", "absent", "failed", "timeout"]
FAULTY: tuple[BackendStatus, ...] = ("failed", "timeout")


@attrs.frozen(kw_only=True, repr=False, eq=False)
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


@attrs.frozen(kw_only=True, repr=False, eq=False)
class Inventory(Record):
    """All backends' devices, CPUs, sensors and links at one moment."""

    devices: tuple[Device, ...]
    cpus: Cpus
    sensors: tuple[Sensor, ...]
    backends: tuple[Backend, ...]
    links: tuple[Link, ...] = ()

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
            "backends": [backend.to_dict() for backend in self.backends],
        }
