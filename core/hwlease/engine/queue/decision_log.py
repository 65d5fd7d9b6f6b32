"""The debug messages that say why a request got its devices, or why it waits.

This module is imported only when debug messages are on.
"""

from __future__ import annotations

from hwlease._base.units import format_cpus, format_mib
from hwlease.engine.placement.candidates import as_seen_from
from hwlease.engine.placement.choice import Placement, place, rank
from hwlease.engine.placement.device_list import find_listed
from hwlease.engine.placement.refusals import describe_obstacle
from hwlease.engine.placement.request import Request
from hwlease.engine.placement.shares import describe_units, held_by_parent
from hwlease.engine.queue import reasons
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.store.model import ClaimNames, DeviceOption
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.devices import why_busy
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Device

_RANK_RULES = ("healthy first", "idle first", "fullest share", "least load")
"""The names of the parts of the key that `rank` returns."""


def describe_decision(
    request: Request,
    inventory: Inventory,
    plugins: Plugins,
    snapshot: StoreSnapshot,
    placement: Placement | None,
) -> list[str]:
    """Return a line about the outcome, and then a line about each device that was not chosen."""
    if placement is None:
        lines = [f"must wait: {reasons.describe_fully(snapshot)}"]
    else:
        chosen = [_label(device) for device in placement.devices]
        if placement.cpus:
            chosen.append(format_cpus(placement.cpus))
        lines = [f"chose {', '.join(chosen) or 'nothing'}"]
    if not request.wants_devices:
        return lines
    options = {option.claim_name: option for option in snapshot.demand.options}
    for device in as_seen_from(snapshot.candidates.parents, inventory.devices):
        option = options.get(ClaimNames.of(device).name)
        if option is None:
            why = _why_no_candidate(device, inventory, plugins, snapshot)
        elif placement is None:
            why = _why_unavailable(device, option, snapshot) or "free"
        elif option in placement.options:
            continue
        else:
            why = _why_unavailable(device, option, snapshot) or _why_ranked_lower(option, snapshot, placement)
        lines.append(f"{_label(device)} is {why}")
    return lines


def _label(device: Device) -> str:
    return f"{device.backend} device {device.index} ({device.key})"


def _why_no_candidate(device: Device, inventory: Inventory, plugins: Plugins, snapshot: StoreSnapshot) -> str:
    """Say why the request could not have a device even if it were free."""
    request = snapshot.candidates.request
    if request.backend not in (None, device.backend):
        return f"not of the {request.backend} backend"
    if request.device_ids:
        devices = [each for each in inventory.devices if request.backend in (None, each.backend)]
        if all(
            each.key != device.key for each in find_listed(request.device_ids, devices, inventory, plugins)
        ):
            return "not in the device list"
    parent = snapshot.candidates.parents.devices
    if parent and not held_by_parent(parent, device):
        return f"hidden inside lease {parent.owner.id}"
    for obstacle, candidate in snapshot.candidates.rejected:
        if candidate.device.key == device.key:
            return describe_obstacle(obstacle, candidate)
    if plugins.limits_sets(device.backend):
        return "in no legal set of suitable devices"
    return f"of a model ({device.name}) that has too few suitable devices"


def _why_unavailable(device: Device, option: DeviceOption, snapshot: StoreSnapshot) -> str | None:
    """Say why the request cannot have a suitable device now, or return None if the device is available."""
    if not snapshot.unleased.can_use(snapshot.demand, option):
        if snapshot.units_in_other_containers(option.claim_names):
            return "leased in another container"
        taken = snapshot.unleased.taken(option.claim_names)
        return (
            "leased"
            if taken >= WHOLE_DEVICE
            else f"leased in shares that take {describe_units(device, taken)}"
        )
    if not snapshot.available.can_use(snapshot.demand, option):
        excess_mib = snapshot.excess_mib.get(option.claim_name)
        if excess_mib and option.claim_name not in snapshot.available.outside:
            return f"full, as its shares use {format_mib(excess_mib)} more than their sizes"
        return f"busy outside hwlease: {why_busy(device)}"
    if not snapshot.unreserved.can_use(snapshot.demand, option):
        return "kept for an earlier waiter"
    return None


def _why_ranked_lower(option: DeviceOption, snapshot: StoreSnapshot, placement: Placement) -> str:
    """Say why a device that the request could have had was not chosen."""
    demand = snapshot.demand
    if demand.legal_sets:
        bit = 1 << list(demand.options).index(option)
        if any(mask & bit for mask in snapshot.unreserved.fitting_sets(demand)):
            return "free, but its legal sets rank lower"
        return "free, but none of its legal sets is"
    groups = snapshot.unreserved.fitting(demand)
    group = next((group for group in groups if option in group), None)
    if group is None:
        return "free, but too few of its model are"
    return f"free but ranked lower, by the rule: {_deciding_rule(option, group, snapshot, placement)}"


def _deciding_rule(
    option: DeviceOption, group: list[DeviceOption], snapshot: StoreSnapshot, placement: Placement
) -> str:
    """Name the first rule that prefers the chosen devices, in the order in which `place` applies them."""
    candidates, available = snapshot.candidates, snapshot.unreserved
    chosen_ranks = sorted(rank(candidates, available, each) for each in placement.options)
    if placement.options[0] in group:
        pairs = [(chosen_ranks[-1], rank(candidates, available, option))]
    else:
        # This device is of another model than the chosen devices, so compare the best devices of each model.
        group_ranks = sorted(rank(candidates, available, each) for each in group)
        pairs = list(zip(chosen_ranks, group_ranks, strict=False))
    for winner, loser in pairs:
        for rule, winning_value, losing_value in zip(_RANK_RULES, winner, loser, strict=True):
            if winning_value != losing_value:
                # If the chosen device ranks worse, it has more load and was chosen for its better links.
                return rule if winning_value < losing_value else "best links"
    backend = placement.devices[0].backend
    if backend not in candidates.scores:
        return "highest index"
    without_links = place(candidates._replace(scores={}), available)
    if without_links and without_links.options == placement.options:
        return "best links, then highest index"
    return "best links"
