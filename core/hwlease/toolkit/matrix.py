"""Parsing the matrix of links between devices that most vendors' tools print, like `nvidia-smi topo -m`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from hwlease.records import Link, LinkKind

_ESCAPES = re.compile(r"\x1b?\[[\d;]+m")
_LAST_WORD = re.compile(r"(?<!\S)\S+\Z")
_PCIE: dict[str, LinkKind] = {
    "SYS": "system",
    "NODE": "node",
    "PHB": "bridge",
    "PXB": "switches",
    "PIX": "switch",
}


def link_matrix(text: str, label: str, kinds: Mapping[str, LinkKind]) -> list[Link]:
    """Return the links in a tool's link matrix, one for each pair of devices.

    Cells with an unknown word are ignored, and so are the rows and columns of network cards.

    Args:
        text: The tool's output.
        label: A regular expression for the word before a device's index in a heading, such as `GPU` for
            `GPU0`, or `HCU` for `HCU[0]`.
        kinds: The kind of link for each of the vendor's own words. SYS, NODE, PHB, PXB and PIX are already
            known. A number after a word, as in `NV4`, is the number of lanes.
    """
    known = {**_PCIE, **kinds}
    columns: list[int] = []
    links: dict[tuple[int, int], Link] = {}
    # The last word of an unfinished line is dropped, because it may be cut short: NV18 would read as NV1.
    for line in _ESCAPES.sub("", _LAST_WORD.sub("", text)).splitlines():
        words = line.split()
        headings = [re.fullmatch(rf"(?:{label})\[?(\d+)\]?", word) for word in words]
        if not headings or not headings[0]:
            continue
        if not columns:
            columns = [int(heading[1]) for heading in headings if heading]
        elif len(words) > len(columns):
            row = int(headings[0][1])
            for column, word in zip(columns, words[1:], strict=False):
                stem = word if word in known else word.rstrip("0123456789")
                if row < column and stem in known:
                    lanes = int(word.removeprefix(stem) or 1)
                    links[row, column] = Link(a=row, b=column, kind=known[stem], lanes=lanes, label=word)
    return list(links.values())
