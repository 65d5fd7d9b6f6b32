"""Reads chips by running npu-smi, for hosts where the DCMI library cannot be used."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, DriverError, Host, Link, Sensor
from hwlease.toolkit import Tool, link_matrix
from hwlease_ascend import FOLDERS, TOOL, chips, table
from hwlease_ascend.advice import fix_for
from hwlease_ascend.chips import Chip
from hwlease_ascend.visibility import VARIABLE

INTERVAL_S = 5
TOPOLOGY_TIMEOUT_S = 12

_NOT_PERMITTED = re.compile(r"permi(ssion|tted)|\broot\b|-8002", re.I)
_INSTALL_FIX = "install Huawei's driver, or mount it into this container"


def devices(host: Host) -> list[Device]:
    """Return a device for each chip. Raise `DriverError` if npu-smi is missing or fails."""
    return chips.to_devices(host, host.once(_identified_chips))


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `npu-smi info -t topo`, or [] if this release lacks that call."""
    if chips.is_310(device.name for device in devices):
        # The 310 family has only PCIe links, and its matrix would list cards instead of chips.
        return []
    matrix = _npu_smi(host).require(str, "info", "-t", "topo", timeout=TOPOLOGY_TIMEOUT_S)
    found = link_matrix(matrix or "", "NPU|Phy-ID", chips.LINK_KINDS)
    return [chips.to_link(link.a, link.b, link.label) for link in found if link.label in chips.LINK_KINDS]


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return sensors of sampled power, because npu-smi shows no energy counter."""
    return chips.to_sensors(host.once(_identified_chips), INTERVAL_S)


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Run `npu-smi info` and return watts by sensor id, leaving out any sensor without a reading."""
    listed = _listed_chips(host)
    watts = {(chip.card, chip.slot): chip.power_w for chip in listed}
    places = chips.cards_and_slots(sensors, {chip.card: chip.pci for chip in listed if not chip.slot}.get)
    return {name: power for name, place in places.items() if (power := watts.get(place))}


def _npu_smi(host: Host) -> Tool:
    # Unset ASCEND_RT_VISIBLE_DEVICES, because npu-smi is built on DCMI and Huawei does not support the two
    # together (docs/zh/env_vars/ASCEND_RT_VISIBLE_DEVICES.md in hicann/runtime).
    return Tool(host, [TOOL], FOLDERS, env={VARIABLE: None}, fix=_INSTALL_FIX)


def _listed_chips(host: Host) -> list[Chip]:
    npu_smi = _npu_smi(host)
    listed = npu_smi.ask(table.parse_info, "info")
    if listed and listed[0].process_fault:
        # Output that ends before its processes may have been cut off and lack chips too, so ask once more.
        listed = npu_smi.ask(table.parse_info, "info")
    if not listed and "There is no NPU card" not in npu_smi.said:
        raise npu_smi.failure(fix_for(npu_smi.said))
    return listed or []


def _identified_chips(host: Host) -> list[Chip]:
    """Return the chips in `npu-smi info`, with the logical ids and die ids that its table lacks."""
    listed = _listed_chips(host)
    if listed and (all(chip.logical is None for chip in listed) or chips.logical_ids_repeat(listed)):
        listed = _with_logical_ids(host, listed)
        if chips.is_310(chip.name for chip in listed):
            listed = [chip._replace(smi_index=chip.logical) for chip in listed]
    return _with_die_ids(host, _with_physical_ids(host, listed))


def _with_logical_ids(host: Host, listed: Sequence[Chip]) -> list[Chip]:
    """Return the chips with their logical ids from `npu-smi info -m`, or else from their order in the table.

    The card ids in the table are not logical ids: cards 0, 1, 3 and 4 have the logical ids 0 to 3
    (vllm-project/vllm-ascend#10227). Numbering by order goes wrong if the table omits a chip, so it is done
    only where `info -m` is not offered or gives no usable ids. If that call fails, `DriverError` is raised.
    """

    def whole_map(text: str) -> dict[tuple[int, int], int]:
        found = table.parse_map(text)
        for chip in listed:
            if chip.health == "OK" and (chip.card, chip.slot) not in found:
                raise DriverError(f"omits chip {chip.slot} of card {chip.card}")
        return found

    known = _npu_smi(host).require(whole_map, "info", "-m") or {}
    mapped = [chip._replace(logical=known.get((chip.card, chip.slot))) for chip in listed]
    if not known or chips.logical_ids_repeat(mapped):
        host.note(f"logical ids are the table's order, since `{TOOL} info -m` does not give them")
        return chips.numbered_in_order(listed)
    if len(known) > len(listed):
        host.warn(f"`{TOOL} info` shows only {len(listed)} of the {len(known)} chips that `-m` lists")
    return mapped


def _with_physical_ids(host: Host, listed: Sequence[Chip]) -> list[Chip]:
    """Return the chips, adding physical ids where the table has none but the nodes in /dev leave no doubt.

    The physical id is the N of /dev/davinciN. On a 910B server it equals the card's id, but that is no
    general rule: one 310P3 is card 32896, device 0 and physical id 12 (youyve/nputop,
    tests/test_310p_compatibility.py).
    """
    nodes = {int(node.removeprefix("/dev/davinci")) for node in host.find("/dev", r"davinci\d+")}
    if any(chip.physical is not None for chip in listed) or len(nodes) != len(listed):
        return list(listed)
    if len(nodes) == 1:
        return [listed[0]._replace(physical=min(nodes))]
    is_match = nodes == {chip.smi_index for chip in listed}
    return [chip._replace(physical=chip.smi_index if is_match else None) for chip in listed]


def _with_die_ids(host: Host, listed: Sequence[Chip]) -> list[Chip]:
    """Return the chips, adding the die id to each one whose PCI address is missing or may be shared.

    A chip with its own PCI address needs no die id, and is skipped because each die id costs a run of
    npu-smi. A chip without its die id could be leased twice, so a failed call raises `DriverError`, unless
    the chip is unhealthy anyway or this user may never make that call.
    """
    npu_smi, identified = _npu_smi(host), list(listed)
    for position, chip in enumerate(listed):
        if chip.pci is None or chips.part(chip, listed):
            slot = () if "950" in chip.name else ("-c", str(chip.slot))
            die = npu_smi.ask(table.parse_die, "info", "-t", "board", "-i", str(chip.card), *slot)
            if npu_smi.fault and chip.health == "OK" and not _NOT_PERMITTED.search(npu_smi.said):
                raise DriverError(npu_smi.fault, fix_for(npu_smi.said))
            identified[position] = chip._replace(die=die)
    return identified
