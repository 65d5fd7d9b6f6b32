"""Which of the free devices and CPUs a request gets. Pure."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice
from typing import NamedTuple

from hwlease.engine.placement.candidates import Candidates, auto_cpu_count
from hwlease.engine.placement.device_choice import choose_devices
from hwlease.engine.store.model import ClaimNames, Demand, DeviceOption
from hwlease.records import Device


class Availability(NamedTuple):
    """What is not taken."""

    taken: Callable[[ClaimNames], int]
    """The units of a device that leases hold."""
    cpus: AbstractSet[int]
    outside: Mapping[str, int]
    """The MiB that processes outside any lease use, by the seat name of each busy device."""

    def can_use(self, demand: Demand, option: DeviceOption) -> bool:
        outside_mib = self.outside.get(option.claim_name)
        if outside_mib is not None and not demand.allow_busy:
            return False
        return option.fits(self.taken(option.claim_names), outside_mib or 0)

    def fitting(self, demand: Demand) -> list[list[DeviceOption]]:
        """For each group that has enough, the options that are open."""
        groups = ([option for option in group if self.can_use(demand, option)] for group in demand.groups)
        return [group for group in groups if len(group) >= demand.device_count]

    def has_devices(self, demand: Demand) -> bool:
        return not demand.device_count or bool(self.fitting(demand))

    def has_cpus(self, demand: Demand) -> bool:
        return not demand.cpu_count or len(demand.cpu_pool & self.cpus) >= demand.cpu_count

    def suffices(self, demand: Demand) -> bool:
        return self.has_cpus(demand) and self.has_devices(demand)


class Placement(NamedTuple):
    options: Sequence[DeviceOption]
    devices: tuple[Device, ...]
    cpus: tuple[int, ...]
    remark: str | None


def place(candidates: Candidates, available: Availability) -> Placement | None:
    demand = candidates.demand
    options = _choose_options(candidates, available) if demand.device_count else []
    if options is None:
        return None
    devices = tuple(candidates.devices[option.claim_name] for option in options)
    if not demand.cpu_count:
        return Placement(options, devices, (), None)

    from hwlease.engine.placement.cpu_choice import choose_cpus

    count = demand.cpu_count
    if candidates.auto_cpus:
        count = auto_cpu_count(
            candidates.cpus, demand.cpu_pool, devices, options, candidates.cpu_sharing_devices
        )
    choice = choose_cpus(
        candidates.cpus,
        demand.cpu_pool,
        demand.cpu_pool & available.cpus,
        count,
        devices,
        candidates.cpu_sharing_devices,
    )
    return Placement(options, devices, tuple(sorted(choice.cpus)), choice.remark) if choice else None


def _choose_options(candidates: Candidates, available: Availability) -> list[DeviceOption] | None:
    demand, devices = candidates.demand, candidates.devices
    if candidates.by_preference:  # asks the kernel about no more devices than it must
        open_options = (option for option in candidates.by_preference if available.can_use(demand, option))
        chosen = list(islice(open_options, demand.device_count))
    elif groups := available.fitting(demand):
        chosen, groups = _most_fitting(candidates, available, groups)
        choices = [[devices[option.claim_name] for option in group] for group in groups]
        best = choose_devices(choices, demand.device_count - len(chosen), candidates.scores) or ()
        keys = {device.key for device in best}
        chosen += [option for group in groups for option in group if devices[option.claim_name].key in keys]
    else:
        return None
    if len(chosen) < demand.device_count:
        return None
    return chosen if len(chosen) == 1 else [option for option in demand.options if option in chosen]


def _most_fitting(
    candidates: Candidates, available: Availability, groups: Sequence[Sequence[DeviceOption]]
) -> tuple[list[DeviceOption], list[list[DeviceOption]]]:
    """The options that must be among the chosen, and the equally good ones from which the rest come.

    Troubled devices come last. Shares go to the fullest device that fits, which leaves whole ones free.
    """

    def rank(option: DeviceOption) -> tuple[bool, bool, int]:
        name = option.claim_name
        return (
            candidates.devices[name].healthy is False,
            name in available.outside,
            -available.taken(option.claim_names),
        )

    bests = [sorted(map(rank, group))[: candidates.demand.device_count] for group in groups]
    best = min(bests)
    contenders = [group for group, ranks in zip(groups, bests, strict=True) if ranks == best]
    if settled := [option for option in contenders[0] if rank(option) < best[-1]]:
        contenders = contenders[:1]
    return settled, [[option for option in group if rank(option) == best[-1]] for group in contenders]
