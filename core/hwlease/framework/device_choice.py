"""Choosing the best-linked devices from those that are free.

The same arguments always give the same answer. In the private functions a device is its position in a sorted
list, `links` is the matrix of link scores, and `totals` has each device's sum of scores. The strength of a
set of devices is the sum of the scores of its pairs.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import add, attrgetter
from typing import NamedTuple

from hwlease.records import Device, Link, LinkKind

LinkScores = Mapping[str, Mapping[int, Mapping[int, int]]]
"""How well two cards are linked, as `scores[backend][index][other_index]`. Higher is better."""

_SCORES: dict[LinkKind, int] = {
    "system": 100,
    "node": 200,
    "bridge": 300,
    "switches": 400,
    "switch": 500,
    "board": 600,
    "fabric": 1000,
}
_MOST_SETS_TRIED = 128
"""If there are at most this many possible sets, all are compared. Eight devices never have more."""
_MOST_SEEDS_TRIED = 16
"""With up to this many devices, the greedy search starts from every device in turn."""
_ALREADY_TAKEN = -(2**60)
"""The gain of a device that is already in the set. It is so low that the device is never chosen again."""
_LEAST_LOAD = 10
"""The least utilization that counts as load. A desktop or a monitoring tool can cause a few percent."""

_index = attrgetter("index")


class _Choice(NamedTuple):
    """The best set of devices in one group."""

    strength: int
    spares_fabric: bool
    """Whether no chosen device has a fabric link to a device that stays free."""
    devices: tuple[Device, ...]


def link_scores(links: Iterable[Link]) -> LinkScores:
    """Turn an inventory's links into scores. A fabric link counts once for each lane."""
    scores: defaultdict[str, defaultdict[int, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
    for link in links:
        score = _SCORES[link.kind] * (max(1, link.lanes) if link.kind == "fabric" else 1)
        cards = scores[link.backend]
        cards[link.a][link.b] = cards[link.b][link.a] = score
    # Slices of one card share an index, so a card's link to itself scores as being on one board.
    return {
        backend: {index: {index: _SCORES["board"]} | row for index, row in cards.items()}
        for backend, cards in scores.items()
    }


def load(device: Device) -> int:
    """Return a device's utilization, or 0 if that is unknown or no more than noise."""
    return device.utilization if device.utilization and device.utilization >= _LEAST_LOAD else 0


def link_strength(devices: Sequence[Device], scores: LinkScores) -> int:
    """Return the sum of the link scores of all pairs of some devices of one backend."""
    return sum(map(sum, _matrix(devices, scores.get(devices[0].backend, {})))) // 2


def choose_devices(
    groups: Sequence[Sequence[Device]], count: int, scores: LinkScores
) -> tuple[Device, ...] | None:
    """Choose `count` devices of one group, in order of index. Return None if no group is large enough.

    A group is the free devices of one backend and model. Only the first backend that has enough is
    considered. The set with the best links among its own devices wins. A tie goes to the set with the weakest
    links to the devices that stay free, and then to the set with the highest indices.
    """
    if count == 0:
        return ()
    large = [group for group in groups if len(group) >= count]
    if not large:
        return None
    backend = large[0][0].backend
    choices = [
        _best_in_group(group, count, scores.get(backend)) for group in large if group[0].backend == backend
    ]
    return (choices[0] if len(choices) == 1 else max(choices, key=_rank_between_models)).devices


def _rank_between_models(choice: _Choice) -> tuple[int, bool, list[int]]:
    # A tie between models goes to the set that breaks up no fabric. PCI links to free devices do not count
    # here, or every small job would get the host's only display card, which has no links within its model.
    return choice.strength, choice.spares_fabric, [device.index for device in reversed(choice.devices)]


def _best_in_group(
    group: Sequence[Device], count: int, scores: Mapping[int, Mapping[int, int]] | None
) -> _Choice:
    devices = sorted(group, key=_index)
    if not scores:
        return _Choice(0, True, tuple(devices[-count:]))
    links, totals = pair_scores(devices, scores, count)

    def strength(members: Sequence[int]) -> int:
        return sum([links[a][b] for a, b in itertools.combinations(members, 2)])

    def merit(members: Sequence[int]) -> tuple[int, int, Sequence[int]]:
        return strength(members), -sum([totals[member] for member in members]), members[::-1]

    if math.comb(len(devices), count) <= _MOST_SETS_TRIED and count <= _MOST_SEEDS_TRIED:
        best = max(itertools.combinations(range(len(devices)), count), key=merit)
    else:
        best, bound = _best_if_nested(links, totals, count)
        if strength(best) < bound:
            # The wiring is irregular, as in a mesh, so a greedy search may find a better set.
            best = max({best, *_grown_sets(links, totals, count)}, key=merit)
    others = set(range(len(devices))).difference(best)
    spares_fabric = all(links[member][other] < _SCORES["fabric"] for member in best for other in others)
    return _Choice(strength(best), spares_fabric, tuple(devices[member] for member in best))


def pair_scores(
    devices: Sequence[Device],
    scores: Mapping[int, Mapping[int, int]],
    count: int,
    free: Sequence[int] | None = None,
) -> tuple[list[list[int]], list[int]]:
    """Return `links` and `totals` (see the module's docstring) for choosing `count` of the devices.

    If `free` is given, `totals` counts only the links to the devices at those positions.
    """
    links = _matrix(devices, scores)
    totals = [sum(row if free is None else map(row.__getitem__, free)) for row in links]
    if count > 1:
        _favour_one_node(links, devices)
    return links, totals


def _matrix(devices: Sequence[Device], scores: Mapping[int, Mapping[int, int]]) -> list[list[int]]:
    indices = [device.index for device in devices]
    links = [list(map(scores.get(index, {}).get, indices, itertools.repeat(0))) for index in indices]
    for position, row in enumerate(links):
        row[position] = 0
    return links


def _favour_one_node(links: list[list[int]], devices: Sequence[Device]) -> None:
    """Add 1 to the score of each pair on one NUMA node, to break ties when all links are equal."""
    by_node: dict[int, list[int]] = {}
    for position, device in enumerate(devices):
        if device.numa_node is not None:
            by_node.setdefault(device.numa_node, []).append(position)
    for positions in by_node.values():
        for a, b in itertools.permutations(positions, 2):
            links[a][b] += 1


def _best_if_nested(links: list[list[int]], totals: list[int], count: int) -> tuple[tuple[int, ...], int]:
    """Return the best set, assuming that the links form nested groups, and an upper bound on strength.

    Most machines are wired in nested groups, such as NVLink pairs within NUMA nodes. Each pair of devices is
    scored as the weakest link on the best path between the two. On nested wiring that equals the pair's real
    score. On a mesh it can be too high, so the caller compares the set's real strength with the bound.
    """
    order, joining_scores = _prim_order(links)

    def best_of_each_size(start: int, stop: int) -> list[tuple[int, int, int]]:
        """Return each size's best set in `order[start:stop]`, as (strength, -sum of totals, bitset)."""
        if stop - start == 1:
            return [(0, 0, 0), (0, -totals[order[start]], 1 << order[start])]
        cut = min(
            range(start + 1, stop),
            key=lambda position: (joining_scores[position], abs(2 * position - start - stop)),
        )
        left, right = best_of_each_size(start, cut), best_of_each_size(cut, stop)
        best = [(-1, 0, 0)] * (min(count, stop - start) + 1)
        for m, a in enumerate(left):
            for n, b in enumerate(right[: count - m + 1]):
                both = (a[0] + b[0] + m * n * joining_scores[cut], a[1] + b[1], a[2] | b[2])
                best[m + n] = max(best[m + n], both)
        return best

    bound, _, bits = best_of_each_size(0, len(order))[count]
    return tuple(position for position in range(len(links)) if bits >> position & 1), bound


def _prim_order(links: list[list[int]]) -> tuple[list[int], list[int]]:
    """Return the devices in the order of Prim's algorithm, and the score of the link that added each.

    In that order the devices of each well-linked group are next to each other.
    """
    order, joining_scores = [0], [0]
    remaining = {position: links[0][position] for position in range(1, len(links))}
    while remaining:
        order.append(max(remaining, key=remaining.__getitem__))
        joining_scores.append(remaining.pop(order[-1]))
        row = links[order[-1]]
        remaining.update(
            {position: row[position] for position, joint in remaining.items() if row[position] > joint}
        )
    return order, joining_scores


def _grown_sets(links: list[list[int]], totals: list[int], count: int) -> Iterator[tuple[int, ...]]:
    """Yield candidate sets. Each starts from one device, and grows by the device best linked to it."""
    # A tie goes to the first device in this order: weakest links overall first, then highest index.
    order = sorted(range(len(links)), key=lambda position: (totals[position], -position))
    rows = [[links[a][b] for b in order] for a in order]
    best_possible = [sum(sorted(row, reverse=True)[: count - 1]) for row in rows]
    reached: set[int] = set()
    for seed in sorted(range(len(rows)), key=lambda position: -best_possible[position]):
        if seed in reached and len(rows) > _MOST_SEEDS_TRIED:
            continue
        members, gains = [seed], [0] * len(rows)
        while len(members) < count:
            gains = list(map(add, gains, rows[members[-1]]))
            gains[members[-1]] = _ALREADY_TAKEN
            members.append(gains.index(max(gains)))
        reached.update(members)
        yield tuple(sorted(order[member] for member in members))
