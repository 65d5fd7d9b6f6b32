"""Keeping users' text as text in CSV files."""

from __future__ import annotations

from hwlease._base.messages import printable

# A spreadsheet runs a cell that begins with = + - or @ as a formula. Some do so for the full-width forms too.
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def csv_safe(cell: object) -> object:
    """Escape control characters, and put an apostrophe before text that a spreadsheet would run."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
