"""Parses `cnmon info`, which has what cnmon's table lacks: UUIDs, health and (in 4.20) PCI addresses.

The output is a `Card N` line for each chip, followed by indented `key : value` lines. The keys differ between
releases: 1.19 has no `Health State`, for example. A fact whose key is missing stays unknown.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from hwlease import Device, DriverError
from hwlease_cambricon import chips

Card = Mapping[str, str]
"""A chip's values by their paths, such as `PCI/Bus num`."""

_ADDRESS_KEYS = ("PCI/Domain ID", "PCI/Bus num", "PCI/Device", "PCI/Function")
# This matches a state in which a chip must not be leased. Cambricon's header (cndev.h) lists the states, and
# each one except `Good` and `Running` has one of these words in its name.
_BAD_STATE = re.compile(r"problem|sick|bad|fail|error|reset|boot|init|bring", re.I)


def parse_cards(text: str) -> dict[int, Card]:
    """Return each chip's values by its index. Raises `DriverError` if the output ends within a line."""
    cards: dict[int, Card] = {}
    card: dict[str, str] = {}
    path: dict[int, str] = {}
    for line in text.splitlines():
        if start := re.fullmatch(r"\s*Card\s+(\d+)\s*:?\s*", line):
            cards[int(start[1])] = card = {}
            path = {}
        elif ":" in line:
            key, _, value = line.partition(":")
            indent = len(key) - len(key.lstrip())
            path = {depth: name for depth, name in path.items() if depth < indent} | {indent: key.strip()}
            card["/".join(path.values())] = value.strip()
    if cards and not text.endswith("\n"):
        raise DriverError("is cut off")
    return cards


def with_details(device: Device, card: Card) -> Device:
    """Return a device of the table with its UUID, its health, and its PCI address if it had none."""
    device = device.replace(uuid=chips.uuid(card.get("UUID")), pci=device.pci or _address(card))
    if device.healthy is False:
        return device
    for part in ("Device", "Driver"):
        if _BAD_STATE.search(state := card.get(f"Health State/{part}", "")):
            return device.replace(healthy=False, fault=f"cnmon reports its {part.lower()} as {state!r}")
    return device.replace(healthy=True) if card.get("Health State/Device") == "Good" else device


def _address(card: Card) -> str | None:
    try:
        numbers = [int(card[key], 16) for key in _ADDRESS_KEYS]
    except (KeyError, ValueError):
        return None
    return chips.address(numbers)
