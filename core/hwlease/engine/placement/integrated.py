"""Ignoring integrated GPUs beside another vendor's cards, as on an AMD Ryzen host with NVIDIA cards."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease.engine.placement.conditions import of_model
from hwlease.engine.placement.device_entries import is_index
from hwlease.engine.placement.device_list import is_named_by
from hwlease.engine.placement.request import Request
from hwlease.engine.placement.selection import failed_drivers
from hwlease.engine.store.model import LeaseRecord
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Device


def without_unwanted_integrated(
    request: Request, inventory: Inventory, plugins: Plugins, parent: LeaseRecord | None
) -> Inventory:
    """Drop the devices of each vendor that has only integrated GPUs here, unless the request asks for them.

    The request then behaves as if that vendor's plugin were not installed. For example, `--device 0` is not
    ambiguous, and an empty `CUDA_VISIBLE_DEVICES` does not send a CUDA program to the integrated Radeon.
    """
    if request.backend:
        return inventory
    with_cards = {device.backend for device in inventory.devices if not device.integrated}
    # A host without cards uses its integrated GPUs. A host with a failed driver probably does have cards.
    if not with_cards and not failed_drivers(inventory, plugins):
        return inventory
    kept = with_cards | _backends_asked_for(request, inventory.devices)
    if parent and parent.grant.backend:
        # Inside a lease on an integrated GPU, an index means that GPU and not a card.
        kept = kept if parent.grant.backend in with_cards else {parent.grant.backend}
    return inventory.replace(devices=tuple(device for device in inventory.devices if device.backend in kept))


def _backends_asked_for(request: Request, devices: Sequence[Device]) -> set[str]:
    """Return the backends of the devices that a request names by their model, address or UUID."""
    names = [entry for entry in request.device_ids if not is_index(entry)]
    by_name = [device for device in devices if any(is_named_by(device, name) for name in names)]
    by_model = of_model(request.model, devices) if request.model else []
    return {device.backend for device in (*by_name, *by_model)}
