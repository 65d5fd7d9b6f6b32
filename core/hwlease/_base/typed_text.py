"""Cleaning up a value that was typed with an input method or pasted from a document."""

from __future__ import annotations

import re

_TO_ASCII = {
    # Unicode's full-width forms are in the same order as ASCII.
    **{code + 0xFEE0: chr(code) for code in range(ord("!"), ord("~") + 1)},
    **dict.fromkeys(map(ord, "\u3001\uff64\u060c"), ","),  # The ideographic and Arabic commas.
    **dict.fromkeys(map(ord, "\u3002\u066b"), "."),  # The ideographic full stop and Arabic decimal point.
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"), ""),  # These are invisible.
}


def cleaned(text: str) -> str:
    """Return a value with ASCII digits and punctuation, single spaces, and no space at either end.

    This is not Unicode's NFKC normalization, which would turn 10² into 102.
    """
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text.translate(_TO_ASCII))
    return " ".join(text.split())


def cleaned_quantity(text: str) -> str:
    """Clean up a number with a unit. A decimal comma becomes a point, except where it may mark thousands."""
    return re.sub(r"(?<=\d),(?=\d\d?(?![\d:]))", ".", cleaned(text))


def list_entries(text: str) -> list[str]:
    """Split a list such as `0,1`, `0 1`, `0; 2 - 3,` or `[0, 1]` into its entries.

    Two commas in a row give an empty entry, since an unset variable in `0,$GPU,2` should not go unnoticed.
    """
    text = re.sub(r"^\[(.*)\]$", r"\1", cleaned(text)).strip()
    text = re.sub(r"(?<=\d) ?- ?(?=\d)", "-", re.sub(r" ?: ?", ":", text))
    return re.split(r" ?[,;] ?| ", re.sub(r" ?[,;]$", "", text))
