"""Writes the variables that show a job its cards, and gives each card its entry in them.

The module `masks` explains tiles, the mask, the selector and the hierarchy.
"""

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
        # ZE_ENABLE_PCI_ID_DEVICE_ORDER is unset so that the runtime numbers discrete cards first. In plain
        # PCI order the integrated GPU would come first, and the cards' numbers would depend on whether the
        # installed runtime supports that GPU.
        PCI_ORDER: None,
    }
    # Numbers in ONEAPI_DEVICE_SELECTOR are positions among the devices that the mask allows. Under the job's
    # new mask, inherited numbers would mean other devices or none, so the variable is unset.
    if re.search(r"\d", host.environ.get(SELECTOR, "")):
        changes[SELECTOR] = None
    return changes


def with_visible_ids(host: Host, devices: Sequence[Device]) -> list[Device]:
    """Return the devices with their `visible_id`, and with the labels `mask` and `hierarchy`.

    The labels are the values of ZE_AFFINITY_MASK and ZE_FLAT_DEVICE_HIERARCHY that show a job that card.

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
    # If some card's number of tiles is unknown, jobs get COMPOSITE, but the current process may still have
    # the FLAT hierarchy and count tiles. The N of `xpu:N` for each card in this process is then unknown.
    is_known = hierarchy == masks.hierarchy(host, cards)
    return [
        _with_mask(device, entries.get(device.index, NO_DEVICE), hierarchy).replace(
            ordinal_step=step, is_order_known=is_known and device.index in entries
        )
        for device in devices
    ]


def _with_mask(device: Device, mask: str, hierarchy: str) -> Device:
    # A `visible_id` must be a single entry of a mask. If the card's mask lists several tiles, the first
    # tile's entry is used.
    labels = {**device.labels, "mask": mask, "hierarchy": hierarchy}
    return device.replace(visible_id=mask.partition(",")[0], labels=labels)
