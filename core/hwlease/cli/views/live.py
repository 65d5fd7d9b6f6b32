"""The live view of `hwlease status --watch`: devices with usage bars, then leases and the queue."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

import attrs
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import SegmentLines
from rich.text import Text

from hwlease._base.messages import plural, shortened
from hwlease._base.signals import exit_by_signal
from hwlease.cli.views import status as status_view
from hwlease.cli.views.inventory import backend_faults, label, memory, with_unit
from hwlease.cli.views.job_column import Cell, JobColumn
from hwlease.cli.views.tables import add_row, plain, state, table
from hwlease.engine.pool import HeldLease, Service, Status
from hwlease.framework.inventory import Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

_PAUSE_S = 1.0
_BAR_CELLS = 10
_HANDLED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGTSTP)
_WIDE_COLUMNS = 100
"""A terminal with at least this many columns also shows each device's model and power."""


class _Signalled(BaseException):
    """Raised by a signal handler, so that the screen is restored before exit. `args[0]` is the signal."""


def watch(console: Console, service: Service) -> None:
    """Redraw the view until Ctrl-C. If the output is not a terminal, print one plain frame after another."""
    try:
        if console.is_interactive:
            _watch_on_screen(console, service)
        else:
            for status, inventory in _snapshots(service):
                console.print(frame(console, status, inventory), "")
    except KeyboardInterrupt:
        pass
    except _Signalled as signalled:
        exit_by_signal(signalled.args[0])


def _watch_on_screen(console: Console, service: Service) -> None:
    def end(number: int, _: object) -> NoReturn:
        raise _Signalled(number)

    def suspend(*_: object) -> None:
        live.stop()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, suspend)
        live.start(refresh=True)

    # rich's automatic refresh would start a thread. This process forks its probes, which is safe only with
    # one thread.
    live = Live(
        console=console, screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    )
    signal.signal(signal.SIGTERM, end)
    signal.signal(signal.SIGQUIT, end)
    signal.signal(signal.SIGTSTP, suspend)

    def show(view: RenderableType) -> None:
        # Block signals while drawing. Rich buffers its output during a frame, so the codes with which a
        # handler restores the screen would not reach the terminal.
        blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED_SIGNALS)
        try:
            live.update(view, refresh=True)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)

    with live:
        show(plain("Reading the devices"))
        for status, inventory in _snapshots(service):
            show(_frame_for_screen(console, status, inventory))


def _snapshots(service: Service) -> Iterator[tuple[Status, Inventory]]:
    while True:
        began = time.monotonic()
        inventory = service.inventory(ReadOptions())
        yield service.status(inventory), inventory
        # Pause for at least as long as the reading took, so that a slow tool runs at most half of the time.
        time.sleep(max(_PAUSE_S, time.monotonic() - began))


def _frame_for_screen(console: Console, status: Status, inventory: Inventory) -> RenderableType:
    """Return a frame that is cut to the terminal's height. If it was cut, its last line says so."""
    height = console.height
    lines = console.render_lines(frame(console, status, inventory, max_rows=height), pad=False)
    if len(lines) > height:
        note = plain(shortened("More follows: `hwlease status` shows it all.", console.width), "dim")
        lines[height - 1 :] = console.render_lines(note, pad=False)
    return SegmentLines(lines, new_lines=True)


def frame(console: Console, status: Status, inventory: Inventory, max_rows: int | None = None) -> Group:
    """Return one frame of the view, with at most `max_rows` leases and `max_rows` waiters."""
    parts: list[RenderableType] = [_headline(status, inventory), ""]
    if inventory.devices:
        parts += [_device_table(console, status, inventory.devices), ""]
    listed = attrs.evolve(status, leases=status.leases[:max_rows], waiting=status.waiting[:max_rows])
    return Group(*parts, *backend_faults(inventory), status_view.render(listed, inventory))


def _headline(status: Status, inventory: Inventory) -> Text:
    free = sum(device.state == "free" for device in inventory.devices)
    counts = (
        f"{free} of {plural(len(inventory.devices), 'device')} free, {plural(len(status.leases), 'lease')}"
    )
    return Text.assemble((f"{counts}, {len(status.waiting)} waiting", "bold"), (time.strftime("  %X"), "dim"))


def _device_table(console: Console, status: Status, devices: Sequence[Device]) -> RenderableType:
    wide, glyphs = console.width >= _WIDE_COLUMNS, "#=." if console.options.ascii_only else "■□·"
    headings = ["device", "name", "state", "memory", "GiB>", "use", "power>", "held by*"]
    if not wide:
        headings = [heading for heading in headings if heading not in ("name", "power>")]
    drawn, jobs = table(*headings), JobColumn(status.leases)
    for device in devices:
        holders = [lease for lease in status.leases if device.key in lease.devices]
        total, use = device.memory_total_mib, device.utilization
        used = None if total is None or device.memory_used_mib is None else device.memory_used_mib / total
        cells = {
            "device": label(device),
            "name": shortened(device.name, 22),
            "state": state(device.state),
            "memory": _bar(glyphs, used or 0, _leased_fraction(holders)),
            "GiB>": memory(device),
            "use": None if use is None else _bar(glyphs, use / 100) + f"{use:4}%",
            "power>": with_unit(device.power_w, " W"),
            "held by*": _holder_names(holders, jobs),
        }
        add_row(drawn, *(cells[heading] for heading in headings))
    legend = Text.assemble(
        (glyphs[0], "green"), (" in use  ", "dim"), (glyphs[1], "cyan"), (" leased", "dim")
    )
    return Group(drawn, legend)


def _outermost(holders: Sequence[HeldLease]) -> list[HeldLease]:
    """Return a device's leases without the nested leases, whose memory their parents already count."""
    ids = {lease.id for lease in holders if lease.id}
    return [lease for lease in holders if lease.parent not in ids]


def _leased_fraction(holders: Sequence[HeldLease]) -> float:
    return sum(lease.memory_fraction or 1 for lease in _outermost(holders))


def _holder_names(holders: Sequence[HeldLease], jobs: JobColumn) -> Cell | str:
    labels = [jobs.label(lease) for lease in _outermost(holders)]
    return jobs.cell(*labels[:2], note=f" +{len(labels) - 2}" if len(labels) > 2 else "") if labels else ""


def _cell_count(fraction: float) -> int:
    return round(min(max(fraction, 0), 1) * _BAR_CELLS)


def _bar(glyphs: str, used: float, leased: float = 0) -> Text:
    """Draw a bar from two fractions. `glyphs` has the characters for used, leased and free cells."""
    used_cells, filled_cells = _cell_count(used), _cell_count(max(used, leased))
    if leased > 0:
        filled_cells = max(filled_cells, 1)  # Even the smallest share must be visible.
    return Text.assemble(
        (glyphs[0] * used_cells, "green"),
        (glyphs[1] * (filled_cells - used_cells), "cyan"),
        (glyphs[2] * (_BAR_CELLS - filled_cells), "dim"),
    )
