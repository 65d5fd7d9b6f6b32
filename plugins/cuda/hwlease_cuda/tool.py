"""Reads GPUs by running nvidia-smi, for hosts where NVIDIA's management library (NVML) cannot be used."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host, Link, Sensor, toolkit
from hwlease_cuda import TOOL_FOLDERS, cards, conversion
from hwlease_cuda.cards import Card

SAMPLE_INTERVAL_S = 3.0


class _Learned:
    """Remembers which call of nvidia-smi gives this host's power, so that later samples need only one call.

    `power_needs_report` is true if some GPU gives its power only in the XML report. `without_power` has the
    ids of the sensors for which neither call gives any.
    """

    def __init__(self, host: Host) -> None:
        self.power_needs_report = False
        self.without_power: set[str] = set()


def devices(host: Host) -> list[Device]:
    """Return every GPU and MIG instance. Raise `DriverError` if nvidia-smi is missing or fails."""
    return conversion.to_devices(host, _cards(host))


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `nvidia-smi topo -m`, or [] if there is only one GPU or the call fails."""
    if len(conversion.one_per_card(devices)) < 2:
        return []
    matrix = _smi(host).ask(str, "topo", "-m")
    # Older versions of nvidia-smi print SOC for a path between CPU sockets, as their legend explains.
    return toolkit.link_matrix(matrix or "", "GPU", {"NV": "fabric", "SOC": "system"})


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sensor of sampled power for each physical GPU, because nvidia-smi shows no energy counter."""
    return [
        conversion.to_sensor(device, "sampled", SAMPLE_INTERVAL_S)
        for device in conversion.one_per_card(devices)
    ]


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return watts by sensor id. Counters are left out, because only NVML can read them."""
    if not (sampled := [sensor for sensor in sensors if sensor.method == "sampled" and not sensor.fault]):
        return {}
    learned = host.once(_Learned)
    watts = {} if learned.power_needs_report else toolkit.watts_by_sensor(sampled, _query_power(_smi(host)))
    # `power.draw` is an average, which some GPUs report as N/A. The XML report may still have their
    # instantaneous power.
    missing = {sensor.id for sensor in sampled} - watts.keys() - learned.without_power
    if missing or learned.power_needs_report:
        gpus = [Device(index=c.index, name=c.name, pci=c.pci, power_w=c.power_w) for c in _cards(host)]
        watts = toolkit.watts_by_sensor(sampled, gpus)
        learned.power_needs_report = not missing.isdisjoint(watts)
        learned.without_power |= missing - watts.keys()
    return watts


def _query_power(smi: toolkit.Tool) -> list[Device]:
    smi.ask(str, "--query-gpu=index,power.draw,pci.bus_id", "--format=csv,noheader,nounits")
    # Parse the output whatever the exit status, so that one lost GPU does not discard the others' rows.
    return [
        Device(index=int(index), name="", pci=toolkit.pci_address(address), power_w=toolkit.watts(power))
        for index, power, address in re.findall(r"(?m)^\s*(\d+)\s*,([^,\n]*),?(.*)\n", smi.said)
    ]


def _smi(host: Host) -> toolkit.Tool:
    env = {cards.MPS_VIEW_VARIABLE: None}
    return toolkit.Tool(host, ["nvidia-smi"], TOOL_FOLDERS, env=env, fix=cards.DRIVER_FIX)


def _cards(host: Host) -> list[Card]:
    # This import is here so that a host where NVML works never spends time loading the XML parser.
    from hwlease_cuda import queries

    return queries.read_cards(host, _smi(host))
