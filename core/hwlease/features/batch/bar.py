"""What a terminal gets: a progress bar with the running jobs under it, and failures scrolling by above."""

from __future__ import annotations

import time
from contextlib import suppress
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from hwlease._base.messages import printable
from hwlease._base.units import format_duration
from hwlease.features.batch.display import Display
from hwlease.features.batch.progress import Progress

_REFRESH_S = 0.25
_MOST_ROWS = 16


class Bar(Display):
    """A terminal that has gone away, as at a hang-up, must not keep results from being recorded."""

    refresh_s = _REFRESH_S

    def __init__(self, progress: Progress, console: Console) -> None:
        super().__init__(progress, failures_only=True)
        self._console, self._next_refresh = console, 0.0
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()
        console.show_cursor()  # or Ctrl-Z and kill -9 would leave the shell without one

    def note(self, text: str) -> None:
        with suppress(OSError):
            self._console.print(Text(f"hwlease: {printable(text)}"), soft_wrap=True)

    def refresh(self) -> None:
        if time.monotonic() >= self._next_refresh:
            with suppress(OSError):
                self._live.update(Group(self._headline(), self._running()), refresh=True)
            self._next_refresh = time.monotonic() + _REFRESH_S

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _headline(self) -> RenderableType:
        progress = self._progress
        words = Text(f"{progress.finished}/{progress.total}  {len(progress.running)} running  ")
        words.append(f"{progress.failed} failed", "bold red" if progress.failed else "")
        if not progress.running:
            words.append("  waiting for a lease")
        elif (left_s := progress.seconds_left()) is not None:
            words.append(f"  about {format_duration(left_s)} left")
        row = Table.grid(Column(ratio=1), Column(no_wrap=True), padding=(0, 2), expand=True)
        row.add_row(ProgressBar(progress.total, progress.finished, complete_style="green"), words)
        return row

    def _running(self) -> RenderableType:
        running, now = self._progress.running, time.monotonic()
        shown = max(1, min(_MOST_ROWS, self._console.height - 4))
        facts = (Column(style="dim", no_wrap=True) for _ in range(3))
        rows = Table.grid(*facts, Column(no_wrap=True, ratio=1), padding=(0, 2), expand=True)
        for task, devices, since in islice(running.values(), shown):
            cells = (f"job {task.number}", devices, format_duration(now - since), task.text)
            rows.add_row(*(Text(printable(cell)) for cell in cells))
        if len(running) > shown:
            rows.add_row("", "", "", f"and {len(running) - shown} more")
        return rows
