"""Reads GPUs by running nvidia-smi, for hosts where NVML cannot be used."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_cuda import TOOL_FOLDERS, cards, report
from hwlease_cuda.cards import Card

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

SAMPLE_INTERVAL_S = 3.0


class _Learned:
    """What earlier calls with one host have shown. Each call of nvidia-smi that it saves can take seconds."""

    def __init__(self, host: Host) -> None:
        self.power_needs_report = False
        self.without_power: set[int] = set()
        self.mig_layout: object = None
        self.mig_names: dict[str, dict[int, report.ListedInstance]] = {}


def devices(host: Host) -> list[Device]:
    """Return every GPU and MIG instance. Raise `DriverError` if nvidia-smi is missing or fails."""
    return cards.to_devices(host, _cards(host))


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `nvidia-smi topo -m`, or [] if there is only one GPU or the call fails."""
    if len(cards.one_per_card(devices)) < 2:
        return []
    matrix = _smi(host).ask(str, "topo", "-m")
    # Older versions of nvidia-smi print SOC for a path between CPU sockets, as their legend explains.
    return toolkit.link_matrix(matrix or "", "GPU", {"NV": "fabric", "SOC": "system"})


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sensor of sampled power for each physical GPU, because nvidia-smi shows no energy counter."""
    return [cards.to_sensor(device, "sampled", SAMPLE_INTERVAL_S) for device in cards.one_per_card(devices)]


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return watts by sensor id. Counters are left out, because only NVML can read them."""
    ids = {
        sensor.devices[0]: sensor.id for sensor in sensors if sensor.method == "sampled" and not sensor.fault
    }
    if not ids:
        return {}
    learned = host.once(_Learned)
    watts = {} if learned.power_needs_report else _query_power(_smi(host))
    # `power.draw` is an average, which some GPUs report as N/A. The XML report may still have their
    # instantaneous power.
    missing = {index for index in ids if not watts.get(index)} - learned.without_power
    if missing or learned.power_needs_report:
        watts = {card.index: card.power_w for card in _cards(host)}
        learned.power_needs_report = any(map(watts.get, missing))
        learned.without_power |= {index for index in missing if not watts.get(index)}
    return {ids[index]: power for index, power in watts.items() if index in ids and power is not None}


def _query_power(smi: toolkit.Tool) -> dict[int, float | None]:
    smi.ask(str, "--query-gpu=index,power.draw", "--format=csv,noheader,nounits")
    # Parse the output whatever the exit status, so that one lost GPU does not discard the others' rows.
    rows = re.findall(r"(?m)^\s*(\d+)\s*,([^,\n]*)\n", smi.said)
    return {int(index): toolkit.watts(toolkit.number(power)) for index, power in rows}


def _smi(host: Host) -> toolkit.Tool:
    env = {cards.MPS_VIEW_VARIABLE: None}
    return toolkit.Tool(host, ["nvidia-smi"], TOOL_FOLDERS, env=env, fix=cards.DRIVER_FIX)


def _cards(host: Host) -> list[Card]:
    smi = _smi(host)
    gpus = smi.ask(report.parse_gpus, "-q", "-x")
    if re.search(f"(?m)^\\s*{report.LOST_MESSAGE}", smi.said):
        return _cards_beside_lost_gpus(smi, gpus or [])
    if "<ixsmi_log" in smi.said:
        host.note("this nvidia-smi is Iluvatar's ixsmi, which the iluvatar plugin reads")
        return []
    if not gpus:
        raise smi.failure(cards.MISMATCH_FIX if "version mismatch" in smi.said else None)
    # The XML report has no GPU indices, but it lists the GPUs in index order.
    found = [report.parse_card(index, gpu, {}) for index, gpu in enumerate(gpus)]
    if not any(card.instances for card in found):
        return found
    names = _mig_names(host, smi, found)
    return [report.parse_card(index, gpu, names) for index, gpu in enumerate(gpus)]


def _mig_names(
    host: Host, smi: toolkit.Tool, found: Sequence[Card]
) -> dict[str, dict[int, report.ListedInstance]]:
    """Return `Listing.instances`. A complete answer is kept until the report shows other instances."""
    layout = [
        (card.uuid, each.gpu_instance, each.compute_instance, each.usage.memory_total_mib)
        for card in found
        for each in card.instances or ()
    ]
    learned = host.once(_Learned)
    if layout != learned.mig_layout:
        learned.mig_names = _listing(smi).instances
        learned.mig_layout = layout if sum(map(len, learned.mig_names.values())) == len(layout) else None
    return learned.mig_names


def _listing(smi: toolkit.Tool) -> report.Listing:
    # Parse the output whatever the exit status. According to public reports, `-L` fails when a GPU is lost
    # but still lists the others.
    smi.ask(str, "-L")
    return report.parse_listing(smi.said)


def _cards_beside_lost_gpus(smi: toolkit.Tool, gpus: Sequence[Element]) -> list[Card]:
    """Return the cards of a host with a lost GPU. `gpus` is what the report on all GPUs gave, if anything.

    `nvidia-smi -L` gives the indices of the working GPUs, and the missing indices belong to the lost ones.
    Unless the report has all the working GPUs, they are queried with `-i`: together, and if that fails one by
    one. That `-i` works in this state is unverified.
    """
    errors = "; ".join(report.parse_listing(smi.said).lost)
    listing = _listing(smi)
    lost_indices = [i for i in range(len(listing.indices) + len(listing.lost)) if i not in listing.indices]
    if not listing.indices or not lost_indices or len(lost_indices) != len(listing.lost):
        fix = "a GPU has fallen off the bus: see `dmesg | grep Xid`, and reboot"
        raise DriverError(f"`nvidia-smi -q -x`: {errors}", fix)
    found = list(map(report.parse_lost_card, lost_indices, listing.lost))
    if len(gpus) != len(listing.indices):
        gpus = _query(smi, listing.indices)
    by_index = dict(zip(listing.indices, gpus, strict=True)) if len(gpus) == len(listing.indices) else {}
    for index in listing.indices:
        if own := [by_index[index]] if by_index else _query(smi, [index]):
            found.append(report.parse_card(index, own[0], listing.instances))
        else:
            found.append(Card(index=index, health=cards.Health(unreachable=smi.refusals[-1])))
    return sorted(found, key=lambda card: card.index)


def _query(smi: toolkit.Tool, indices: Sequence[int]) -> list[Element]:
    return smi.ask(report.parse_gpus, "-q", "-x", "-i", ",".join(map(str, indices))) or []
