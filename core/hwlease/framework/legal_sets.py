"""The sets of devices that a backend's runtime accepts, as its plugin's `hwlease_groups` lists them.

There can be thousands of such *legal sets*, so each is handled as a *bitset*: an integer in which bit N
stands for device N of a list.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat

from hwlease._base.messages import plural
from hwlease._base.units import format_cpu_list
from hwlease.errors import Unsatisfiable
from hwlease.framework import validation
from hwlease.framework.device_choice import LinkScores, pair_scores
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.records import Device

Orders = dict[int, tuple[str, ...]]
"""For each legal set's bitset, the keys of its devices in the order in which a job gets them."""

_COUNTING_S = 1.0
"""The longest time to spend on finding the device counts that would work, for an error message."""
_MOST_EXAMPLES = 2


class LegalSets:
    """Asks one backend's plugin which sets are legal. A failure of the plugin raises `Unsatisfiable`."""

    def __init__(self, plugins: Plugins, inventory: Inventory, backend: str) -> None:
        self._plugins, self._backend = plugins, backend
        # A plugin may work out its sets from positions in the list, as in "the first four". So it must get
        # every device that it listed, even a device that a site hook has dropped.
        listed = inventory._origin.listed if inventory._origin else inventory.devices
        self._all = sorted((each for each in listed if each.backend == backend), key=lambda each: each.index)

    def among(self, groups: Sequence[Sequence[Device]], count: int) -> Orders | None:
        """Return the legal sets that lie within one of the groups, or None if any set is legal.

        The bitsets number the devices of the first group, then those of the second, and so on.
        """
        if (sets := self._ask(count)) is None:
            return None
        orders: Orders = {}
        first = 0
        for group in groups:
            bits = {device.key: 1 << position for position, device in enumerate(group, first)}
            for keys in sets:
                if (bitset := sum(map(bits.get, keys, repeat(0)))).bit_count() == count:
                    orders.setdefault(bitset, keys)
            first += len(group)
        return orders

    def _ask(self, count: int) -> list[tuple[str, ...]] | None:
        if not self._plugins.limits_sets(self._backend):
            return None
        if count > len(self._all):
            return []
        check, devices = partial(validation.groups, self._all, count), list(self._all)
        try:
            plugin = self._plugins.loaded[self._backend]
            return plugin.call("groups", check, host=self._plugins.host, devices=devices, count=count)
        except PluginFailure as failure:
            problem = f"the {self._backend} plugin cannot list its sets of {count}: {failure}"
            raise Unsatisfiable(f"{problem}. Fix: {failure.as_backend(self._backend).fix}") from None

    def describe_rule(self, count: int) -> str:
        """Say which sets of this many devices the runtime accepts, after a request has found none."""
        if not (sets := self._ask(count)):
            return f"the {self._backend} runtime accepts no set of {plural(count, 'device')}"
        indices = {device.key: device.index for device in self._all}
        examples = " or ".join(
            format_cpu_list(map(indices.__getitem__, keys)) for keys in sets[:_MOST_EXAMPLES]
        )
        return f"the {self._backend} runtime accepts only certain sets of {count}, such as {examples}"

    def describe_counts(self, groups: Sequence[Sequence[Device]]) -> str:
        """Say how many devices a request could get from one of the groups."""
        counts, give_up_at, untried = [], time.monotonic() + _COUNTING_S, ""
        for count in range(1, max(map(len, groups), default=0) + 1):
            if time.monotonic() > give_up_at:
                untried = f" (none above {count - 1} was tried)"
                break
            try:
                if self.among(groups, count) != {}:
                    counts.append(count)
            except Unsatisfiable:
                continue
        listed = ", ".join(map(str, counts)) if len(counts) <= 16 else format_cpu_list(counts)
        return (f"the counts that would work are {listed}" if counts else "no count would work") + untried


def positions(bitset: int) -> Iterator[int]:
    """Yield the numbers of the bits that are set, from the highest down."""
    while bitset:
        yield (position := bitset.bit_length() - 1)
        bitset ^= 1 << position


def best_linked(bitsets: Sequence[int], devices: Sequence[Device], free: int, scores: LinkScores) -> int:
    """Return the best of some sets by the rules of `choose_devices`. `devices` must be in order of index.

    `free` is the bitset of the free devices, of which each of `bitsets` is a subset.
    """
    if len(bitsets) == 1 or not (backend_scores := scores.get(devices[0].backend)):
        return max(bitsets)
    links, totals = pair_scores(devices, backend_scores, bitsets[0].bit_count(), list(positions(free)))
    merits, members = [], set[int]()
    strength = total = earlier = 0
    # In sorted order, a set usually differs from the previous set by a few devices. So update the
    # previous score instead of computing each score from scratch.
    for bitset in sorted(bitsets):
        for position in positions(earlier & ~bitset):
            members.remove(position)
            strength -= sum(map(links[position].__getitem__, members))
            total -= totals[position]
        for position in positions(bitset & ~earlier):
            strength += sum(map(links[position].__getitem__, members))
            total += totals[position]
            members.add(position)
        merits.append((strength, -total, bitset))
        earlier = bitset
    return max(merits)[-1]
