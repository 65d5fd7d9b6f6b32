"""Lists the cards from sysfs. Intel's two kernel drivers, i915 and xe, give no name, memory or load there."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress

from hwlease import DriverError, Host, toolkit
from hwlease_intel import card_folders
from hwlease_intel.cards import Card

_NODES = "/dev/dri"


def cards(host: Host) -> list[Card]:
    """Return the cards that this process can use, and any broken ones, in PCI order.

    sysfs shows a container every card of the host, but Intel's runtime numbers only the cards whose
    /dev/dri/renderD* node it can open. Raises `DriverError` if discrete cards have such nodes here, but this
    user may open none of them.
    """
    nodes = _nodes_by_kernel_name(host)
    usable, denied = [], []
    for folder in card_folders(host):
        card = _card(host, folder)
        own = {name: nodes[name] for name in host.listdir(f"{folder}/drm") if name in nodes}
        render_node = next((path for name, path in own.items() if name.startswith("renderD")), None)
        if card.fault or (render_node and os.access(host.path(render_node), os.R_OK | os.W_OK)):
            usable.append(card._replace(files=tuple(own.values())))
            continue
        reason = f"{render_node} may not be opened" if render_node else f"it has no render node in {_NODES}"
        host.note(f"the GPU at {card.pci} is left out, because {reason}")
        if render_node and not card.is_integrated:
            denied.append(render_node)
    if denied and all(card.is_integrated for card in usable):
        fix = "join the group that owns it (usually `render`) and log in again; under Slurm, ask for a GPU"
        raise DriverError(f"this user may not open {denied[0]}", fix)
    return sorted(usable, key=lambda card: (len(card.pci), card.pci))


def hwmon_folders(host: Host, folder: str, name: str) -> list[str]:
    """Return those of a card's hwmon folders whose `name` matches a regular expression."""
    found = host.find(f"{folder}/hwmon", r"hwmon\d+")
    return [each for each in found if re.fullmatch(name, host.read(f"{each}/name") or "")]


def package_input(host: Host, folder: str, kind: str) -> str | None:
    """Return the hwmon file with the `energy` or `temp` of a card's GPU package, or None if it has none.

    The i915 driver has one such file, without a label. The xe driver has several, numbered differently from
    model to model, so the one labelled `pkg` is chosen. Its `card` counter is not used, because it stays at 0
    on some boards and is lower than `pkg` on others.
    """
    for hwmon in hwmon_folders(host, folder, "i915|xe"):
        for path in host.find(hwmon, rf"{kind}\d+_input"):
            if host.read(path.removesuffix("input") + "label") in (None, "pkg"):
                return path
    return None


def _card(host: Host, folder: str) -> Card:
    *_, driver, pci = folder.split("/")
    pci_id = re.search(r"^PCI_ID=\w+:([0-9A-Fa-f]+)$", host.read(f"{folder}/uevent") or "", re.M)
    temperature_file = package_input(host, folder, "temp")
    millidegrees = toolkit.number(host.read(temperature_file)) if temperature_file else None
    # The file `survivability_mode` exists only while the card's firmware is broken (xe_survivability_mode.c).
    # Only root can read it, so just its existence is checked.
    is_broken = host.exists(f"{folder}/survivability_mode")
    card = Card(
        pci=pci,
        device_id=int(pci_id[1], 16) if pci_id else None,
        driver=driver,
        has_hwmon=host.exists(f"{folder}/hwmon"),
        is_virtual=host.exists(f"{folder}/physfn"),
        has_virtual_functions=host.read(f"{folder}/sriov_numvfs") not in (None, "0"),
        fault="it is in survivability mode, and needs new firmware" if is_broken else None,
        temperature_c=millidegrees / 1000 if millidegrees else None,
    )
    tiles = host.find(folder, r"tile\d+")
    if not tiles and card.is_max:
        # The i915 driver has no folders for tiles (a card's compute chips), but has a `gt` folder for each
        # group of engines. A card of the Max series has one such group on each tile, so the groups are
        # counted. Other models may have two groups on one tile.
        tiles = [
            gt for drm in host.find(f"{folder}/drm", r"card\d+") for gt in host.find(f"{drm}/gt", r"gt\d+")
        ]
    return card._replace(tiles=len(tiles) or None)


def _nodes_by_kernel_name(host: Host) -> dict[str, str]:
    """Return the path of each node in /dev/dri, keyed by the name that the kernel and sysfs use for it.

    A container may have been given a node under another name, so the key is built from the node's minor
    number.
    """
    nodes = {}
    for path in host.find(_NODES, r"(card|renderD)\d+"):
        with suppress(OSError):
            name, status = os.path.basename(path), os.stat(host.path(path))
            if stat.S_ISCHR(status.st_mode):
                name = f"{name.rstrip('0123456789')}{os.minor(status.st_rdev)}"
            nodes[name] = path
    return nodes
