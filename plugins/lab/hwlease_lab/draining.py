"""`hwlease lab drain` and `hwlease lab undrain`."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import hwlease
from hwlease import toolkit
from hwlease_lab.drains import Drain, read_drains
from hwlease_lab.trust import Ignored, check_writers

_LONGEST_REASON = 200


def drain(folder: str, listed: Sequence[str], reason: str) -> None:
    """Take devices out of use. If any listed device is unknown, nothing is drained."""
    _require_right(folder, "drain")
    if len(reason := " ".join(reason.split())) > _LONGEST_REASON:
        raise hwlease.UsageError(f"a reason may have at most {_LONGEST_REASON} characters; shorten it")
    entries, inventory = toolkit.device_entries(listed), hwlease.discover()
    for devices in [toolkit.find_devices(entry, inventory) for entry in entries]:
        for each in _new_drains(devices, inventory, reason or None):
            path = f"{folder}/drains/{quote(each.key, safe=':')}.json"
            toolkit.write_atomically(path, each.to_json(), sync=True)
        is_held = any(device.state in ("leased", "shared") for device in devices)
        toolkit.say(f"drained {_label(devices)}" + ("; jobs that run on it will finish" if is_held else ""))
    _sync(folder)


def undrain(folder: str, listed: Sequence[str]) -> None:
    """Bring devices back into use, even missing cards. If any device is unknown, nothing is undrained."""
    _require_right(folder, "undrain")
    entries, inventory = toolkit.device_entries(listed), hwlease.discover()
    drains = read_drains(folder, toolkit.say)
    for label, paths in [_find_drains(entry, inventory, drains) for entry in entries]:
        for path in paths:
            Path(path).unlink(missing_ok=True)
        toolkit.say(f"undrained {label}" if paths else f"{label} was not drained")
    _sync(folder)


def _require_right(folder: str, action: str) -> None:
    if os.geteuid() not in (0, owner := os.stat(folder).st_uid):
        who = "root" if owner == 0 else f"root or {toolkit.user_name(owner)}"
        instead = ", or keep your own jobs off a device with --exclude" if action == "drain" else ""
        raise hwlease.UsageError(f"only {who} may {action} devices; use sudo{instead}")
    if not os.path.exists(f"{folder}/drains"):
        raise hwlease.Error(f"{folder}/drains is missing; run `hwlease lab init` again")
    try:
        check_writers(folder, f"{folder}/drains", os.lstat(f"{folder}/drains"))
    except Ignored as problem:
        raise hwlease.Error(str(problem)) from None


def _new_drains(
    devices: list[hwlease.Device], inventory: hwlease.Inventory, reason: str | None
) -> list[Drain]:
    """Return a drain for each device, or a single drain if the devices are all the slices of a card."""
    by = (os.geteuid() == 0 and os.environ.get("SUDO_USER")) or toolkit.user_name(os.geteuid())
    first, date = devices[0], time.strftime("%Y-%m-%d")
    is_all_at_address = devices == [device for device in inventory.devices if device.pci == first.pci]
    if first.pci and first.part and is_all_at_address and len({device.index for device in devices}) == 1:
        # Drain the card by its PCI address, so that the drain also covers any new slices if the card is later
        # divided differently.
        slices = [device.uuid for device in devices if device.uuid]
        return [Drain(first.pci, None, first.pci, None, slices, by, date, reason)]
    return [Drain(each.key, each.uuid, each.pci, each.part, [], by, date, reason) for each in devices]


def _find_drains(
    entry: str, inventory: hwlease.Inventory, drains: Mapping[str, Drain]
) -> tuple[str, list[str]]:
    """Return a label for what an entry of a device list names, and the paths of the drains to delete."""
    covered = {path: drain.covered(inventory.devices) for path, drain in drains.items()}
    missing = {path: drains[path] for path in drains if not covered[path]}
    try:
        devices = toolkit.find_devices(entry, inventory)
    except hwlease.Unsatisfiable as unknown:
        if found := _find_missing(entry, inventory, missing):
            return found
        if missing:
            keys = ", ".join(drain.key for drain in missing.values())
            raise hwlease.Unsatisfiable(
                f"{unknown}\nname a drained device that is missing by its id: {keys}"
            ) from None
        raise
    paths = [path for path in drains if any(device in devices for device in covered[path])]
    if others := [device for path in paths for device in covered[path] if device not in devices]:
        card = f"{others[0].backend}:{others[0].index}"
        raise hwlease.UsageError(f"{entry} is part of a card that is drained as a whole; undrain {card}")
    return (not paths and _find_missing(entry, inventory, missing)) or (_label(devices), paths)


def _find_missing(
    entry: str, inventory: hwlease.Inventory, missing: Mapping[str, Drain]
) -> tuple[str, list[str]] | None:
    """Return a label and the drains' paths if an entry names a drained device that the host has lost."""
    # Each missing device gets a stand-in, so that `find_devices` can match it by key, UUID or PCI address. A
    # stand-in's index is -1, because the old index may now belong to another card.
    stand_ins = [
        hwlease.Device(key=d.key, uuid=d.uuid, pci=d.pci, index=-1, name="") for d in missing.values()
    ]
    try:
        keys = [
            device.key for device in toolkit.find_devices(entry, inventory.replace(devices=tuple(stand_ins)))
        ]
    except hwlease.Unsatisfiable:
        return None
    return f"{', '.join(keys)} (now missing)", [path for path, drain in missing.items() if drain.key in keys]


def _label(devices: Sequence[hwlease.Device]) -> str:
    first = devices[0]
    if len(devices) > 1:
        return f"the {len(devices)} devices of {first.pci or f'{first.backend}:{first.index}'}"
    return f"{first.backend}:{first.index} ({first.name}, {first.key})"


def _sync(folder: str) -> None:
    """Wait until the changes are on the disk. A machine with a broken card may crash at any moment."""
    fd = os.open(f"{folder}/drains", os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
