"""Asks nvidia-smi about the GPUs in as few calls as possible, because each can take seconds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from hwlease import DriverError, Host, toolkit
from hwlease_cuda import cards, report
from hwlease_cuda.cards import Card


class _MigNames:
    """A cache of the profiles and UUIDs that `nvidia-smi -L` gave for the MIG (Multi-Instance GPU) instances.

    `layout` describes the instances that existed at that time, so that a change can be noticed.
    """

    def __init__(self, host: Host) -> None:
        self.layout: object = None
        self.names: dict[str, dict[int, report.ListedInstance]] = {}


def read_cards(host: Host, smi: toolkit.Tool) -> list[Card]:
    """Return every GPU. Raise `DriverError` if nvidia-smi fails."""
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
    """Return the profile and UUID of each MIG instance, in the form of `Listing.instances`.

    Once `nvidia-smi -L` has named every instance, it is not run again until the instances in `found` change.
    """
    layout = [
        (card.uuid, each.gpu_instance, each.compute_instance, each.usage.memory_total_mib)
        for card in found
        for each in card.instances or ()
    ]
    known = host.once(_MigNames)
    if layout != known.layout:
        known.names = _listing(smi).instances
        known.layout = layout if sum(map(len, known.names.values())) == len(layout) else None
    return known.names


def _listing(smi: toolkit.Tool) -> report.Listing:
    # Parse the output whatever the exit status. According to public reports, `-L` fails when a GPU is lost
    # but still lists the others.
    smi.ask(str, "-L")
    return report.parse_listing(smi.said)


def _cards_beside_lost_gpus(smi: toolkit.Tool, gpus: Sequence[Element]) -> list[Card]:
    """Return the cards of a host on which some GPU is lost, which means that it no longer answers.

    `gpus` holds the elements that `nvidia-smi -q -x` still gave, if any.

    `nvidia-smi -L` gives the indices of the working GPUs, and the missing indices belong to the lost ones.
    Unless `gpus` has all the working GPUs, they are queried again with `-i`: first together, and then one by
    one if that fails. It is unverified that `-i` works while a GPU is lost.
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
