"""Parses the output of npu-smi.

`npu-smi info` prints two rows for each chip, followed by a table of processes. There are four layouts, which
differ in the id columns of the header: `Chip Device` (310 family), `Chip` (910 and 910B), `Chip Phy-ID` (A3)
and `NPU ID | Name` (950). They are known from recorded output of versions 20.2 to 25.7, and from the tool's
source in hicann/driver, under src/custom/dev_prod/user/npucli.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import DriverError
from hwlease.toolkit import (
    Process,
    blocks,
    cells,
    errors_in,
    integer,
    number,
    pci_address,
    process_error,
    watts,
)
from hwlease_ascend.chips import Chip, format_die_id, health_from

Row = list[str]

_NO_PROCESS = re.compile(r"\|\s*No\s+running[^|]*\|")


def parse_info(text: str) -> list[Chip]:
    """Return the chips in the output of `npu-smi info`, or [] if it holds no table.

    `Chip.logical` is None if the layout does not show the logical id. Raise `DriverError` if the table is cut
    off or not understood.
    """
    closed, unclosed = blocks(text)
    # A row after the last border means that the output was cut off. The exception is a "No running processes"
    # row, after which npu-smi sometimes prints no border.
    if truncated := _rows(
        [line for line in unclosed if not _NO_PROCESS.fullmatch(line)], require_complete=False
    ):
        raise DriverError(f"is cut off at {' | '.join(truncated[-1])!r:.120}")
    chips: list[Chip] = []
    header: list[Row] = []
    for rows in filter(None, map(_rows, closed)):
        if rows[0][0].startswith("NPU"):
            header = rows
        elif header and "Process id" in header[0]:
            for row in rows:
                _add_process(chips, header[0], row)
        elif len(header) == 2 and "Health" in header[0]:
            for start in range(0, len(rows), 2):
                chips.append(_chip(header, rows[start : start + 2], chips))
        elif header and not rows[0][0].startswith("npu-smi"):
            raise DriverError(f"has a header that is not understood, {' | '.join(header[0])!r:.120}")
    found = re.search(r"\bVersion:\s*(\d[^\s|]*)", text)
    version = found[1] if found else None
    fault = process_error(text) or _check_process_table(text, chips, version) if chips else None
    return [chip._replace(driver_version=version, process_fault=fault) for chip in chips]


def _check_process_table(text: str, chips: Sequence[Chip], version: str | None) -> str | None:
    """Return a fault if the table of processes is missing. Raise `DriverError` if it ends early.

    Output that is cut off at a border looks complete. But a complete table of processes has a row for every
    card, so a missing row for the last card reveals the cut. Recorded output has that table from version 23
    on, except on a 310B.
    """
    last, release = chips[-1], integer((version or "").partition(".")[0]) or 0
    if re.search(r"Process\s+id", text):
        has_processes = any(chip.processes for chip in chips if chip.card == last.card)
        if not has_processes and not re.search(rf"No\s+running[^|\d]*({last.card}\b|\|)", text):
            raise DriverError(f"is cut off before the processes of card {last.card}")
    elif release >= 23 and ("HBM-Usage" in text or ("310P" in last.name and last.pci)):
        return "`npu-smi info` ends before its table of processes"
    return None


def _rows(lines: Sequence[str], require_complete: bool = True) -> list[Row]:
    """Return the cells of each table row, skipping other lines such as the driver's warnings."""
    rows = [line for line in lines if line.startswith("|")]
    if require_complete and (truncated := next((row for row in rows if not row.endswith("|")), None)):
        raise DriverError(f"has a row that is cut off, {truncated!r:.120}")
    return [cells(row) for row in rows]


