"""`hwlease status --watch`: devices with their bars and holders, then leases and the queue, kept fresh."""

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
from hwlease.cli.views.inventory import label, memory
from hwlease.cli.views.tables import add_row, plain, state, table
from hwlease.engine.pool import HeldLease, Service, Status
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

_PAUSE_S = 1.0
_BAR_CELLS = 10
_HANDLED = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGTSTP)
_WIDE = 100
"""From this many columns on there is room for the model and the power."""


class _Ended(BaseException):
    """By the signal in `args`."""


def watch(console: Console, service: Service) -> None:
    """Until Ctrl-C. What is not a terminal gets one plain frame after another."""
    try:
        if console.is_interactive:
            _watch_on_screen(console, service)
        else:
            for status, inventory in _looks(service):
                console.print(frame(console, status, inventory), "")
    except KeyboardInterrupt:
        pass
    except _Ended as ended:
        exit_by_signal(ended.args[0])


def _watch_on_screen(console: Console, service: Service) -> None:
    def end(number: int, _: object) -> NoReturn:
        raise _Ended(number)

    def suspend(*_: object) -> None:
        live.stop()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, suspend)
        live.start(refresh=True)

    # No thread refreshes it, since this process forks its probes.
    live = Live(
        console=console, screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    )
    signal.signal(signal.SIGTERM, end)
    signal.signal(signal.SIGQUIT, end)
    signal.signal(signal.SIGTSTP, suspend)

    def show(view: RenderableType) -> None:
        # In the middle of a frame, the console would keep back what a handler writes.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        try:
            live.update(view, refresh=True)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    with live:
        show(plain("Reading the devices"))
        for status, inventory in _looks(service):
            show(_fitted(console, status, inventory))


def _looks(service: Service) -> Iterator[tuple[Status, Inventory]]:
    while True:
        began = time.monotonic()
        inventory = service.inventory(ReadOptions())
        yield service.status(inventory), inventory
        # A slow vendor's tool is kept busy for no more than half of the time.
        time.sleep(max(_PAUSE_S, time.monotonic() - began))


def _fitted(console: Console, status: Status, inventory: Inventory) -> RenderableType:
    height = console.height
    lines = console.render_lines(frame(console, status, inventory, most_rows=height), pad=False)
    if len(lines) > height:
        note = plain(shortened("More follows: `hwlease status` shows it all.", console.width), "dim")
        lines[height - 1 :] = console.render_lines(note, pad=False)
    return SegmentLines(lines, new_lines=True)


def frame(console: Console, status: Status, inventory: Inventory, most_rows: int | None = None) -> Group:
    parts: list[RenderableType] = [_headline(status, inventory), ""]
    if inventory.devices:
        parts += [_devices(console, status, inventory.devices), ""]
    parts += [
        plain(f"{backend.name} {backend.status}: {backend.detail} (see `hwlease doctor`)", "red")
        for backend in inventory.backends
        if backend.status in FAULTY
    ]
    listed = attrs.evolve(status, leases=status.leases[:most_rows], waiting=status.waiting[:most_rows])
    return Group(*parts, status_view.render(listed, inventory))


def _headline(status: Status, inventory: Inventory) -> Text:
    free = sum(device.state == "free" for device in inventory.devices)
    counts = (
        f"{free} of {plural(len(inventory.devices), 'device')} free, {plural(len(status.leases), 'lease')}"
    )
    return Text.assemble((f"{counts}, {len(status.waiting)} waiting", "bold"), (time.strftime("  %X"), "dim"))


def _devices(console: Console, status: Status, devices: Sequence[Device]) -> RenderableType:
    wide, glyphs = console.width >= _WIDE, "#=." if console.options.ascii_only else "■□·"
    drawn = table(
        "device", *["name"] * wide, "state", "memory", "GiB>", "use", *["power>"] * wide, "held by*"
    )
    for device in devices:
        holders = [lease for lease in status.leases if device.key in lease.devices]
        total, use = device.memory_total_mib, device.utilization
        used = None if total is None or device.memory_used_mib is None else device.memory_used_mib / total
        add_row(
            drawn,
            label(device),
            *[shortened(device.name, 22)] * wide,
            state(device.state),
            _bar(glyphs, used or 0, _leased_fraction(device, holders)),
            memory(device),
            None if use is None else _bar(glyphs, use / 100) + f"{use:4}%",
            *[None if device.power_w is None else f"{device.power_w:.0f} W"] * wide,
            _holders(holders),
        )
    legend = Text.assemble(
        (glyphs[0], "green"), (" in use  ", "dim"), (glyphs[1], "cyan"), (" leased", "dim")
    )
    return Group(drawn, legend)


def _outermost(holders: Sequence[HeldLease]) -> list[HeldLease]:
    ids = {lease.id for lease in holders if lease.id}
    return [lease for lease in holders if lease.parent not in ids]


def _leased_fraction(device: Device, holders: Sequence[HeldLease]) -> float:
    total = device.memory_total_mib or 1
    return sum((lease.memory_mib or total) / total for lease in _outermost(holders))


def _holders(holders: Sequence[HeldLease]) -> str:
    names = [status_view.job(lease.name, lease.command) or "unknown" for lease in _outermost(holders)]
    return ", ".join(shortened(name, 20) for name in names[:2]) + f" +{len(names) - 2}" * (len(names) > 2)


def _bar(glyphs: str, used: float, leased: float = 0) -> Text:
    solid, shaded = (round(min(max(fraction, 0), 1) * _BAR_CELLS) for fraction in (used, max(used, leased)))
    shaded = max(shaded, leased > 0)
    return Text.assemble(
        (glyphs[0] * solid, "green"),
        (glyphs[1] * (shaded - solid), "cyan"),
        (glyphs[2] * (_BAR_CELLS - shaded), "dim"),
    )
