"""The progress bar that a batch shows on a terminal."""

from __future__ import annotations

import time
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from hwlease._base.messages import printable
from hwlease._base.units import format_duration
from hwlease.cli.views.job_column import TextColumn
from hwlease.features.batch.display import Display
from hwlease.features.batch.progress import Progress
from hwlease.features.batch.stderr import Stderr

_REFRESH_S = 0.25
_MOST_ROWS = 16


class Bar(Display):
    """A progress bar with the running jobs listed under it. Failures are printed above it."""

    def __init__(self, progress: Progress, stderr: Stderr, console: Console) -> None:
        super().__init__(progress, stderr, failures_only=True)
        self._console, self._next_refresh = console, 0.0
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()
        # rich hides the cursor, and Ctrl-Z or `kill -9` would leave the terminal without a cursor.
        console.show_cursor()

    @property
    def refresh_s(self) -> float:
        return _REFRESH_S

    def note(self, text: str) -> None:
        self._console.print(Text(f"hwlease: {printable(text)}"), soft_wrap=True)

    def refresh(self) -> None:
        super().refresh()
        if time.monotonic() >= self._next_refresh and not self._stderr.is_behind:
            self._live.update(Group(self._headline(), self._running_jobs()), refresh=True)
            self._next_refresh = time.monotonic() + _REFRESH_S

    def close(self) -> None:
        self._live.stop()

    def _headline(self) -> RenderableType:
        progress = self._progress
        counts = Text(f"{progress.finished}/{progress.total}  {len(progress.running)} running  ")
        counts.append(f"{progress.failed} failed", "bold red" if progress.failed else "")
        if not progress.running:
            counts.append("  waiting for a lease")
        elif (left_s := progress.seconds_left()) is not None:
            counts.append(f"  about {format_duration(left_s)} left")
        row = Table.grid(Column(ratio=1), Column(no_wrap=True), padding=(0, 2), expand=True)
        row.add_row(ProgressBar(progress.total, progress.finished, complete_style="green"), counts)
        return row

    def _running_jobs(self) -> RenderableType:
        running, now = self._progress.running, time.monotonic()
        shown = max(1, min(_MOST_ROWS, self._console.height - 4))
        narrow_columns = (Column(style="dim", no_wrap=True) for _ in range(3))
        rows = Table.grid(*narrow_columns, Column(no_wrap=True, ratio=1), padding=(0, 2), expand=True)
        jobs = list(islice(running.values(), shown))
        commands = TextColumn(job.task.text for job in jobs)
        for task, devices, since in jobs:
            cells = (f"job {task.number}", devices, format_duration(now - since))
            rows.add_row(*(Text(printable(cell)) for cell in cells), commands.cell(task.text))
        if len(running) > shown:
            rows.add_row("", "", "", f"and {len(running) - shown} more")
        return rows