def _chip(header: Sequence[Row], rows: Sequence[Row], earlier: Sequence[Chip]) -> Chip:
    """Return the chip that two rows describe. npu-smi omits the second row if it cannot read the chip."""
    status = header[0].index("Health")
    id_and_name = re.fullmatch(r"(\d+) ?(.*)", " ".join(rows[0][:status]))
    if not id_and_name or any(len(row) <= status + 1 for row in rows) or pci_address(rows[0][status]):
        raise DriverError(f"has a row that is not understood, {' | '.join(rows[0])!r:.120}")
    card, health = int(id_and_name[1]), health_from(rows[0][status])
    id_names = " ".join(header[1][:status]).split()
    lower = rows[1] if len(rows) > 1 else [""] * len(rows[0])
    ids = dict(zip(id_names, map(integer, " ".join(lower[:status]).split()), strict=False))
    index = next((ids.get(name) for name in ("Device", "Phy-ID") if name in id_names), card)
    if (slot := ids.get("Chip")) is None:
        slot = sum(chip.card == card for chip in earlier)
    upper_readings = _readings(header[0][status + 1 :], rows[0][status + 1 :])
    readings = _readings(header[1][status + 1 :], lower[status + 1 :])
    used_mib, total_mib = _memory(readings)
    return Chip(
        card,
        slot,
        smi_index=index,
        # The 950's table has no Chip column, and its NPU ID is the logical id.
        logical=ids.get("Device") if "Chip" in id_names else card,
        physical=ids.get("Phy-ID") if "Chip" in id_names else card,
        name=id_and_name[2] or "Ascend",
        pci=pci_address(lower[status]),
        health=health if readings or health != "OK" else "npu-smi cannot read it",
        memory_total_mib=total_mib,
        memory_used_mib=used_mib,
        utilization=integer(readings.get("AICore") or readings.get("NPU Util")),
        power_w=watts(upper_readings.get("Power")),
        temperature_c=number(upper_readings.get("Temp")),
        errors=tuple(errors_in(" ".join((*rows[0][status + 1 :], *lower[status + 1 :])))),
    )


def _readings(header: Row, row: Row) -> dict[str, str]:
    """Return a row's values by heading, so that `Power(W) Temp(C)` gives the keys `Power` and `Temp`.

    Return {} if a value is missing, because the remaining values would fall under the wrong headings.
    """
    names = [name.strip() for name in re.findall(r"([^()]+)\([^()]*\)", " ".join(header))]
    values = re.sub(r" ?/ ?", "/", " ".join(row).replace("N/A", "NA")).split()
    return dict(zip(names, values, strict=False)) if len(values) >= len(names) else {}


def _memory(readings: dict[str, str]) -> tuple[int | None, int | None]:
    """Return the used and total MiB of the chip's high-bandwidth memory (HBM), or else of its DDR memory."""
    used, _, total = (readings.get("HBM-Usage") or readings.get("Memory-Usage") or "").partition("/")
    used_mib, total_mib = integer(used), integer(total)
    return (used_mib if total_mib and used_mib is not None and used_mib >= 0 else None), total_mib or None


def _add_process(chips: list[Chip], header: Row, row: Row) -> None:
    """Add the process in this row to the chip that it runs on, by replacing that entry of `chips`."""
    if row[0].lower().startswith("no running") or process_error(" ".join(row)):
        return
    column = header.index("Process id")
    found = re.fullmatch(r"(\d+)(?: (\d+))?", " ".join(row[:column]))
    card_and_slot = (int(found[1]), int(found[2] or 0)) if found else None
    pid = integer(row[column]) if len(row) >= len(header) else None
    position = next((at for at, chip in enumerate(chips) if (chip.card, chip.slot) == card_and_slot), None)
    if pid is None or position is None:
        raise DriverError(f"has a process row that fits no chip, {' | '.join(row)!r:.120}")
    # Match cells to headings from the right, because a `|` in a process's name adds a cell to the row.
    sizes = [value for name, value in zip(header[::-1], row[::-1], strict=False) if "memory" in name.lower()]
    process = Process(pid, integer(sizes[0]) if sizes else None)
    chips[position] = chips[position]._replace(processes=(*chips[position].processes, process))


def parse_map(text: str) -> dict[tuple[int, int], int]:
    """Return the logical id of each `(card, slot)` in `npu-smi info -m`. Management chips have no such id."""
    names: list[str] = []
    logical_ids = {}
    for line in text.splitlines():
        words = line.split()
        if words[:2] == ["NPU", "ID"]:
            names = re.findall(r"\S.*?(?:ID|Name)", " ".join(words))
        # A line with too few columns was cut off, perhaps in the middle of a number, so it is skipped.
        elif len(words) >= len(names):
            row = dict(zip(names, words, strict=False))
            card, slot, logical = (row.get(name, "") for name in ("NPU ID", "Chip ID", "Chip Logic ID"))
            if card.isdecimal() and slot.isdecimal() and logical.isdecimal():
                logical_ids[int(card), int(slot)] = int(logical)
    return logical_ids


def parse_die(text: str) -> str | None:
    """Return the die id in the output of `npu-smi info -t board`, or None if there is none.

    The line is labelled `VDie ID`, `DDie ID` or `Die ID`, and the last of these may give the chip's version
    before the id (npu_info_print.c in hicann/driver). `NDie ID` belongs to a different die and must not
    match.
    """
    found = re.search(r"\b[VD]?Die\s+ID\s*:(?:\s*\w*,)?((?:[ \t]*[0-9A-Fa-f]{8}\b){5})", text)
    return format_die_id([int(word, 16) for word in found[1].split()]) if found else None
