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
    """Escape the characters that could control a terminal, such as those in another user's job name."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, width: int) -> str:
    """Cut a text down to `width` characters, and end it with an ellipsis if anything was cut."""
    return text if len(text) <= width else f"{text[: width - 1]}…"
