"""Placement on a backend whose runtime accepts only certain combinations of devices: its legal sets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_

from hwlease.engine.placement.availability import most_at_once
from hwlease.engine.placement.shares import Candidate
from hwlease.engine.store.model import Demand, DeviceOption
from hwlease.framework.device_choice import LinkScores
from hwlease.framework.legal_sets import LegalSets, Orders, best_linked, positions
from hwlease.records import Device

Groups = list[list[Candidate]]


def keep_legal(legal: LegalSets, groups: Groups, count: int) -> tuple[Groups, Orders]:
    """Return the devices that belong to some legal set of `count` devices, and those sets.

    No sets are returned if every combination is legal. A device that is in no set is dropped, because other
    requests would otherwise keep it free for a waiter that cannot use it.
    """
    by_index = [sorted(group, key=lambda each: each.device.index) for group in groups]
    if (orders := legal.among([[each.device for each in group] for group in by_index], count)) is None:
        return groups, {}
    candidates = [each for group in by_index for each in group]
    if any(each.option.claim_names.shared_memory for each in candidates):
        orders = {
            mask: keys
            for mask, keys in orders.items()
            if most_at_once([candidates[position].option for position in positions(mask)]) == count
        }
    used = {candidates[position].device.key for position in positions(reduce(or_, orders, 0))}
    kept = [within for group in by_index if (within := [each for each in group if each.device.key in used])]
    if len(used) < len(candidates):
        bits = {each.device.key: 1 << n for n, each in enumerate(each for group in kept for each in group)}
        orders = {sum(map(bits.__getitem__, keys)): keys for keys in orders.values()}
    return kept, orders if count > 1 else {}


def best_legal_set(
    key: Callable[[DeviceOption], tuple[int, ...]],
    demand: Demand,
    fitting: Sequence[int],
    orders: Orders,
    devices: Mapping[str, Device],
    scores: LinkScores,
) -> list[DeviceOption]:
    """Return the best of the free legal sets in `fitting`, in the order in which the job gets its devices.

    The best set has the fewest devices with a poor `key`, such as busy devices, and then the best links.
    """
    options, free = list(demand.options), reduce(or_, fitting)
    by_rank: dict[tuple[int, ...], int] = {}
    for position in positions(free):
        rank = key(options[position])
        by_rank[rank] = by_rank.get(rank, 0) | 1 << position
    for rank in sorted(by_rank, reverse=True)[:-1]:
        counts = [(mask & by_rank[rank]).bit_count() for mask in fitting]
        fewest = min(counts)
        fitting = [mask for mask, count in zip(fitting, counts, strict=True) if count == fewest]
    listed = [devices[option.claim_name] for option in options]
    by_key = {device.key: option for device, option in zip(listed, options, strict=True)}
    return [by_key[each] for each in orders[best_linked(fitting, listed, free, scores)]]
