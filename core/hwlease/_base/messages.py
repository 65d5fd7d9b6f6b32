"""Wording messages, and printing them on stderr."""

from __future__ import annotations

import os
from contextlib import suppress


def say(*lines: str) -> None:
    """Print a message on stderr after `hwlease:`. If stderr is closed, the message is dropped."""
    text = "\n".join(map(printable, lines))
    with suppress(OSError):
        os.write(2, f"hwlease: {text}\n".encode(errors="backslashreplace"))


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 device` or `2 devices`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def printable(text: str) -> str:
    """Escape the characters that could control a terminal or reorder a line.

    Such characters may occur in text that hwlease did not write, as in the name of another user's job.
    A tab becomes a space, so that it cannot shift a table's columns. All other text stays as it is.
    """
    if text.isprintable():
        return text
    return "".join(ascii(each)[1:-1] if _is_unsafe(each) else each for each in text.replace("\t", " "))


def _is_unsafe(character: str) -> bool:
    # `str.isprintable` is too strict. It rejects the ideographic space, the joiners inside emoji and Persian
    # words, and every character that is newer than this Python's Unicode tables.
    return (
        character < " "
        or "\x7f" <= character <= "\x9f"
        # These are the line and paragraph separators, and the characters that change the text's direction.
        or "\u2028" <= character <= "\u202e"
        or "\u2066" <= character <= "\u206f"
        or character in "\u061c\u200e\u200f"
        # A surrogate stands for a byte that was not UTF-8, and cannot be encoded.
        or "\ud800" <= character <= "\udfff"
    )


def shortened(text: str, width: int) -> str:
    """Cut a text down to `width` characters, and end it with an ellipsis if anything was cut."""
    return text if len(text) <= width else f"{text[: width - 1]}…"
