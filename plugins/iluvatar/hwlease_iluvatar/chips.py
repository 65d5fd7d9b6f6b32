"""Builds devices, links and sensors from the chips that `library` or `tool` has read.

Some boards, such as the BI-V150, carry two chips. Each chip is a device, and each board has one sensor.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hwlease import Device, Link, Sensor, toolkit

UNKNOWN_MODEL = "Iluvatar GPU"
HUNG_WATTS = 65535
UNUSED_MIB = 576
"""The most memory that a chip holds without any job. A recorded idle BI-V100 holds 513 MiB."""


class Chip(NamedTuple):
    """A device, together with what is known about the board that carries it."""

    device: Device
    board: str | None = None
    """An identifier that both chips of a board share. It is None if no second chip is known."""
    board_w: float | None = None
    """The power of the whole board, in watts."""
    has_unlisted_twin: bool = False
    """Whether the board has a second chip that is not listed, and the device's power covers both chips."""


def make_device(
    *,
    name: str | None,
    power_w: float | None,
    temperature_c: float | None,
    processes: Iterable[toolkit.Process],
    fault: str | None = None,
    healthy: bool | None = None,
    minor: int | None = None,
    errors: Sequence[str] = (),
    **fields: Any,
) -> Device:
    """Return a chip's `Device`, without implausible readings. Other `fields` are passed to `Device`.

    `minor` is the N of the chip's /dev/iluvatarN (Deep-Spark/ix-container-toolkit,
    internal/modifier/graphics.go). `errors` has the error messages that came in place of the chip's load,
    temperature and power.

    A hung chip is marked unhealthy. ixsmi still lists it, with 0 °C and 65535 W (seen on a BI-V100 with
    driver 3.0.1 in dillonfzw/utils, house_clean_gpus_iluvatar.sh).
    """
    if power_w is not None and power_w >= HUNG_WATTS:
        fault = fault or f"it reports {HUNG_WATTS} W, as a hung chip does"
    device = Device(
        name=name or UNKNOWN_MODEL,
        files=[] if minor is None else [f"/dev/iluvatar{minor}"],
        power_w=toolkit.watts(power_w),
        temperature_c=temperature_c or None,
        healthy=False if fault else healthy,
        fault=fault,
        **fields,
    )
    return toolkit.with_errors(toolkit.with_processes(device, processes), errors)


def _group_by_board(chips: Iterable[Chip]) -> list[list[Chip]]:
    grouped: dict[str | int, list[Chip]] = {}
    for chip in chips:
        grouped.setdefault(chip.board or chip.device.index, []).append(chip)
    return list(grouped.values())


def board_links(chips: Iterable[Chip]) -> list[Link]:
    """Return a link for each pair of chips that are on the same board."""
    pairs = (pair for board in _group_by_board(chips) for pair in itertools.combinations(board, 2))
    return [Link(a=a.device.index, b=b.device.index, kind="board") for a, b in pairs]


def _board_watts(board: Sequence[Chip]) -> float | None:
    """Return a board's power, or the chip's own power if only one chip of the board is listed.

    The sum of the two chips' own readings would be far too low. With driver 4.4.0, each chip of a BI-V150S
    reports 13 W for itself and the same 53 W for the board (yunionio/telegraf,
    plugins/inputs/ixsmi/testdata/bi-v150s-2gpu.xml).
    """
    if len(board) == 1:
        return board[0].device.power_w
    return next(filter(None, (toolkit.watts(chip.board_w) for chip in board)), None)


def board_sensors(chips: Iterable[Chip], interval_s: float) -> list[Sensor]:
    """Return a sampled power sensor for each board. A board whose power is unknown gets a `fault`."""
    return [
        Sensor(
            id=f"iluvatar:{board[0].device.index}",
            name=board[0].device.name + (" board" if len(board) > 1 else ""),
            method="sampled",
            devices=[chip.device.index for chip in board],
            covers_unlisted=board[0].has_unlisted_twin,
            interval_s=interval_s,
            fault=None
            if _board_watts(board)
            else board[0].device.fault or "the driver gives no power for it",
        )
        for board in _group_by_board(chips)
    ]


def power_readings(sensors: Sequence[Sensor], chips: Sequence[Chip]) -> dict[str, float]:
    """Return the watts of each sensor by its id. Sensors whose chips or power are missing are omitted."""
    addresses = {chip.device.index: chip.device.pci for chip in chips}
    values = {}
    for sensor in sensors:
        indices = toolkit.current_indices(sensor, addresses.get)
        board = [chip for chip in chips if chip.device.index in indices]
        if len(board) == len(sensor.devices) and (watts := _board_watts(board)):
            values[sensor.id] = watts
    return values
