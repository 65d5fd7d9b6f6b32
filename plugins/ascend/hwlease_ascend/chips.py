"""The description of a chip, as Huawei's library (DCMI) or tool (npu-smi) gives it, and its conversion.

`library` and `table` each fill in a `Chip`. Both then convert it to hwlease's records with the functions
here, so that the two sources give a chip the same index and identity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

from hwlease import Device, Host, Link, Sensor, toolkit

IDLE_MIB, IDLE_950_MIB = 4608, 6144
"""A chip with more memory in use than this is busy, even if no process is listed on it.

The driver and the chip's own operating system hold memory. Output of npu-smi shows up to 4 GiB in use on idle
chips, and 5.1 GiB on an idle 950PR or 950DT.
"""

NO_LOGICAL_ID = "-1"
"""This is the `visible_id` of a chip whose logical id is unknown.

A job that is given -1 sees no chip, whereas a guessed id could select the chip of another job.
"""

LINK_KINDS: dict[str, Any] = {
    "SYS": "system",
    "PHB": "bridge",
    "PXB": "switches",
    "PIX": "switch",
    **dict.fromkeys(("HCCS", "HCCS_SW", "SIO", "UB"), "fabric"),
}


class Chip(NamedTuple):
    """One NPU chip, as DCMI or npu-smi describes it. A card holds one or more chips."""

    card: int
    slot: int
    """This is the chip's number on its card. A container counts only the chips that it was given."""
    smi_index: int | None = None
    """npu-smi lists the chip under this number: its card, physical or logical id, depending on the family."""
    logical: int | None = None
    """ASCEND_RT_VISIBLE_DEVICES takes this id, which counts from 0 over the chips of this host or container.
    """
    physical: int | None = None
    """This is the N of the chip's /dev/davinciN."""
    name: str = "Ascend"
    pci: str | None = None
    die: str | None = None
    """This is the unique id of the chip's die, which hwlease uses as the UUID."""
    health: str | None = None
    """This is "OK", a description of the fault, or None if the health is unknown."""
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    utilization: int | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    processes: tuple[toolkit.Process, ...] = ()
    process_fault: str | None = None
    """This says why the chip's processes could not be listed."""
    errors: tuple[str, ...] = ()
    """These are the errors that came in place of the chip's load, temperature and power."""
    driver_version: str | None = None


def is_310(names: Iterable[str]) -> bool:
    """Return whether these model names belong to the inference family (310, 310P and 310B).

    If one chip is of that family, all are, because a host's driver serves only one family.
    """
    return any(name.removeprefix("Ascend").strip().startswith("310") for name in names)


def health_from(word: str) -> str:
    """Return `Chip.health` for one of npu-smi's ratings: OK, Warning, Alarm, Critical or UNKNOWN."""
    return "OK" if word.upper() == "OK" else f"the driver rates its health as {word}"


def format_die_id(words: Sequence[int]) -> str | None:
    """Return the 32-bit words of a die id as hexadecimal text, or None if they are all zero."""
    return "-".join(f"{word:08x}" for word in words) if any(words) else None


def part(chip: Chip, chips: Sequence[Chip]) -> str | None:
    """Return the `Device.part` that distinguishes a chip from others at its PCI address, or None.

    The two chips of an Atlas 300I Duo card have the same address (recorded with npu-smi 24.1.0.1).
    """
    cards = [other.card for other in chips if chip.pci and other.pci == chip.pci]
    if len(set(cards)) > 1:
        return f"{chip.card}.{chip.slot}"
    # A 310P always gets a part, because it may be one chip of a 300I Duo. Otherwise it would have one
    # identity on the host and another in a container that sees only this chip.
    return str(chip.slot) if len(cards) > 1 or (cards and "310P" in chip.name) else None


def logical_ids_repeat(chips: Sequence[Chip]) -> bool:
    """Return whether two chips claim one logical id, as two 310B1 modules do in npu-smi 23.0.0's table."""
    known = [chip.logical for chip in chips if chip.logical is not None]
    return len(set(known)) < len(known)


def numbered_in_order(chips: Sequence[Chip]) -> list[Chip]:
    """Return the chips with their positions in the list as their logical ids.

    This agrees with every recorded output of `npu-smi info -m`, which prints the real logical ids.
    """
    return [chip._replace(logical=position) for position, chip in enumerate(chips)]


def with_indices(chips: Sequence[Chip]) -> list[tuple[int, Chip]]:
    """Return `(index, chip)` pairs. A chip whose npu-smi number is unknown gets the lowest unused one."""
    taken = {chip.smi_index for chip in chips}
    unused = (index for index in count() if index not in taken)
    return [(next(unused) if chip.smi_index is None else chip.smi_index, chip) for chip in chips]


