"""Joins what sysfs, xpu-smi and /proc say into one device for each card."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease import Device, DriverError, Host, toolkit
from hwlease_intel import card_folders, sysfs, visibility
from hwlease_intel.cards import Card

VIRTUALISED = "split into virtual functions"
UNLISTED = "xpu-smi lists other cards but not this one, so Level Zero cannot start it"


def read(host: Host) -> list[Device]:
    """Return a device for each card in sysfs, or for each card that xpu-smi lists if sysfs shows none."""
    cards = sysfs.cards(host)
    if card_folders(host) and all(card.is_integrated for card in cards):
        # Most laptops and many servers have only an integrated GPU, and a launch there must not wait for
        # xpu-smi or for a search of /proc. Neither would show whether the GPU is busy, because its memory is
        # the host's RAM and the desktop always has it open.
        devices = [_device(index, card) for index, card in enumerate(cards)]
    else:
        devices = _with_use(host, cards)
    return visibility.with_visible_ids(host, devices)


def _with_use(host: Host, in_sysfs: Sequence[Card]) -> list[Device]:
    """Return the devices with all that the tool adds, and with the processes on them."""
    from hwlease_intel import clients, processes, tool

    answer = tool.read(host, in_sysfs)
    cards = _merged(in_sysfs, answer.cards) if in_sysfs else answer.cards
    own = clients.by_address(host) if in_sysfs else {}
    devices = []
    for position, card in enumerate(cards):
        device = _device(position if in_sysfs or card.number is None else card.number, card)
        # If both /proc and xpu-smi list a process, the later entry wins, so its memory is the figure from
        # xpu-smi.
        device = processes.with_processes(
            device, [*own.get(card.pci, ()), *answer.processes.get(card.pci, ())]
        )
        devices.append(toolkit.with_process_fault(host, device, answer.faults.get(card.pci)))
    return devices


def _merged(in_sysfs: Sequence[Card], in_tool: Sequence[Card]) -> list[Card]:
    """Return the cards from sysfs, with the fields that xpu-smi adds.

    Cards are matched by PCI address, because the two sources may number them differently.
    """
    by_address = {card.pci: card for card in in_tool}
    lists_discrete_cards = any(card.pci in by_address for card in in_sysfs if not card.is_integrated)
    merged = []
    for card in in_sysfs:
        if entry := by_address.get(card.pci):
            # Whether a card has broken firmware ("survivability mode") is taken from sysfs alone, because
            # xpu-smi has reported that state for working cards (intel/xpumanager#151).
            card = card.completed_by(entry._replace(fault=None))
        elif lists_discrete_cards and not card.is_integrated:
            card = card._replace(fault=card.fault or UNLISTED)
        merged.append(card)
    _require_known_numbers(merged)
    return merged


def _require_known_numbers(cards: Sequence[Card]) -> None:
    """Raise `DriverError` if the number of a card in a mask depends on a model that xpu-smi omits.

    Some releases of the tool omit a model that the runtime does start (intel/xpumanager#92 and #158). If the
    tool lists another card of the same model, the omitted card is taken to be broken and to have no number.
    """
    working = [card for card in cards if not card.fault and not card.is_integrated]
    for omitted in (card for card in cards if card.fault == UNLISTED):
        is_model_listed = any(card.device_id == omitted.device_id for card in working)
        if not is_model_listed and any(card.pci > omitted.pci for card in working):
            raise DriverError(
                f"xpu-smi omits the {omitted.model} at {omitted.pci}, so later cards' numbers are unknown",
                "upgrade xpu-smi, or take it off PATH if that card works",
            )


def _device(index: int, card: Card) -> Device:
    total, used = card.memory_total_mib, card.memory_used_mib
    # The UUID goes in `labels` and not in `uuid`, so that it never identifies the device in a lease. Some
    # UUIDs are made from the bus number without the PCI domain, so two cards can have the same one. Also,
    # only xpu-smi gives the UUID, and a device's key must be the same whether or not the tool answers.
    device = Device(
        index=index,
        name=f"{card.model} VF" if card.is_virtual else card.model,
        pci=card.pci,
        files=card.files or (),
        labels=toolkit.labels(
            driver=card.driver,
            driver_version=card.driver_version,
            pci_device_id=f"{card.device_id:#06x}" if card.device_id else None,
            tiles=str(card.tile_count or ""),
            uuid=card.uuid,
        ),
        integrated=card.is_integrated,
        memory_total_mib=total,
        # An integrated GPU can show more memory in use than it has, since both figures are the host's.
        memory_used_mib=min(used, total) if used and total else used,
        utilization=card.utilization,
        power_w=card.power_w,
        temperature_c=card.temperature_c,
        healthy=False if card.fault else None,
        fault=card.fault,
        busy_reason=VIRTUALISED if card.has_virtual_functions and not card.is_integrated else None,
    )
    return device.replace(idle_memory_mib=total) if card.is_integrated and total else device
