"""Parses what xpu-smi prints. The formats follow intel/xpumanager, releases 1.3 and 2.0.

Each function skips the `[Info]` lines that release 2 of xpu-smi may print first, and raises `DriverError` for
output that is cut off or reports an error.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from hwlease import DriverError, Link, toolkit
from hwlease_intel.cards import Card

Row = list[str]
"""The cells of one line of a table."""
ProcessesByNumber = dict[int, list[toolkit.Process]]
"""The processes of each card, by the card's id in xpu-smi."""

_NAME_WIDTH = 22
"""The table breaks a card's name after this many characters, even within a word."""
_TILES_PER_CARD = 100
# This maps a label in the text output of `discovery` to the key of the same field in its JSON output, where
# the two differ.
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
    blocks = _blocks_of_rows(text)
    split = next((at for at, rows in enumerate(blocks) if "PID" in " ".join(rows[-1]).split()), len(blocks))
    # The table of processes comes last, and has a row even if no process runs. If it has no row, the output
    # was cut off, and cards may be missing too.
    if not (process_rows := [row for rows in blocks[split + 1 :] for row in rows]):
        raise DriverError("is cut off before its processes")
    processes: ProcessesByNumber = {}
    for row in process_rows:
        _add_process(processes, r"(?P<card>\d+) (?P<pid>\d+) \S+ (?P<name>.*?) ?", " ".join(row))
    rows = [row for block in blocks[:split] for row in block]
    starts = [at for at, row in enumerate(rows) if toolkit.pci_address(" ".join(row))]
    cards = [_table_card(rows[: starts[0]], rows[start:end]) for start, end in pairwise([*starts, len(rows)])]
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
    """Return the links between cards in `xpu-smi topology -m`.

    The matrix has a row for each tile (compute chip), so `GPU 1/0` is tile 0 of card 1. Xe Link (`XL`) is
    Intel's direct link, and the lanes between two cards are the sum over their tiles. `XL*` marks a path
    through another tile, and adds no lanes.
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


def _discovery_fields(text: str) -> list[dict[str, str]]:
    """Return the fields of each card, as text and under the keys of the JSON form."""
    if start := re.search(r'\{\s*("|$)', text):
        return _json_fields(text[start.start() :])
    cards: list[dict[str, str]] = []
    rows = [row for block in _blocks_of_rows(text) for row in block] or _rows_without_borders(text)
    for row in rows[1:]:
        if (number := _cell(rows[:1], row, "Device ID")).isdecimal():
            cards.append({"device_id": number})
        label, colon, value = _cell(rows[:1], row, "Information").partition(":")
        if cards and colon:
            key = label.strip().lower().replace(" ", "_")
            cards[-1][_KEYS.get(key, key)] = value.strip()
    if not cards and toolkit.errors_in(text):
        raise DriverError("reports an error")
    return cards


def _rows_without_borders(text: str) -> list[Row]:
    """Return the header and the rows of `discovery` in release 2, which may draw no borders."""
    header = ["Device ID", "Device Information"]
    _, *below = re.split(r"\s+".join(header), text, maxsplit=1)
    if below and not text.endswith("\n"):
        raise DriverError("is cut off inside a row")
    return [header, *map(list, re.findall(r"^ *(\d*) +([A-Za-z].*)", "".join(below), re.M))]


def _json_fields(text: str) -> list[dict[str, str]]:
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
    # xpu-smi prints a free size of 0 when its query fails, so 0 is read as unknown. Even a full card has some
    # bytes left.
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


def _blocks_of_rows(text: str) -> list[list[Row]]:
    """Return the rows of each block between a table's borders."""
    return [[toolkit.cells(line) for line in block] for block in toolkit.row_blocks(text)]


def _cell(header: Sequence[Row], row: Row, heading: str) -> str:
    """Return a row's cell in the column that has this heading, or an empty string if there is none."""
    pairs = (pair for headings in header for pair in zip(headings, row, strict=False))
    return next((cell for above, cell in pairs if heading in above), "")


def _table_card(header: Sequence[Row], rows: Sequence[Row]) -> Card:
    """Return the card that these rows of the table describe.

    The first row has the name and the PCI address, and the last has the readings. A long name continues in
    the rows between them.

    The ECC column is not read, because it says `Disabled` even where ECC is on (intel/xpumanager#169).
    """
    head = re.fullmatch(r"(\d+) ?(.*?) ?(?:On|Off)?", _cell(header, rows[0], "Name"))
    if not head or len(rows) < 2:
        raise DriverError(f"has a card that is not understood, {' | '.join(rows[0])!r:.120}")
    parts = [head[2], *(_cell(header, row, "Name") for row in rows[1:-1])]
    name = "".join(part if len(part) >= _NAME_WIDTH else f"{part} " for part in parts).strip()
    card = _card({"device_id": head[1], "device_name": name, "pci_bdf_address": " ".join(rows[0])})
    memory, load, power, temperature = (
        _cell(header, rows[-1], heading) for heading in ("Memory-Usage", "GPU-Util", "Pwr", "Temp")
    )
    used_mib, total_mib = toolkit.used_and_total_mib(memory)
    return card._replace(
        memory_used_mib=used_mib,
        memory_total_mib=total_mib or None,
        utilization=toolkit.percent(load),
        power_w=toolkit.watts(toolkit.number_before("W", power)),
        temperature_c=toolkit.number_before("C", temperature),
    )


def _add_process(processes: ProcessesByNumber, before_size: str, row: str, unit: str = "MiB") -> None:
    """Add the process in a row that ends with its memory. A row that begins with no number is a heading."""
    if not row[:1].isdecimal():
        return
    if not (found := re.fullmatch(rf"{before_size}(?<= )(?P<size>[\d.]+ ?(?:[KMG]i?B)?|N/A)", row)):
        raise DriverError(f"has a process row that is not understood, {row!r:.120}")
    process = toolkit.Process(int(found["pid"]), toolkit.mib(found["size"], unit), found["name"])
    processes.setdefault(int(found["card"]), []).append(process)
