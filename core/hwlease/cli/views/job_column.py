"""A table's column of jobs, which takes the width that the other columns leave."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

import attrs
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.text import Text

from hwlease._base.messages import printable
from hwlease.cli.views.job_label import as_written
from hwlease.cli.views.shortening import shorten_all

_WIDEST = 300
"""The greatest width of the column.

Every row is padded to the width of the longest. Without a limit, one `sh -c` with a whole script as its
argument would make every row of a piped table thousands of characters long.
"""
_NARROWEST = 12
"""In a column that is narrower than this, a label takes several lines."""


class Job(Protocol):
    """Anything that a table lists: a lease, a waiter, a batch or a finished job."""

    @property
    def name(self) -> str | None: ...

    @property
    def command(self) -> Sequence[str]: ...


class TextColumn:
    """Texts that are shortened together, once the table knows how wide their column is."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = set(map(printable, texts))
        self._short: dict[tuple[int, str], dict[str, str]] = {}

    def cell(self, *texts: str, note: str = "") -> Cell:
        """Return a cell with some of the column's texts. `note` follows them, and is never cut."""
        return Cell(self, tuple(map(printable, texts)), note)

    def shortened(self, text: str, width: int, ascii_only: bool = False) -> str:
        key = min(width, _WIDEST), "..." if ascii_only else "…"
        if key not in self._short:
            self._short[key] = shorten_all(self._texts, *key)
        return self._short[key][printable(text)]


class JobColumn(TextColumn):
    """A column that shows each job's name, or else its command. Jobs that share a name show both."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        distinct = {(job.name, as_written(job.command)) for job in jobs}
        self._uses = Counter(name for name, _ in distinct)
        super().__init__(self._label(name, command) for name, command in distinct)

    def label(self, job: Job) -> str:
        """Return the whole text for one of the column's jobs."""
        return self._label(job.name, as_written(job.command))

    def cell_of(self, job: Job) -> Cell:
        return self.cell(self.label(job))

    def _label(self, name: str | None, command: str) -> str:
        if name and command and self._uses[name] > 1:
            return f"{name}: {command}"
        return name or command or "-"


@attrs.frozen
class Cell:
    """A cell that rich can draw at any width."""

    column: TextColumn
    texts: tuple[str, ...]
    note: str

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        whole = min(cell_len(", ".join(self.texts)), _WIDEST) + len(self.note)
        return Measurement(min(whole, _NARROWEST), whole)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = options.max_width - len(self.note)
        if cell_len(shown := ", ".join(self.texts)) > min(room, _WIDEST):
            each = max((room + 2) // len(self.texts) - 2, _NARROWEST)
            shown = ", ".join(self.column.shortened(text, each, options.ascii_only) for text in self.texts)
        yield Text(shown + self.note)
