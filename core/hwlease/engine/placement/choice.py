"""Choosing a request's devices and CPUs from those that are free."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from hwlease.engine.placement.availability import Availability
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.store.model import DeviceOption
from hwlease.framework.device_choice import choose_devices, link_strength, load
from hwlease.records import Device

Rank = tuple[bool, bool, int, int]
"""A device's sort key, lowest first: (is unhealthy, is busy, minus the MiB of its shares, utilization)."""
RankOf = Callable[[DeviceOption], Rank]


class Placement(NamedTuple):
    """The devices and CPUs that were chosen for a request, before they are claimed."""

    options: Sequence[DeviceOption]
    devices: tuple[Device, ...]
    cpus: tuple[int, ...]
    warning: str | None
    """A message for the user if some of the CPUs are far from the devices."""
    notes: Sequence[str] = ()
    """Messages for the user about the choice of devices."""


def place(candidates: Candidates, available: Availability) -> Placement | None:
    """Return the best placement, or None if too little is free."""
    demand = candidates.demand
    options = _choose_options(candidates, available) if demand.device_count else []
    if options is None:
        return None
    devices = tuple(candidates.devices[option.claim_name] for option in options)
    if not demand.cpu_count:
        return Placement(options, devices, (), None, candidates.notes)

    from hwlease.engine.placement.cpu_choice import choose_cpus
    from hwlease.engine.placement.cpu_demand import auto_cpu_count

    count = demand.cpu_count
    if candidates.request.cpus == "auto":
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
    if not choice:
        return None
    return Placement(options, devices, tuple(sorted(choice.cpus)), choice.warning, candidates.notes)


def _choose_options(candidates: Candidates, available: Availability) -> list[DeviceOption] | None:
    demand = candidates.demand
    if demand.legal_sets:
        return _choose_legal_set(candidates, available)
    if candidates.by_preference:
        # Stop at the first devices that are free, because checking each one costs system calls.
        usable = (option for option in candidates.by_preference if available.can_use(demand, option))
        chosen = list(islice(usable, demand.device_count))
    elif groups := available.fitting(demand):
        options = [option for group in groups for option in group]
        chosen = _best_of(candidates, available, options, lambda key: _best_by(key, candidates, groups))
    else:
        return None
    if len(chosen) < demand.device_count:
        return None
    # Put the devices back in the order of the inherited mask or of their indices, which the job expects.
    return chosen if len(chosen) == 1 else [option for option in demand.options if option in chosen]


def _choose_legal_set(candidates: Candidates, available: Availability) -> list[DeviceOption] | None:
    from hwlease.engine.placement.legal_choice import best_legal_set

    demand = candidates.demand
    if not (fitting := available.fitting_sets(demand)):
        return None

    def best_by(key: RankOf) -> list[DeviceOption]:
        return best_legal_set(key, demand, fitting, candidates.orders, candidates.devices, candidates.scores)

    return _best_of(candidates, available, list(demand.options), best_by)


def rank(candidates: Candidates, available: Availability, option: DeviceOption) -> Rank:
    """Return a key that sorts the devices that a request may use, best first.

    Unhealthy and busy devices, which `--allow` admits, come last. Otherwise the fullest device comes first,
    so that shares are packed together and other devices stay free for exclusive leases. Among equally full
    devices, the device with the lowest utilization comes first.
    """
    name = option.claim_name
    device = candidates.devices[name]
    return (
        device.healthy is False,
        name in available.outside,
        -available.taken(option.claim_names),
        load(device),
    )


def _best_of(
    candidates: Candidates,
    available: Availability,
    options: Sequence[DeviceOption],
    best_by: Callable[[RankOf], list[DeviceOption]],
) -> list[DeviceOption]:
    """Call `best_by` with and without regard to utilization, and return the better-linked set of devices.

    A free device often shows utilization left over from a job that has just ended, whereas poor links would
    slow the new job for as long as it runs.
    """
    ranks = {option.claim_name: rank(candidates, available, option) for option in options}
    least_loaded = best_by(lambda option: ranks[option.claim_name])
    if len(least_loaded) < 2 or not any(its_load for *_, its_load in ranks.values()):
        return least_loaded
    best_linked = best_by(lambda option: (*ranks[option.claim_name][:3], 0))

    def strength(options: Sequence[DeviceOption]) -> int:
        return link_strength([candidates.devices[option.claim_name] for option in options], candidates.scores)

    return max(least_loaded, best_linked, key=strength)


def _best_by(
    key: RankOf, candidates: Candidates, groups: Sequence[Sequence[DeviceOption]]
) -> list[DeviceOption]:
    """Choose the devices with the best `key`. Among devices with equal keys, choose the best-linked."""
    devices, count = candidates.devices, candidates.demand.device_count
    winners, tied = _best_ranked(key, count, groups)
    choices = [[devices[option.claim_name] for option in group] for group in tied]
    keys = {device.key for device in choose_devices(choices, count - len(winners), candidates.scores) or ()}
    return winners + [option for group in tied for option in group if devices[option.claim_name].key in keys]


def _best_ranked(
    key: RankOf, count: int, groups: Sequence[Sequence[DeviceOption]]
) -> tuple[list[DeviceOption], list[list[DeviceOption]]]:
    """Return the devices that `key` alone selects, and for each model the devices that tie for the rest."""
    ranks_by_group = [sorted(map(key, group))[:count] for group in groups]
    best_ranks = min(ranks_by_group)
    best_groups = [group for group, ranks in zip(groups, ranks_by_group, strict=True) if ranks == best_ranks]
    cutoff = best_ranks[-1]
    if winners := [option for option in best_groups[0] if key(option) < cutoff]:
        # A lease takes one model, so the remaining devices must come from the winners' group.
        best_groups = best_groups[:1]
    return winners, [[option for option in group if key(option) == cutoff] for group in best_groups]
