"""Which of the free devices a request gets. Pure: the same arguments always give the same answer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import add, attrgetter
from typing import NamedTuple

from hwlease.records import Device, Link, LinkKind

LinkScores = Mapping[str, Mapping[int, Mapping[int, int]]]
"""How well two cards are linked: by backend, then by the index of each."""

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
_MOST_SEEDS_TRIED = 16
_OUT_OF_THE_RACE = -(2**60)

_index = attrgetter("index")


class _Choice(NamedTuple):
    strength: int
    spares_fabric: bool
    devices: tuple[Device, ...]


def link_scores(links: Iterable[Link]) -> LinkScores:
    scores: dict[str, dict[int, dict[int, int]]] = {}
    for link in links:
        score = _SCORES[link.kind] * (max(1, link.lanes) if link.kind == "fabric" else 1)
        cards = scores.setdefault(link.backend, {})
        for near, far in ((link.a, link.b), (link.b, link.a)):
            # Slices of one card share an index, and a board.
            cards.setdefault(near, {near: _SCORES["board"]})[far] = score
    return scores


def choose_devices(
    groups: Sequence[Sequence[Device]], count: int, scores: LinkScores
) -> tuple[Device, ...] | None:
    """`count` devices of one group, by rising index, or None if no group is large enough.

    A group is the free devices of one backend and model; the first backend that can serve does. The set with
    the best links wins, then the one that cuts the least of the links to what stays free, then the one with
    the highest indices.
    """
    if count == 0:
        return ()
    large = [group for group in groups if len(group) >= count]
    if not large:
        return None
    backend = large[0][0].backend
    choices = [_best(group, count, scores.get(backend)) for group in large if group[0].backend == backend]
    return (choices[0] if len(choices) == 1 else max(choices, key=_between_models)).devices


def _between_models(choice: _Choice) -> tuple[int, bool, list[int]]:
    # Cut PCI links do not count here, or every small job would land on a host's odd display card.
    return choice.strength, choice.spares_fabric, [device.index for device in reversed(choice.devices)]


def _best(group: Sequence[Device], count: int, scores: Mapping[int, Mapping[int, int]] | None) -> _Choice:
    devices = sorted(group, key=_index)
    if not scores:
        return _Choice(0, True, tuple(devices[-count:]))
    links = _matrix(devices, scores)
    totals = [sum(row) for row in links]
    if count > 1:
        _favour_one_node(links, devices)

    def strength(members: Sequence[int]) -> int:
        return sum([links[a][b] for a, b in itertools.combinations(members, 2)])

    def merit(members: Sequence[int]) -> tuple[int, int, Sequence[int]]:
        return strength(members), -sum([totals[member] for member in members]), members[::-1]

    if math.comb(len(devices), count) <= _MOST_SETS_TRIED and count <= _MOST_SEEDS_TRIED:
        best = max(itertools.combinations(range(len(devices)), count), key=merit)
    else:
        best, bound = _best_if_nested(links, totals, count)
        if strength(best) < bound:  # irregular wiring, such as a mesh
            best = max({best, *_grown_sets(links, totals, count)}, key=merit)
    others = set(range(len(devices))).difference(best)
    spares_fabric = all(links[member][other] < _SCORES["fabric"] for member in best for other in others)
    return _Choice(strength(best), spares_fabric, tuple(devices[member] for member in best))


def _matrix(devices: Sequence[Device], scores: Mapping[int, Mapping[int, int]]) -> list[list[int]]:
    indices = [device.index for device in devices]
    links = [list(map(scores.get(index, {}).get, indices, itertools.repeat(0))) for index in indices]
    for place, row in enumerate(links):
        row[place] = 0
    return links


def _favour_one_node(links: list[list[int]], devices: Sequence[Device]) -> None:
    """A fabric links all its cards alike, but those of one NUMA node also share their CPUs and memory."""
    by_node: dict[int, list[int]] = {}
    for place, device in enumerate(devices):
        if device.numa_node is not None:
            by_node.setdefault(device.numa_node, []).append(place)
    for places in by_node.values():
        for a, b in itertools.permutations(places, 2):
            links[a][b] += 1


def _best_if_nested(links: list[list[int]], totals: list[int], count: int) -> tuple[tuple[int, ...], int]:
    """The best set if the devices form groups within groups, and a strength that no set can exceed.

    Most machines are wired so. Each pair is taken to be as well linked as the best chain between the two.
    """
    chain, joints = _chained(links)

    def best_of_each_size(start: int, stop: int) -> list[tuple[int, int, int]]:
        """Each is its strength, its members' totals negated, and its members as bits."""
        if stop - start == 1:
            return [(0, 0, 0), (0, -totals[chain[start]], 1 << chain[start])]
        cut = min(range(start + 1, stop), key=lambda place: (joints[place], abs(2 * place - start - stop)))
        left, right = best_of_each_size(start, cut), best_of_each_size(cut, stop)
        best = [(-1, 0, 0)] * (min(count, stop - start) + 1)
        for m, a in enumerate(left):
            for n, b in enumerate(right[: count - m + 1]):
                both = (a[0] + b[0] + m * n * joints[cut], a[1] + b[1], a[2] | b[2])
                best[m + n] = max(best[m + n], both)
        return best

    bound, _, bits = best_of_each_size(0, len(chain))[count]
    return tuple(place for place in range(len(links)) if bits >> place & 1), bound


def _chained(links: list[list[int]]) -> tuple[list[int], list[int]]:
    """The devices in Prim's order, which keeps every group together, and the link that brought each in."""
    chain, joints = [0], [0]
    waiting = {place: links[0][place] for place in range(1, len(links))}
    while waiting:
        chain.append(max(waiting, key=waiting.__getitem__))
        joints.append(waiting.pop(chain[-1]))
        row = links[chain[-1]]
        waiting.update({place: row[place] for place, joint in waiting.items() if row[place] > joint})
    return chain, joints


def _grown_sets(links: list[list[int]], totals: list[int], count: int) -> Iterator[tuple[int, ...]]:
    """Sets grown from a seed each, by adding the device that is best linked to those already taken."""
    # Among equals the first in this order is taken: the one that others would miss least, then the highest.
    order = sorted(range(len(links)), key=lambda place: (totals[place], -place))
    rows = [[links[a][b] for b in order] for a in order]
    promise = [sum(sorted(row, reverse=True)[: count - 1]) for row in rows]
    reached: set[int] = set()
    for seed in sorted(range(len(rows)), key=lambda place: -promise[place]):
        if seed in reached and len(rows) > _MOST_SEEDS_TRIED:
            continue
        members, gains = [seed], [0] * len(rows)
        while len(members) < count:
            gains = list(map(add, gains, rows[members[-1]]))
            gains[members[-1]] = _OUT_OF_THE_RACE
            members.append(gains.index(max(gains)))
        reached.update(members)
        yield tuple(sorted(order[member] for member in members))
