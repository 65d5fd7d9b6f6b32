"""Writes the variables that show a job its cards, and gives each card its entry in them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host
from hwlease_intel import MASK, NO_DEVICE, SELECTOR, masks
from hwlease_intel.masks import COMPOSITE, HIERARCHY, PCI_ORDER


def variables(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    """Return the variables that show a job exactly these devices, of which there is at least one."""
    changes: dict[str, str | None] = {
        MASK: ",".join(device.labels.get("mask", device.visible_id) for device in devices),
        HIERARCHY: devices[0].labels.get("hierarchy", COMPOSITE),
        # By default discrete cards come first. In plain PCI order their numbers would depend on whether the
        # installed runtime supports the integrated GPU.
        PCI_ORDER: None,
    }
    # The selector's numbers count what the mask has left, so they would now mean other devices, or none.
    if re.search(r"\d", host.environ.get(SELECTOR, "")):
        changes[SELECTOR] = None
    return changes


def with_visible_ids(host: Host, devices: Sequence[Device]) -> list[Device]:
    """Return the devices with their `visible_id`, and with their whole mask and its hierarchy as labels.

    If the inherited variables leave only one tile of a card, its mask names that tile alone.
    """
    cards = masks.in_runtime_order(devices)
    # COMPOSITE numbers whole cards instead of tiles, so it works even if the number of tiles is unknown.
    hierarchy = masks.hierarchy(host, cards) if masks.are_tiles_known(cards) else COMPOSITE
    allowed = masks.allowed_tiles(host, devices) or []
    all_tiles = [tile for card in cards for tile in masks.tiles_of(card)]
    entries = {}
    for number, card in enumerate(cards):
        whole = masks.tiles_of(card)
        tiles = [tile for tile in whole if tile in allowed] or whole
        if hierarchy != COMPOSITE:
            entries[card.index] = ",".join(str(all_tiles.index(tile)) for tile in tiles)
        elif tiles == whole:
            entries[card.index] = str(number)
        else:
            entries[card.index] = ",".join(f"{number}.{tile}" for _, tile in tiles)
    shown = {index for index, _ in allowed} or entries
    steps = {1 if hierarchy == COMPOSITE else entries[index].count(",") + 1 for index in shown}
    step = steps.pop() if len(steps) == 1 else None
    # Outside a lease, the runtime may number tiles whose count is unknown.
    is_known = hierarchy == masks.hierarchy(host, cards)
    return [
        _with_mask(device, entries.get(device.index, NO_DEVICE), hierarchy).replace(
            ordinal_step=step, is_order_known=is_known and device.index in entries
        )
        for device in devices
    ]


def _with_mask(device: Device, mask: str, hierarchy: str) -> Device:
    # A `visible_id` is one entry, so a card whose tiles are numbered gets that of its first.
    labels = {**device.labels, "mask": mask, "hierarchy": hierarchy}
    return device.replace(visible_id=mask.partition(",")[0], labels=labels)
