"""The drains that are in force, and which devices they cover. A drain keeps new jobs off a device.

Each drain is a file in `drains/`, so that commands which run at the same time need no lock.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import hwlease
from hwlease_lab.trust import Ignored, check_writers, read_trusted

_SCHEMA = 1
_KEYS = ("key", "uuid", "pci", "part", "slices", "by", "date", "reason")
"""The keys of a drain's file, in the order of the fields of `Drain`."""


class Drain(NamedTuple):
    """A device that is out of use, described as it was when it was drained."""

    key: str
    uuid: str | None
    pci: str | None
    part: str | None
    """The chip or slice, or None if the drain covers everything at the PCI address."""
    slices: Sequence[str]
    """The UUIDs of a divided card's slices, if the whole card is drained. They identify it if it is moved."""
    by: str
    date: str
    reason: str | None

    @property
    def description(self) -> str:
        return f"drained by {self.by} on {self.date}" + (f": {self.reason}" if self.reason else "")

    def covered(self, devices: Sequence[hwlease.Device]) -> list[hwlease.Device]:
        """Return the devices that this drain applies to. They are found by UUID, or else by PCI address."""
        if same := _with_uuid(devices, [self.uuid] if self.uuid else []):
            return same
        pci = next((device.pci for device in _with_uuid(devices, self.slices)), self.pci)
        return [device for device in devices if self._is_in_place(device, pci)]

    def _is_in_place(self, device: hwlease.Device, pci: str | None) -> bool:
        """Return whether a device is where the drained one was, and is not known to be a replacement."""
        if not pci:
            return device.key == self.key
        if device.pci != pci:
            return False
        if device.part == self.part:
            # `covered` has found no device with the drained UUID. So if both UUIDs are known, they differ,
            # and this device is a replacement.
            return not (self.uuid and device.uuid)
        # The parts differ. If either is None, the card has been divided into slices since the drain, or made
        # whole again, and the drain still covers it. Otherwise this is another slice of the card.
        return None in (self.part, device.part)

    def to_json(self) -> str:
        return json.dumps({"schema": _SCHEMA, **dict(zip(_KEYS, self, strict=True))}, indent=1) + "\n"


def _with_uuid(devices: Sequence[hwlease.Device], uuids: Sequence[str]) -> list[hwlease.Device]:
    # A vendor's library and its tool can differ in letter case, and in whether they print `GPU-`.
    def plain(uuid: str) -> str:
        return uuid.lower().removeprefix("gpu-")

    return [device for device in devices if device.uuid and plain(device.uuid) in map(plain, uuids)]


def mark_drained(devices: Sequence[hwlease.Device], drains: Iterable[Drain]) -> list[hwlease.Device]:
    """Return the devices, with the drained ones unhealthy. A fault that the driver reports is kept too."""
    marked = {device.key: device for device in devices}
    for drain in drains:
        for device in drain.covered(list(marked.values())):
            fault = "; ".join(filter(None, (drain.description, device.fault)))
            marked[device.key] = device.replace(healthy=False, fault=fault)
    return list(marked.values())


def read_drains(folder: str, warn: Callable[[str], None]) -> dict[str, Drain]:
    """Return the drains by the paths of their files. `warn` is told of each file that is ignored."""
    drains = {}
    try:
        paths = _drain_files(folder)
    except Ignored as problem:
        warn(str(problem))
        return {}
    for path in paths:
        try:
            if (text := read_trusted(folder, path)) is not None:
                drains[path] = _parse(path, text)
        except Ignored as problem:
            warn(str(problem))
    return drains


def _drain_files(folder: str) -> Iterable[str]:
    path = f"{folder}/drains"
    try:
        check_writers(folder, path, os.lstat(path))
        return [f"{path}/{name}" for name in sorted(os.listdir(path)) if name.endswith(".json")]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise Ignored(path, f"it cannot be read ({error.strerror}); run `hwlease lab init` again") from None


def _parse(path: str, text: str) -> Drain:
    try:
        fields = json.loads(text)
        if fields["schema"] > _SCHEMA:
            raise Ignored(path, "it is in a newer format; upgrade hwlease-lab")
        drain = Drain(*(fields[key] for key in _KEYS))
        optional = (text or "" for text in (drain.uuid, drain.pci, drain.part, drain.reason))
        if all(isinstance(text, str) for text in (drain.key, drain.by, drain.date, *drain.slices, *optional)):
            return drain
    except (ValueError, LookupError, TypeError):
        pass
    raise Ignored(path, "it is damaged; delete it, and drain the device again")
