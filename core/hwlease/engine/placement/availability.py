"""What is free at one moment, and whether that is enough for a demand."""

from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from hwlease.engine.store.model import ClaimNames, Demand, DeviceOption


class Availability(NamedTuple):
    """How much of each device is in use, and which CPUs are free."""

    taken: Callable[[ClaimNames], int]
    """Returns the MiB of a device that is leased or kept for earlier waiters: `WHOLE_DEVICE` if all of it."""
    cpus: AbstractSet[int]
    outside: Mapping[str, int]
    """The MiB that processes outside any lease use on each busy device, by its claim name."""

    def can_use(self, demand: Demand, option: DeviceOption) -> bool:
        """Return whether the demand could be given this device now."""
        outside_mib = self.outside.get(option.claim_name)
        if outside_mib is not None and not demand.allow_busy:
            return False
        return option.fits(self.taken(option.claim_names), outside_mib or 0)

    def fitting(self, demand: Demand) -> list[list[DeviceOption]]:
        """Return the usable devices of each model that has enough for the demand. This ignores legal sets."""
        groups = ([option for option in group if self.can_use(demand, option)] for group in demand.groups)
        if demand.device_count > 1:
            groups = (self.fitting_together(group) for group in groups)
        return [group for group in groups if len(group) >= demand.device_count]

    def fitting_sets(self, demand: Demand) -> list[int]:
        """Return the bit masks of the demand's legal sets whose devices are all usable now."""
        unusable = sum(1 << n for n, option in enumerate(demand.options) if not self.can_use(demand, option))
        masks = [mask for mask in demand.legal_sets if not mask & unusable]
        if any(option.claim_names.shared_memory for option in demand.options):
            count = demand.device_count
            return [mask for mask in masks if len(self.fitting_together(demand.members(mask))) == count]
        return masks

    def fitting_together(self, options: Sequence[DeviceOption]) -> list[DeviceOption]:
        """Return as many of the devices as one lease could have at the same time.

        Two MIG instances that use the same 40 GiB each have room for a share of 30 GiB, but not both at once.
        """
        kept, planned = [], dict[str, int]()
        for option in reversed(options):
            if memory := option.claim_names.shared_memory:
                taken = self.taken(option.claim_names) + planned.get(memory, 0)
                if not option.fits(taken, self.outside.get(option.claim_name, 0)):
                    continue
                planned[memory] = planned.get(memory, 0) + option.units
            kept.append(option)
        return kept[::-1]

    def has_devices(self, demand: Demand) -> bool:
        if not demand.device_count:
            return True
        return bool(self.fitting_sets(demand) if demand.legal_sets else self.fitting(demand))

    def has_cpus(self, demand: Demand) -> bool:
        return not demand.cpu_count or len(demand.cpu_pool & self.cpus) >= demand.cpu_count

    def suffices(self, demand: Demand) -> bool:
        return self.has_cpus(demand) and self.has_devices(demand)


def most_at_once(options: Sequence[DeviceOption]) -> int:
    """Return how many of these devices one lease could have at the same time on an idle host."""
    return len(Availability(lambda _: 0, frozenset(), {}).fitting_together(options))
