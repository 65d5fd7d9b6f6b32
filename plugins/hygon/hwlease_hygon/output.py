"""Parsers for hy-smi and for the rocm-smi of Hygon's SDK (DTK), which print the same layouts.

They read the text output because `--json` can be invalid: on BW cards, hy-smi omits the commas between the
power fields (zeding2019/llm-monitor, tests/test_hygon_parse.py).
"""

from __future__ import annotations

import re

from hwlease import DriverError, Link, toolkit
from hwlease_hygon.cards import Process

FieldsByCard = dict[int, dict[str, str]]
"""Maps a card's index to the values that the tool printed for it, keyed by lower-case field name."""

ERROR_FIELD = "error line"
"""The key in `FieldsByCard` for an error that the tool printed about a card in place of its values."""

# In recorded output, some releases label a card DCU and others HCU. AMD's tool uses the label GPU, so these
# parsers find no card in its output.
_LABEL = "[DH]CU"
_CARD_LINE = re.compile(rf"\b{_LABEL}\[(\d+)\]\s*:\s*(.*)")
_FIELD = re.compile(r"([^:]*?) ?(?:\((\w+)\))? ?: ?(.*)")
_SPACE_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(%|°?C|W|Mhz)(?!\S))", re.I)
# These are the words for a direct link between cards in the `--showtopo` matrix. They are unverified, because
# the only recording of that call (on K100_AI cards) has no direct links.
_DIRECT_LINK_TYPES = ("XGMI", "HSL", "HSW", "HYSWITCH")


def is_from_amd_tool(text: str) -> bool:
    """Return whether the text was printed by AMD's rocm-smi, as opposed to Hygon's tool of that name."""
    has_hygon_label = re.search(rf"\b{_LABEL}\b", text)
    return not has_hygon_label and re.search(r"ROCm|amdgpu|Advanced Micro|\bGPU\[", text) is not None


def parse_table(text: str) -> FieldsByCard:
    """Return the rows of the table that the tool prints when it is run without arguments.

    Cells are keyed by their headings, because the columns differ between releases. "HCU" in a heading becomes
    "dcu". Raises `DriverError` if the output ends inside the table.
    """
    headings: list[str] = []
    rows: FieldsByCard = {}
    for line in _lines(text):
        words = _SPACE_BEFORE_UNIT.sub("", line).split()
        if re.fullmatch(rf"{_LABEL} .*%.*", line) and not rows:
            headings = [word.lower().replace("hcu", "dcu") for word in words if not word.startswith("(")]
        elif headings and words[0].isdecimal():
            fits = len(words) == len(headings)
            rows[int(words[0])] = dict(zip(headings, words, strict=True)) if fits else {ERROR_FIELD: line}
        elif rows and _is_separator(line):
            return rows
    if rows:
        raise DriverError("is cut off inside its table")
    return {}


def parse_fields(text: str) -> FieldsByCard:
    """Return the values in lines such as `HCU[0] : PCI Bus: 0000:19:00.0`.

    A unit moves from the name to the value, so `Memory (MiB): 2` gives `{"memory": "2 MiB"}`.

    Raises `DriverError` if the output is cut off.
    """
    cards: FieldsByCard = {}
    section_ended = True
    for line in _lines(text):
        if found := _CARD_LINE.match(line):
            if field := _FIELD.fullmatch(found[2]):
                name, unit, value = field.groups("")
                cards.setdefault(int(found[1]), {})[name.lower()] = f"{value} {unit}".strip()
            section_ended = False
        elif _is_separator(line):
            section_ended = True
    if not section_ended:
        raise DriverError("is cut off inside a section")
    require_last_line(text)
    return cards


def require_last_line(text: str) -> None:
    """Raise `DriverError` if the output has the tool's opening line, but lacks its closing line."""
    if re.search(r"System\s+Management\s+Interface", text) and not re.search(r"End\s+of\s.*Log", text):
        raise DriverError("is cut off before its last line")


def card_errors(text: str) -> FieldsByCard:
    """Return the error lines that name a card, such as `ERROR: HCU[1] : Unable to open`.

    Such a line may be the only sign of a card that the tool cannot read.
    """
    matches = filter(None, map(_CARD_LINE.search, _lines(text)))
    errors = (found for found in matches if re.search(r"error|unable|fail", found.string, re.I))
    return {int(found[1]): {ERROR_FIELD: found[2]} for found in errors}


def parse_processes(text: str) -> list[Process]:
    """Return the processes in the output of `--showpids`. A blank `HCU Index` line means no card."""
    complete_lines = "\n".join(_lines(text.rpartition("\n")[0]))
    found = []
    for pid, block in re.findall(r"^PID ?: ?(\d+)$(.*?)(?=^PID ?:|\Z)", complete_lines, re.M | re.S):
        # The cards are taken from the `HCU Index` line. The numbers on the `HCU Node` line are not card
        # indices, because that numbering includes the CPUs (seen on BW cards with driver 6.3.31).
        indices = re.search(rf"^{_LABEL} Index ?:(.*)", block, re.M)
        memory = re.search(r"^VRAM USED ?\((\w+)\) ?: ?([\d.]+)", block, re.M)
        numbers = [int(number) for number in re.findall(r"\d+", indices[1])] if indices else []
        found.append(Process(int(pid), numbers, toolkit.mib(memory[2], memory[1]) if memory else None))
    return found


def parse_direct_links(text: str) -> list[Link]:
    """Return the direct links in the "Link Type" matrix, one of several that `--showtopo` prints.

    PCIE entries are left out, because hwlease finds more detail about PCIe paths in sysfs.
    """
    section = re.search(r"Link\s+Type.*?\n(.*?)(?:===|\Z)", text, re.S)
    return (
        toolkit.link_matrix(section[1], _LABEL, dict.fromkeys(_DIRECT_LINK_TYPES, "fabric"))
        if section
        else []
    )


def _lines(text: str) -> list[str]:
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def _is_separator(line: str) -> bool:
    return line.startswith("===")
