"""Drawing a trace with matplotlib. That is an optional extra, so it is imported only when it is used."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

from hwlease_watch.trace_reader import Part

_PANELS = (
    ("power_w", "Power (W)", 1),
    ("utilization", "Use (%)", 1),
    ("memory_mib", "Memory (GiB)", 1024),
)
_TIME_UNITS = (("days", 86400), ("h", 3600), ("min", 60))
_MOST_POINTS = 600
_LEGEND_ROWS, _LONGEST_NAME = 20, 40
_LINE_STYLES = ("-", "--", "-.", ":")
_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hwlease",  # The same trace then gives the same file.
    "text.parse_math": False,  # A $ in a file's name is text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "font.size": 9,
}


def draw(parts: Sequence[Part], title: str, file_format: str) -> bytes:
    """Return a picture with panels for power, use and memory, and a line for each device or sensor."""
    from matplotlib import style
    from matplotlib.figure import Figure

    end_s = max(part.time_s[-1] for part in parts)
    unit, unit_s = next(((name, size) for name, size in _TIME_UNITS if end_s >= 3 * size), ("s", 1))
    legend_columns = math.ceil(len(parts) / _LEGEND_ROWS)
    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(6.5 + 1.5 * legend_columns, 5), layout="constrained")
        panels, lines = figure.subplots(len(_PANELS), sharex=True), {}
        for axes, (column, heading, divisor) in zip(panels, _PANELS, strict=True):
            for number, part in enumerate(parts):
                if not all(map(math.isnan, values := getattr(part, column))):
                    lines[number] = _draw_line(axes, part.time_s, values, unit_s, divisor, number)
            _label_panel(axes, heading)
        if not lines:
            panels[0].set_xlim(0, end_s / unit_s or 1)
        panels[1].set_ylim(-4, 104)
        panels[-1].set_xlabel(f"Time since the job started ({unit})")
        figure.suptitle(title)
        figure.align_ylabels()
        shown = sorted(lines)
        names = [parts[number].name[:_LONGEST_NAME] for number in shown]
        handles = [lines[number] for number in shown]
        figure.legend(handles, names, loc="outside right center", ncols=legend_columns, frameon=False)
        picture = io.BytesIO()
        figure.savefig(picture, format=file_format, dpi=150, metadata={"Date": None})
    return picture.getvalue()


def _draw_line(
    axes: Any, times: Sequence[float], values: Sequence[float], unit_s: int, divisor: int, number: int
) -> Any:
    """Draw the values of one device or sensor as a line, and return the line.

    A long trace is drawn as the means of groups of rows, with a shaded band from each group's minimum to its
    maximum.
    """
    size = math.ceil(len(values) / _MOST_POINTS)
    xs, lows, means, highs = [], [], [], []
    for start in range(0, len(values), size):
        known = list(filterfalse(math.isnan, values[start : start + size])) or [math.nan]
        xs.append(times[min(start + size // 2, len(times) - 1)] / unit_s)
        lows.append(min(known) / divisor)
        means.append(sum(known) / len(known) / divisor)
        highs.append(max(known) / divisor)
    # The devices of one job often have the same values, and a solid line would hide the one below it.
    color, line_style = f"C{number % 10}", _LINE_STYLES[(number + number // 10) % len(_LINE_STYLES)]
    if size > 1:
        axes.fill_between(xs, lows, highs, color=color, alpha=0.15, linewidth=0)
    # A value between two unknown values has no line segment and would be invisible, so it gets a dot.
    is_gap = [True, *map(math.isnan, means), True]
    lone = [at for at in range(len(means)) if is_gap[at] and is_gap[at + 2] and not is_gap[at + 1]]
    marks = {"marker": ".", "markevery": lone} if lone else {}
    return axes.plot(xs, means, color=color, linestyle=line_style, linewidth=1.3, **marks)[0]


def _label_panel(axes: Any, heading: str) -> None:
    axes.set_ylabel(heading)
    if axes.lines:
        top = axes.dataLim.ymax or 1
        axes.set_ylim(-0.04 * top, 1.08 * top)
    else:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "not measured", transform=axes.transAxes, ha="center", va="center", color="gray")