def to_devices(host: Host, chips: Sequence[Chip]) -> list[Device]:
    """Return a device for each chip, with its die id as the UUID."""
    any_has_die = any(chip.die for chip in chips)
    devices = []
    for index, chip in with_indices(chips):
        health = chip.health
        if chip.logical is None and health in (None, "OK"):
            health = "the driver gives it no logical id"
        elif not (chip.pci or chip.die) and any_has_die and health in (None, "OK"):
            # This chip has no PCI address, so its die id is its only stable name. Without the die id, hwlease
            # might not notice that another process has already leased the chip.
            health = "its die id cannot be read"
        device = Device(
            index=index,
            visible_id=NO_LOGICAL_ID if chip.logical is None else str(chip.logical),
            name=chip.name,
            uuid=chip.die,
            pci=chip.pci,
            part=part(chip, chips),
            files=_nodes(host, chip),
            labels=toolkit.labels(driver_version=chip.driver_version),
            memory_total_mib=chip.memory_total_mib,
            memory_used_mib=chip.memory_used_mib,
            idle_memory_mib=_idle_mib(chip),
            utilization=chip.utilization,
            power_w=chip.power_w,
            temperature_c=chip.temperature_c,
            healthy=None if health is None else health == "OK",
            fault=None if health == "OK" else health,
        )
        device = toolkit.with_errors(toolkit.with_processes(device, chip.processes), chip.errors)
        devices.append(toolkit.with_process_fault(host, device, chip.process_fault))
    return toolkit.mark_unreadable(toolkit.without_repeated_uuids(devices))


def _nodes(host: Host, chip: Chip) -> list[str]:
    node = f"/dev/davinci{chip.physical}"
    # A container that was given a virtual NPU has /dev/vdavinciN instead, under a number of its own.
    if chip.physical is None or (not host.exists(node) and host.find("/dev", r"vdavinci\d+")):
        return []
    return [node]


def _idle_mib(chip: Chip) -> int:
    # A chip of the 310 family without a PCI address is the board's own processor, and its memory is the
    # host's RAM. An idle Atlas 200I DK A2 shows 7 of its 11 GiB in use (recorded with npu-smi 23.0.rc3).
    if is_310([chip.name]) and chip.pci is None and chip.memory_total_mib:
        return chip.memory_total_mib
    return IDLE_950_MIB if "950" in chip.name else IDLE_MIB


def to_sensors(
    chips: Sequence[Chip], interval_s: float, cards_with_power: Iterable[int] = ()
) -> list[Sensor]:
    """Return one power sensor for each card, or for each chip if the card's chips have separate readings.

    The chips of a 310 card have separate readings. `cards_with_power` lists the cards whose power can be read
    although none of their chips reports any, as with the 310P.
    """
    per_chip_cards = {chip.card for chip in chips if chip.slot and chip.power_w}
    covered: dict[str, list[int]] = {}
    for index, chip in with_indices(chips):
        location = f"{chip.card}.{chip.slot}" if chip.card in per_chip_cards else str(chip.card)
        covered.setdefault(location, []).append(index)
    readable = {str(card) for card in cards_with_power}
    chips_with_power = {index for index, chip in with_indices(chips) if chip.power_w}
    return [
        Sensor(
            id=f"ascend:{location}",
            name=f"NPU {location}",
            method="sampled",
            devices=indices,
            interval_s=interval_s,
            fault=None
            if location in readable or chips_with_power.intersection(indices)
            else "the driver gives no power reading",
        )
        for location, indices in covered.items()
    ]


def cards_and_slots(
    sensors: Sequence[Sensor], address_of: Callable[[int], str | None]
) -> dict[str, tuple[int, int]]:
    """Return the card and slot to query for each sensor's power, by its id. A whole card is read at slot 0.

    `address_of` returns the PCI address that a card has now.
    """
    places = {}
    for sensor in sensors:
        card, _, slot = sensor.id.removeprefix("ascend:").partition(".")
        if sensor.devices == (int(card),) and not slot:
            # The sensor's card id equals its device's index, so it may be a logical id, as on a 950. Logical
            # ids can shift when another card drops out, so find the card's present id by its PCI address.
            for index in toolkit.current_indices(sensor, address_of):
                places[sensor.id] = index, 0
        else:
            places[sensor.id] = int(card), int(slot or 0)
    return places


def to_link(a: int, b: int, label: str) -> Link:
    """Return the link between two chips for one of the labels in `LINK_KINDS`.

    Huawei's label SIO means the link between the two chips of one card. That link is given two lanes, so that
    placement prefers it to a link between cards.
    """
    return Link(a=a, b=b, kind=LINK_KINDS[label], lanes=2 if label == "SIO" else 1, label=label)
