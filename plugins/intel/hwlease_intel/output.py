"""Parses what xpu-smi prints. The formats follow intel/xpumanager, releases 1.3 and 2.0.

Each function passes over the `[Info]` lines that release 2 may print first, and raises `DriverError` for
output that is cut off or reports an error.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from hwlease import DriverError, Link, toolkit
from hwlease_intel.cards import Card

ProcessesByNumber = dict[int, list[toolkit.Process]]
"""The processes of each card, by the card's id in xpu-smi."""

_NAME_WIDTH = 22
"""The table breaks a card's name after this many characters, even within a word."""
_TILES_PER_CARD = 100
# The text form of `discovery` has these labels where the JSON form has these keys.
_KEYS = {"soc_uuid": "uuid", "function_type": "device_function_type"}


class Table(NamedTuple):
    """The cards and processes in one answer. Release 2 prints both when it is given no arguments."""

    cards: list[Card]
    processes: ProcessesByNumber


def parse_discovery(text: str) -> list[Card]:
    """Return the cards in `xpu-smi discovery`, with or without `-j`, or none if no card is Intel's."""
    listed = _discovery_fields(text)
    cards = [_card(fields) for fields in listed] if "Intel" in str(listed) else []
    if not all(card.pci and card.number is not None for card in cards):
        raise DriverError("lists a card without its id or PCI address")
    return cards


def parse_details(text: str) -> Card | None:
    """Return the card in `xpu-smi discovery -d N`, with or without `-j`. Its `pci` may be empty."""
    return next(map(_card, _discovery_fields(text)), None)


