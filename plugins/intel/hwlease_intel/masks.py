"""Reads an inherited ZE_AFFINITY_MASK (the mask) and ONEAPI_DEVICE_SELECTOR (the selector).

A card has one or two compute chips, called tiles. ZE_FLAT_DEVICE_HIERARCHY (the hierarchy) decides what a
number in the mask means: a whole card under COMPOSITE, and otherwise a tile. The selector then chooses among
what the mask has left. The rules are those of intel/compute-runtime,
shared/source/execution_environment/execution_environment.cpp.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host
from hwlease_intel import MASK, SELECTOR

HIERARCHY, PCI_ORDER = "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
FLAT, COMPOSITE, COMBINED = "FLAT", "COMPOSITE", "COMBINED"
MOST_TILES = 2

Tile = tuple[int, int]
"""A device's index, and the number of a tile on that device."""
Unit = list[Tile]
"""One device as the runtime shows it to a program: either a card with its tiles, or a single tile."""


def visible(host: Host, devices: Sequence[Device]) -> list[Device]:
    """Return the devices with at least one tile that the mask and the selector allow, in runtime order."""
    if (allowed := allowed_tiles(host, devices)) is None:
        broken = [device for device in devices if device.healthy is False]
        return _in_inherited_order(host, devices) + broken
    by_index = {device.index: device for device in devices}
    return [by_index[index] for index in dict.fromkeys(index for index, _ in allowed)]


def allowed_tiles(host: Host, devices: Sequence[Device]) -> list[Tile] | None:
    """Return the tiles that both the mask and the selector allow, or None if neither sets a limit."""
    mask, selector = host.environ.get(MASK, ""), host.environ.get(SELECTOR, "")
    has_mask, (accepted, discarded) = mask not in ("", "default"), _selector_entries(selector)
    if not has_mask and not accepted and not discarded:
        return None
    cards = _in_inherited_order(host, devices)
    units = [tiles_of(card) for card in cards]
    is_composite = hierarchy(host, cards) == COMPOSITE
    if not is_composite:
        if not are_tiles_known(cards):
            host.warn(f"the mask numbers tiles, whose count is unknown; set {HIERARCHY}={COMPOSITE}")
            return []
        units = [[tile] for unit in units for tile in unit]
    if has_mask:
        entries = _mask_entries(host, mask)
        # Where the runtime shows tiles as devices, it ignores an entry such as `0.1`.
        units = _narrowed(units, [entry for entry in entries if is_composite or "." not in entry])
    unwanted = _named(units, discarded)
    return [
        tile
        for unit in (_narrowed(units, accepted) if accepted else units)
        for tile in unit
        if tile not in unwanted
    ]


def in_runtime_order(devices: Sequence[Device], by_address_alone: bool = False) -> list[Device]:
    """Return the devices as the runtime numbers them. It gives no number to a card that it cannot start."""

    def place(device: Device) -> tuple[bool, int, str]:
        # Addresses are compared by length first, because a PCI domain may have more than four digits.
        return device.integrated and not by_address_alone, len(device.pci or ""), device.pci or ""

    return sorted((device for device in devices if device.healthy is not False), key=place)


def hierarchy(host: Host, cards: Sequence[Device]) -> str:
    """Return the inherited hierarchy, or else the runtime's default, which is FLAT only on the Max series."""
    if (setting := host.environ.get(HIERARCHY, "")) in (FLAT, COMPOSITE, COMBINED):
        return setting
    is_max = any("GPU Max" in card.name or len(tiles_of(card)) > 1 for card in cards)
    return FLAT if is_max else COMPOSITE


def are_tiles_known(cards: Sequence[Device]) -> bool:
    """Return whether every card's number of tiles is known, as is needed to number the host's tiles."""
    return all("tiles" in card.labels for card in cards)


def tiles_of(card: Device) -> Unit:
    """Return a card's tiles, or all that it could have if their number is unknown."""
    return [(card.index, tile) for tile in range(int(card.labels.get("tiles", MOST_TILES)))]


def _in_inherited_order(host: Host, devices: Sequence[Device]) -> list[Device]:
    by_address_alone = re.match(r"\s*0*[1-9]", host.environ.get(PCI_ORDER, "")) is not None
    return in_runtime_order(devices, by_address_alone)


def _mask_entries(host: Host, mask: str) -> list[str]:
    """Return a mask's entries, such as `1` and `0.1`. The runtime reads only the number that begins each."""
    entries = [entry.strip() for entry in mask.split(",") if entry.strip()]
    numbers = [re.match(r"-?\d{1,9}(\.\d{1,9})?", entry) for entry in entries]
    if not all(number and number[0] == entry for number, entry in zip(numbers, entries, strict=True)):
        host.warn(
            f"{MASK}={mask!r:.80} is not a list of numbers, such as 0,1; Level Zero takes no other form"
        )
    return [number[0] for number in numbers if number] if all(numbers) else []


def _selector_entries(selector: str) -> tuple[list[str], list[str]]:
    """Return the numbers that a value such as `level_zero:0,1;!level_zero:1` accepts, and those it discards.

    If a term such as `level_zero:gpu` accepts every card, the list of accepted numbers is empty, which means
    no restriction.
    """
    accepted: list[str] = []
    discarded: list[str] = []
    for term in selector.lower().replace(" ", "").split(";"):
        backend, _, listed = term.removeprefix("!").rpartition(":")
        # A term should begin with a runtime's name, as in `level_zero:0,1`. Ray has written a plain `0,1`, so
        # a term without a name is read as Level Zero's.
        if backend in ("level_zero", "*", ""):
            (discarded if term.startswith("!") else accepted).extend(listed.split(","))
    if any(re.match(r"gpu|\*", entry) for entry in accepted):
        accepted = []

    def numbers(entries: list[str]) -> list[str]:
        return [found[0] for entry in entries if (found := re.match(r"\d{1,9}(\.\d{1,9})?", entry))]

    return numbers(accepted), numbers(discarded)


def _named(units: Sequence[Unit], entries: Sequence[str]) -> set[Tile]:
    """Return the tiles that the entries name. An entry that is out of range names none."""
    named: set[Tile] = set()
    for entry in entries:
        number, _, tile = entry.partition(".")
        if 0 <= int(number) < len(units):
            unit = units[int(number)]
            named.update(unit[int(tile) : int(tile) + 1] if tile else unit)
    return named


def _narrowed(units: Sequence[Unit], entries: Sequence[str]) -> list[Unit]:
    """Return the units with only the tiles that the entries name, dropping any unit that is left empty.

    As in the runtime, the order of the entries does not change the order of the units.
    """
    named = _named(units, entries)
    return [left for unit in units if (left := [tile for tile in unit if tile in named])]
