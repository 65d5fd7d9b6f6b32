"""Dividing devices among pytest's workers, where the vendor's runtime accepts only certain sets."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from hwlease.framework.legal_sets import LegalSets
from hwlease.records import Device

Keys = tuple[str, ...]


class WorkerSets:
    """The legal sets of some devices of one model.

    The lease of the whole run must be a legal set, and so must each worker's part of it.
    """

    def __init__(self, legal: LegalSets, devices: Sequence[Device], per_worker: int) -> None:
        self._legal, self._devices, self._per_worker = legal, devices, per_worker
        self._worker_sets = self._sets_of(per_worker)

    def divide(self, keys: Collection[str]) -> list[Keys]:
        """Return legal sets for single workers that lie within these devices and do not overlap."""
        each = self._per_worker
        if self._worker_sets is None:
            return [tuple(keys)[first : first + each] for first in range(0, len(keys) - each + 1, each)]
        parts, left = [], set(keys)
        for part in self._worker_sets:
            if left.issuperset(part):
                parts.append(part)
                left.difference_update(part)
        return parts

    def count_for(self, parts: int) -> int | None:
        """Return the fewest devices to lease so that any grant can be divided among `parts` workers.

        Return None if no number of devices guarantees that.
        """
        for count in range(parts * self._per_worker, len(self._devices) + 1):
            if (sets := self._grantable(count)) and all(len(self.divide(keys)) >= parts for keys in sets):
                return count
        return None

    def most_parts(self, only_free: bool) -> int:
        """Return the most workers' sets that one lease could hold. `only_free` ignores devices in use."""
        usable = [device for device in self._devices if device.state == "free" or not only_free]
        for parts in range(len(usable) // self._per_worker, 0, -1):
            count = self.count_for(parts)
            if count and count <= len(usable) and self._legal.among([usable], count) != {}:
                return parts
        return 0

    def _grantable(self, count: int) -> list[Keys]:
        """Return the sets that a request for `count` devices could get, or an example if any set is legal."""
        if (sets := self._sets_of(count)) is not None:
            return sets
        # The grant could be any `count` devices. If workers need particular sets, the grant might contain
        # no such set, so only a lease of all the devices is sure to work.
        is_sure = self._worker_sets is None or count == len(self._devices)
        return [tuple(device.key for device in self._devices[:count])] if is_sure else []

    def _sets_of(self, count: int) -> list[Keys] | None:
        """Return the legal sets of `count` devices, or None if every set of that size is legal."""
        orders = self._legal.among([self._devices], count)
        return None if orders is None else [orders[bitset] for bitset in sorted(orders)]
