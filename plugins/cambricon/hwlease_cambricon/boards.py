"""Finds the chips that are on one board, and gives each board one sensor.

An MLU370-X8 has two chips, and each is a device. In recorded output both chips report the same watts and the
same limit of 250 W. So that reading is assumed to be the whole board's power, and is counted once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from hwlease import Device, Link, Sensor
from hwlease_cambricon import chips

Board = Sequence[Device]


def has_two_chips(device: Device) -> bool:
    """Return whether the device is one chip of a model that has two."""
    return device.name.startswith("MLU370-X8")


def group(devices: Sequence[Device], serials: Mapping[int, int]) -> list[Board]:
    """Return the devices of each board. `serials` has the serial numbers that are known, by index."""
    paired = [device for device in devices if has_two_chips(device)]
    counts = Counter(serials[device.index] for device in paired if device.index in serials)
    # It is unverified that both chips of a board report the same serial number. So chips are paired by serial
    # number only if every chip has one, and some number appears twice but none more often. Otherwise,
    # neighbouring chips are paired.
    by_serial = counts.total() == len(paired) and max(counts.values(), default=0) == 2
    boards: dict[Hashable, list[Device]] = {}
    single_chips_before = 0
    for device in sorted(devices, key=lambda device: device.index):
        if has_two_chips(device):
            key = "pair", serials[device.index] if by_serial else (_place(device) - single_chips_before) // 2
        else:
            key = "single", device.index
            # If device 0 is a single-chip card, the boards after it are devices 1-2 and 3-4, not 0-1 and 2-3.
            # A chip of unknown model does not shift the pairs, because it may be the broken half of a
            # two-chip board.
            single_chips_before += device.name != chips.UNKNOWN_MODEL
        boards.setdefault(key, []).append(device)
    return list(boards.values())


def _place(device: Device) -> int:
    """Return the device's index on the host, where the chips of a board are neighbours."""
    number = chips.node_number(device)
    return device.index if number is None else number


def links(boards: Sequence[Board]) -> list[Link]:
    """Return a link between the chips of each board that has two."""
    return [Link(a=board[0].index, b=board[1].index, kind="board") for board in boards if len(board) == 2]


def sensor_id(device: Device) -> str:
    """Return the id of the sensor of the board whose first chip is `device`."""
    return f"cambricon:{device.index}"


def power_sensor(board: Board, interval_s: float) -> Sensor:
    """Return a sampled sensor for a board. It has a `fault` if none of the board's chips reports power."""
    first = board[0]
    return Sensor(
        id=sensor_id(first),
        name=f"{first.name} board" if has_two_chips(first) else first.name,
        method="sampled",
        devices=[device.index for device in board],
        covers_unlisted=has_two_chips(first) and len(board) == 1,
        interval_s=interval_s,
        fault=None if any(device.power_w for device in board) else "the driver gives no power for it",
    )
