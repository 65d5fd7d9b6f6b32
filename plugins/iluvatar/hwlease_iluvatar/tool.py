"""Reads the chips through ixsmi, when the library fails.

The XML report is tried first, because it has UUIDs, and then the plain table.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence

from hwlease import Device, Host, Link, Sensor, toolkit
from hwlease_iluvatar import VARIABLE, chips, corex, report, table
from hwlease_iluvatar.chips import Chip

SAMPLE_INTERVAL_S = 3.0
TOPOLOGY_TIMEOUT_S = 12.0

_TWO_CHIP_MODELS = re.compile("BI-V150|DUO")


def devices(host: Host) -> list[Device]:
    """Return a device for each chip. Raises `DriverError` if neither the report nor the table has one."""
    found = toolkit.without_repeated_uuids([chip.device for chip in host.once(_chips)])
    found = toolkit.mark_unreadable(found)
    return [toolkit.with_process_fault(host, device, device.pids_fault, chips.UNUSED_MIB) for device in found]


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `ixsmi topo -m`, except that two chips on one board get a "board" link."""
    matrix = _smi(host).require(str, "topo", "-m", timeout=TOPOLOGY_TIMEOUT_S)
    found = toolkit.link_matrix(matrix or "", "GPU", {}) + chips.board_links(host.once(_chips))
    return list({(link.a, link.b): link for link in found}.values())


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sampled power sensor for each board."""
    return chips.board_sensors(host.once(_chips), SAMPLE_INTERVAL_S)


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Run ixsmi again, and return the watts of each sensor by its id. Unknown readings are omitted."""
    # `--query-gpu` is not used. Users report that its power field is `power.draw` in 3.x releases and
    # `gpu.power.draw` later, and that an unknown field fails the whole call.
    return chips.power_readings(sensors, _chips(host))


def _smi(host: Host) -> toolkit.Tool:
    """Return ixsmi, set up to run with CoreX's libraries and without CUDA_VISIBLE_DEVICES.

    ixsmi is often not on PATH, and needs LD_LIBRARY_PATH to find its own libraries (yunionio/telegraf,
    plugins/inputs/ixsmi/README.md).
    """
    folders = corex.folders(host, "bin")
    paths = [host.environ.get("LD_LIBRARY_PATH")]
    if tool := host.which("ixsmi", folders):
        home = os.path.dirname(os.path.dirname(os.path.realpath(tool)))
        paths += [path for path in (f"{home}/lib64", f"{home}/lib") if os.path.exists(f"{path}/libixml.so")]
    paths += map(host.path, corex.folders(host, "lib64", "lib"))
    env = {"LD_LIBRARY_PATH": os.pathsep.join(dict.fromkeys(filter(None, paths))) or None, VARIABLE: None}
    return toolkit.Tool(host, ["ixsmi"], folders, env=env, fix=corex.FIX)


def _chips(host: Host) -> list[Chip]:
    return toolkit.first_source(host, _from_report, _from_table)


def _from_report(host: Host) -> list[Chip]:
    smi = _smi(host)
    if not (found := smi.ask_twice(report.parse_chips, "-q", "-x")):
        raise smi.failure()
    return found


def _from_table(host: Host) -> list[Chip]:
    smi = _smi(host)
    if not (found := _pair_by_board(smi.ask(table.parse_devices) or [])):
        raise smi.failure()
    corex.report_version_mismatch(host, *table.parse_versions(smi.said))
    return [
        chip._replace(has_unlisted_twin=not chip.board and bool(_TWO_CHIP_MODELS.search(chip.device.name)))
        for chip in found
    ]


def _pair_by_board(devices: Sequence[Device]) -> list[Chip]:
    """Return the devices as chips, and use their power readings to tell which two share a board.

    The table prints N/A for the power of a board's first chip, and the whole board's power for its second
    chip. This rests on recorded output of BI-V150 (ixsmi 4.1.0) and MR-V100 DUO (4.4.0).
    """
    boards = {}
    for first, second in itertools.pairwise(devices):
        if first.power_w is None and not first.fault and second.power_w and first.name == second.name:
            boards[first.index] = boards[second.index] = f"board of {first.index}"
    return [Chip(device, boards.get(device.index), board_w=device.power_w) for device in devices]
