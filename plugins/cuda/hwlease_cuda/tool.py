"""Reads GPUs by running nvidia-smi, for hosts where NVML cannot be used."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_cuda import TOOL_FOLDERS, cards, report
from hwlease_cuda.cards import Card

SAMPLE_INTERVAL_S = 3.0
TOPOLOGY_TIMEOUT_S = 4.0


def devices(host: Host) -> list[Device]:
    """Return every GPU and MIG instance. Raise `DriverError` if nvidia-smi is missing or fails."""
    return cards.to_devices(host, _cards(host))


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `nvidia-smi topo -m`, or [] if there is only one GPU or the call fails."""
    if len(cards.one_per_card(devices)) < 2:
        return []
    matrix = _smi(host).ask(str, "topo", "-m", timeout=TOPOLOGY_TIMEOUT_S)
    # Older versions of nvidia-smi print SOC for a path between CPU sockets, as their legend explains.
    return toolkit.link_matrix(matrix or "", "GPU", {"NV": "fabric", "SOC": "system"})


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sensor of sampled power for each physical GPU, because nvidia-smi shows no energy counter."""
    return [cards.to_sensor(device, "sampled", SAMPLE_INTERVAL_S) for device in cards.one_per_card(devices)]


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return watts by sensor id. Counters are left out, because only NVML can read them."""
    ids = {sensor.devices[0]: sensor.id for sensor in sensors if sensor.method == "sampled"}
    if not ids:
        return {}
    smi = _smi(host)
    smi.ask(str, "--query-gpu=index,power.draw", "--format=csv,noheader,nounits")
    # Parse the output whatever the exit status, so that one lost GPU does not discard the others' rows.
    rows = re.findall(r"(?m)^\s*(\d+)\s*,([^,\n]*)\n", smi.said)
    watts = {int(index): toolkit.watts(toolkit.number(power)) for index, power in rows}
    # `power.draw` is an average, which some GPUs report as N/A. The XML report may still have their
    # instantaneous power.
    if not any(map(watts.get, ids)):
        watts = {card.index: card.power_w for card in _cards(host)}
    return {ids[index]: power for index, power in watts.items() if index in ids and power is not None}


def _smi(host: Host) -> toolkit.Tool:
    return toolkit.Tool(host, ["nvidia-smi"], TOOL_FOLDERS, fix=cards.DRIVER_FIX)


def _cards(host: Host) -> list[Card]:
    smi = _smi(host)
    gpus = smi.ask(report.parse_gpus, "-q", "-x")
    if re.search(f"(?m)^\\s*{report.LOST_MESSAGE}", smi.said):
        return _query_each_gpu(smi)
    if "<ixsmi_log" in smi.said:
        host.note("this nvidia-smi is Iluvatar's ixsmi, which the iluvatar plugin reads")
        return []
    if not gpus:
        raise smi.failure(cards.MISMATCH_FIX if "version mismatch" in smi.said else None)
    listed = _listing(smi).instances if any(map(report.in_mig_mode, gpus)) else {}
    # The XML report has no GPU indices, but it lists the GPUs in index order.
    return [report.parse_card(index, gpu, listed) for index, gpu in enumerate(gpus)]


def _listing(smi: toolkit.Tool) -> report.Listing:
    # Parse the output whatever the exit status. According to public reports, `-L` fails when a GPU is lost
    # but still lists the others.
    smi.ask(str, "-L")
    return report.parse_listing(smi.said)


def _query_each_gpu(smi: toolkit.Tool) -> list[Card]:
    """Return the cards of a host with a lost GPU, where the report on all GPUs at once cannot be used.

    `nvidia-smi -L` gives the indices of the working GPUs, and the missing indices belong to the lost ones.
    Each working GPU is then queried with `-i`. That `-i` works in this state is unverified.
    """
    errors = "; ".join(report.parse_listing(smi.said).lost)
    listing = _listing(smi)
    lost_indices = [i for i in range(len(listing.indices) + len(listing.lost)) if i not in listing.indices]
    if not listing.indices or not lost_indices or len(lost_indices) != len(listing.lost):
        fix = "a GPU has fallen off the bus: see `dmesg | grep Xid`, and reboot"
        raise DriverError(f"`nvidia-smi -q -x`: {errors}", fix)
    found = list(map(report.parse_lost_card, lost_indices, listing.lost))
    for index in listing.indices:
        if gpus := smi.ask(report.parse_gpus, "-q", "-x", "-i", str(index)):
            found.append(report.parse_card(index, gpus[0], listing.instances))
        else:
            found.append(Card(index=index, health=cards.Health(unreachable=smi.refusals[-1])))
    return sorted(found, key=lambda card: card.index)
