"""What discovery found."""

from __future__ import annotations

from typing import Any, Literal

import attrs

from hwlease._base.units import format_cpu_list
from hwlease.records import Cpus, Device, Link, Record, Sensor

BackendStatus = Literal["ok", "absent", "failed", "timeout"]
FAULTY: tuple[BackendStatus, ...] = ("failed", "timeout")


@attrs.frozen(kw_only=True, repr=False)
class Backend(Record):
    """What one plugin gave, or why it gave nothing."""

    name: str
    priority: int | None = None
    status: BackendStatus
    detail: str
    fix: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return attrs.asdict(self) | {"notes": list(self.notes), "warnings": list(self.warnings)}


@attrs.frozen(kw_only=True, repr=False)
class Inventory(Record):
    """The host at one moment."""

    devices: tuple[Device, ...]
    cpus: Cpus
    sensors: tuple[Sensor, ...]
    backends: tuple[Backend, ...]
    links: tuple[Link, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The inventory as `hwlease ls --json` prints it."""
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