def parse_table(text: str) -> Table | None:
    """Return release 2's table, or None for any other text, such as the help that release 1 prints."""
    if not re.search(r"\|\s*Intel XPU-SMI", text):
        return None
    cards: list[Card] = []
    processes: ProcessesByNumber = {}
    is_process_block = False
    for rows in _blocks_of_rows(text):
        is_process_block = is_process_block or any("PID" in " ".join(row).split() for row in rows)
        if is_process_block:
            for row in rows:
                _add_process(processes, r"(?P<card>\d+) (?P<pid>\d+) \S+ (?P<name>.*?) ?", " ".join(row))
        elif starts := [at for at, row in enumerate(rows) if toolkit.pci_address(" ".join(row[1:]))]:
            cards += [
                _table_card(rows[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)
            ]
    return Table(cards, processes) if cards else None


def parse_processes(text: str) -> Table:
    """Return the processes in `xpu-smi ps`, as a table without cards."""
    rows = [" ".join(line.replace("|", " ").split()) for line in text.splitlines()]
    if not any(row.startswith("PID ") for row in rows):
        raise DriverError("prints no list of processes")
    if not text.endswith("\n"):
        raise DriverError("is cut off inside a row")
    processes: ProcessesByNumber = {}
    for row in rows:
        _add_process(processes, r"(?P<pid>\d+) (?P<name>.*?) ?(?P<card>\d+) \d+ ", row, unit="KiB")
    return Table([], processes)


def parse_links(text: str) -> list[Link]:
    """Return the links between cards in `xpu-smi topology -m`, whose rows such as `GPU 1/0` are tiles.

    Two cards have the Xe Link lanes of all their tiles. `XL*` is a path through another tile, and adds none.
    """
    numbered = re.sub(
        r"GPU (\d+)/(\d+)", lambda tile: f"GPU{int(tile[1]) * _TILES_PER_CARD + int(tile[2])}", text
    )
    links: dict[tuple[int, int], Link] = {}
    for link in toolkit.link_matrix(numbered.replace("|", " "), "GPU", {"XL": "fabric"}):
        pair = a, b = link.a // _TILES_PER_CARD, link.b // _TILES_PER_CARD
        if link.kind == "fabric":
            lanes = link.lanes + (links[pair].lanes if pair in links and links[pair].kind == "fabric" else 0)
            links[pair] = Link(a=a, b=b, kind="fabric", lanes=lanes, label=f"XL{lanes}")
        elif a != b:
            links.setdefault(pair, link.replace(a=a, b=b))
    return list(links.values())


def _discovery_fields(text: str) -> list[Mapping[str, str]]:
    """Return the fields of each card, as text and under the keys of the JSON form."""
    if start := re.search(r"^\s*(?=\{)", text, re.M):
        return _json_fields(text[start.end() :])
    cards: list[dict[str, str]] = []
    for row in (row for rows in _blocks_of_rows(text) for row in rows):
        if row[0].isdecimal():
            cards.append({"device_id": row[0]})
        label, colon, value = row[-1].partition(":")
        if cards and colon:
            key = label.strip().lower().replace(" ", "_")
            cards[-1][_KEYS.get(key, key)] = value.strip()
    if not cards and toolkit.errors_in(text):
        raise DriverError("reports an error")
    return list(cards)


def _json_fields(text: str) -> list[Mapping[str, str]]:
    try:
        answer, _ = json.JSONDecoder().raw_decode(text)
    except ValueError:
        raise DriverError("is cut off, or is not JSON") from None
    if "error" in answer:
        raise DriverError("reports an error")
    cards = answer.get("device_list", [answer]) or []
    if not isinstance(cards, list) or not all(isinstance(card, dict) for card in cards):
        raise DriverError("gives a list of cards that is not understood")
    return [{key: str(value) for key, value in card.items() if value is not None} for card in cards]


def _card(all_fields: Mapping[str, str]) -> Card:
    # The tool fills a field that it cannot read with a placeholder (intel/xpumanager#169).
    fields = {key: text for key, text in all_fields.items() if text.lower() not in ("", "unknown", "n/a")}
    name, state = fields.get("device_name"), fields.get("device_state", "normal")
    # A model that the runtime has no name for is called `Intel(R) Graphics [0xe223]`.
    device_id = re.search(r"0x[0-9a-f]+", f"{fields.get('pci_device_id')} {name}".lower())
    size = toolkit.mib(fields.get("memory_physical_size_byte"), "B")
    total = size or toolkit.mib(fields.get("memory_physical_size")) or None
    # A free size of 0 is taken for a query that failed, because even a full card has some bytes left.
    free_bytes = toolkit.integer(fields.get("memory_free_size_byte"))
    return Card(
        pci=toolkit.pci_address(fields.get("pci_bdf_address", "")) or "",
        number=toolkit.integer(fields.get("device_id")),
        device_id=int(device_id[0], 16) if device_id else None,
        name=name,
        uuid=fields.get("uuid"),
        driver_version=fields.get("driver_version"),
        tiles=toolkit.integer(fields.get("number_of_tiles")) or None,
        is_virtual=fields.get("device_function_type") == "virtual" or None,
        fault=None if state.lower() == "normal" else f"xpu-smi gives its state as {state!r}",
        memory_total_mib=total,
        memory_used_mib=max(total - round(free_bytes / 2**20), 0) if total and free_bytes else None,
    )


def _blocks_of_rows(text: str) -> list[list[list[str]]]:
    """Return the cells of each row of each block between a table's borders."""
    closed, rest = toolkit.blocks(text)
    if any(line.startswith(("|", "+")) for line in rest):
        raise DriverError("is cut off inside a table")
    return [[toolkit.cells(line) for line in block if line.startswith("|")] for block in closed]


def _table_card(rows: list[list[str]]) -> Card:
    """Return the card of these rows: its name and address, any rest of its name, and then its readings.

    The column of ECC errors is not read, because it shows the wrong state (intel/xpumanager#169).
    """
    head = re.fullmatch(r"(\d+) ?(.*?) ?(?:On|Off)?", rows[0][0])
    if not head or len(rows) < 2:
        raise DriverError(f"has a card that is not understood, {' | '.join(rows[0])!r:.120}")
    parts = [head[2], *(row[0] for row in rows[1:-1])]
    name = "".join(part if len(part) >= _NAME_WIDTH else f"{part} " for part in parts).strip()
    left, right = rows[-1][0], " | ".join(rows[-1][1:])
    memory = re.search(r"([\d.]+ ?[MG]iB) ?/ ?([\d.]+ ?[MG]iB)", right)
    # The left cell may begin with a fan's percentage, and has the power limit after a slash.
    return _card(
        {"device_id": head[1], "device_name": name, "pci_bdf_address": " ".join(rows[0][1:])}
    )._replace(
        memory_used_mib=toolkit.mib(memory[1]) if memory else None,
        memory_total_mib=toolkit.mib(memory[2]) if memory else None,
        utilization=toolkit.integer(_number_before("%", right)),
        power_w=toolkit.watts(_number_before("W", re.sub(r"(?<!N)/.*", "", left))),
        temperature_c=toolkit.number(_number_before("C", left)),
    )


def _number_before(unit: str, text: str) -> str | None:
    found = re.search(rf"(\d+(?:\.\d+)?) ?{unit}(?!\w)", text)
    return found[1] if found else None


def _add_process(processes: ProcessesByNumber, before_size: str, row: str, unit: str = "MiB") -> None:
    """Add the process in a row that ends with its memory. A row that begins with no number is a heading."""
    if not row[:1].isdecimal():
        return
    if not (found := re.fullmatch(rf"{before_size}(?<= )(?P<size>[\d.]+ ?(?:[KMG]i?B)?|N/A)", row)):
        raise DriverError(f"has a process row that is not understood, {row!r:.120}")
    process = toolkit.Process(int(found["pid"]), toolkit.mib(found["size"], unit), found["name"])
    processes.setdefault(int(found["card"]), []).append(process)
