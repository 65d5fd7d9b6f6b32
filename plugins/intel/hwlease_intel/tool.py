"""Asks xpu-smi for what sysfs lacks: names, memory, load, processes and direct links (Xe Links).

Releases 1 and 2 of the tool differ: only release 2 prints a table of all cards and their processes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hwlease import Device, DriverError, Host, Link, toolkit
from hwlease_intel import MASK, SELECTOR, TOOL, card_folders, output
from hwlease_intel.cards import Card
from hwlease_intel.masks import HIERARCHY

T = TypeVar("T")

FIX = (
    "check that `xpu-smi discovery` lists the cards; it needs the i915 or xe driver, Intel's Level Zero "
    "runtime, and access to /dev/dri"
)
TOPOLOGY_TIMEOUT_S = 12.0


class Answer(NamedTuple):
    """All that the tool says about the cards. The mappings are by PCI address."""

    cards: list[Card]
    processes: Mapping[str, Sequence[toolkit.Process]]
    faults: Mapping[str, str]
    """Why it is unknown whether a card is in use, for each card whose queries failed."""


class _Smi(toolkit.Tool):
    """The tool, run so that it sees every card whole, whatever masks hwlease has inherited."""

    def __init__(self, host: Host) -> None:
        super().__init__(host, [TOOL], env={MASK: None, SELECTOR: None, HIERARCHY: "COMPOSITE"}, fix=FIX)

    def first_answer(self, parse: Callable[[str], T], *calls: str) -> tuple[T | None, str | None]:
        """Make the calls in turn, and return `(answer, None)` for the first call that answers.

        If no call answers, return `(None, fault)` with the first fault, which is None if no call had one.
        """
        fault = None
        for call in calls:
            if answer := self.ask(parse, *call.split()):
                return answer, None
            fault = fault or self.fault
        return None, fault

    def listing(self) -> tuple[list[Card] | None, str | None]:
        # Ask for JSON first. The text table looks complete if it is cut off between two cards, whereas
        # cut-off JSON fails to parse.
        return self.first_answer(output.parse_discovery, "discovery -j", "discovery")


def read(host: Host, in_sysfs: Sequence[Card]) -> Answer:
    """Return what the tool says, which is nothing if it is not installed or is another vendor's.

    Raises `DriverError` if it hangs or fails, or if it lists no card and sysfs shows none either.
    """
    if in_sysfs and not host.which(TOOL):
        host.note(f"without {TOOL}, memory sizes and other users' processes are unknown")
        return Answer([], {}, {})
    smi = _Smi(host)
    fix = (
        f"{FIX}; or take {TOOL} off PATH, and the cards are listed without their memory" if in_sysfs else FIX
    )
    listed, listing_fault = smi.listing()
    table, table_fault = smi.first_answer(output.parse_table, "")
    if table:
        return _with_table(listed or [], table)
    if listed:
        answer = _with_details(smi, listed, table_fault)
        cards = [card for card in answer.cards if not card.is_integrated] or answer.cards
        # A card that cannot be read counts as busy. If no card can be read, raise instead, or a request would
        # wait for as long as the tool stays broken.
        if all(card.pci in answer.faults and card.memory_used_mib is None for card in cards):
            raise DriverError(answer.faults[cards[0].pci], fix)
        return answer
    if "XPU-SMI" in smi.said and "Intel" not in smi.said:
        # Another maker, Kunlunxin, is reported to call its tool xpu-smi too.
        host.note(f"this {TOOL} is not Intel's")
        return Answer([], {}, {})
    if fault := listing_fault or table_fault:
        raise DriverError(fault, fix)
    # The tool works but lists no card, as when it is older than the cards. Either of the two `discovery`
    # calls may have printed the reason, so both messages are shown.
    words = "; ".join(smi.refusals[:2])
    if not in_sysfs:
        raise DriverError(words, fix)
    host.note(f"{words}; {FIX}")
    return Answer([], {}, {})


def table_cards(host: Host) -> list[Card]:
    """Return the cards of release 2's table. Raises `DriverError` if there is none."""
    smi = _Smi(host)
    if not (table := smi.ask(output.parse_table)):
        raise smi.failure()
    return table.cards


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `xpu-smi topology -m`, or none if this release lacks that call."""
    smi = _Smi(host)
    found = smi.require(output.parse_links, "topology", "-m", timeout=TOPOLOGY_TIMEOUT_S) or []
    if not card_folders(host):
        return found
    # Keep only the direct links. hwlease finds PCIe paths in sysfs, which has more detail than release 1 of
    # the tool, whose only kinds of path are NODE and SYS.
    if not (fabric := [link for link in found if link.kind == "fabric"]):
        return []
    listed, fault = smi.listing()
    if fault:
        raise DriverError(fault, FIX)
    indices = {
        card.number: device.index for card in listed or () for device in devices if device.pci == card.pci
    }
    return [
        link.replace(a=indices[link.a], b=indices[link.b])
        for link in fabric
        if link.a in indices and link.b in indices
    ]


def _with_table(listed: Sequence[Card], table: output.Table) -> Answer:
    """Merge the cards that `xpu-smi discovery` listed with those in release 2's table.

    A card that appeared or vanished between the two calls is in only one of them.
    """
    in_table = {card.pci: card for card in table.cards}
    cards = in_table | {card.pci: card.completed_by(in_table.get(card.pci, card)) for card in listed}
    faults = {pci: f"the table of {TOOL} lacks the card" for pci in cards if pci not in in_table}
    return Answer(list(cards.values()), _by_address(table.cards, table.processes), faults)


def _with_details(smi: _Smi, listed: Sequence[Card], table_fault: str | None) -> Answer:
    """Ask for the memory of each card and for the processes, as release 1 has no one call for both."""
    cards, faults = [], {}
    for card in listed:
        call = f"discovery -d {card.number}"
        details, fault = smi.first_answer(output.parse_details, f"{call} -j", call)
        # If a card dropped off the bus after the list was read, the later cards have lower ids now, and this
        # answer describes the wrong card.
        if details and details.pci not in ("", card.pci):
            details, fault = None, f"`{TOOL} {call}` describes another card than the list does"
        cards.append(card.completed_by(details) if details else card)
        if fault:
            faults[card.pci] = fault
    running, fault = smi.first_answer(output.parse_processes, "ps")
    if not running and (fault := fault or table_fault):
        faults = {card.pci: fault for card in cards}
    return Answer(cards, _by_address(cards, running.processes if running else {}), faults)


def _by_address(
    cards: Sequence[Card], processes: output.ProcessesByNumber
) -> dict[str, list[toolkit.Process]]:
    return {card.pci: processes.get(card.number, []) for card in cards if card.number is not None}
