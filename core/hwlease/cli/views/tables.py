"""Tables for people. Whatever others wrote stays plain text in them."""

from __future__ import annotations

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hwlease._base.messages import printable

STATE_STYLES = {
    "free": "green",
    "ok": "green",
    "leased": "cyan",
    "shared": "cyan",
    "busy": "yellow",
    "unhealthy": "red",
    "failed": "red",
    "timeout": "red",
    "hidden": "dim",
    "absent": "dim",
}


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def plain(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text("-" if value is None else printable(str(value)), style)


def state(name: str) -> Text:
    return Text(name, STATE_STYLES[name])


def table(*headings: str, title: str | None = None) -> Table:
    """A heading that ends in `>` is set to the right. One that ends in `*` wraps; the others never do."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1))
    made.title, made.title_justify, made.title_style = title, "left", "bold"
    for heading in headings:
        justify: Any = "right" if heading.endswith(">") else "left"
        made.add_column(heading.rstrip(">*"), justify=justify, no_wrap=heading[-1] != "*", overflow="fold")
    return made


def add_row(to: Table, *cells: object) -> None:
    to.add_row(*map(plain, cells))
