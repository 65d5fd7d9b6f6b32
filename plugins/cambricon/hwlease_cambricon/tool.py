"""Reads the chips through cnmon, when the library is missing, too old or broken.

`cnmon info -j` is not used, because it writes its JSON to a file in the current folder.
"""

from __future__ import annotations

from collections.abc import Sequence

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_cambricon import boards, chips, info, table, visibility

SAMPLE_INTERVAL_S = 3.0

_FOLDER = "/usr/bin"


def devices(host: Host) -> list[Device]:
    """Return a device for each chip. Raises `DriverError` unless cnmon prints a whole table."""
    cnmon = _cnmon(host)
    if not (found := cnmon.ask(table.parse_devices)):
        raise cnmon.failure()
    cards = cnmon.ask_twice(info.parse_cards, "info") or {}
    # Use `cnmon info` only if it lists the same indices as the table. If a card dropped off the bus between
    # the two calls, chip 1 of the table may be chip 0 there.
    if cards.keys() == {device.index for device in found}:
        found = [info.with_details(device, cards[device.index]) for device in found]
    elif cards and found[0].pids_fault == table.NO_PROCESS_BOX:
        raise DriverError(f"`cnmon` is cut off after {len(found)} of {len(cards)} chips", chips.FIX)
    else:
        reason = "`cnmon info` lists other cards than the table" if cards else cnmon.refusals[-1]
        host.note(f"UUIDs and health are unknown: {reason}")
    return chips.complete_devices(host, found, minors={})


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links between the chips of each board. cnmon's table shows no links between cards."""
    return boards.links(boards.group(devices, serials={}))


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sampled power sensor for each board."""
    return [boards.power_sensor(board, SAMPLE_INTERVAL_S) for board in boards.group(devices, serials={})]


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Run cnmon and return watts by sensor id. Energy counters are omitted, as only the library has them."""
    if all(sensor.method == "counter" for sensor in sensors):
        return {}
    cnmon = _cnmon(host)
    if not (found := cnmon.ask(table.parse_devices)):
        raise cnmon.failure()
    if not any(device.pci for device in found) and any(any(sensor.addresses) for sensor in sensors):
        # Release 4.20 prints the addresses only in `cnmon info`.
        cards = cnmon.require(info.parse_cards, "info") or {}
        found = [info.with_details(device, cards.get(device.index, {})) for device in found]
    return toolkit.watts_by_sensor(sensors, found)


def shared_files(host: Host) -> list[str]:
    """Return the files that a container shares with its host, including cnmon.

    Cambricon's device plugin for Kubernetes mounts cnmon from the host
    (Cambricon/cambricon-k8s-device-plugin, device-plugin/pkg/mlu/server.go), and so do the `docker run` lines
    in PaddlePaddle's manual.
    """
    return toolkit.driver_files(host, "cnmon", [f"{_FOLDER}/cnmon"])


def _cnmon(host: Host) -> toolkit.Tool:
    return toolkit.Tool(host, ["cnmon"], [_FOLDER], env=dict.fromkeys(visibility.MASKS), fix=chips.FIX)
