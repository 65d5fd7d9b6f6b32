"""Which of the free devices and CPUs a request gets. Pure."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice
from typing import NamedTuple

from hwlease.engine.placement.candidates import Candidates, auto_cpu_count
from hwlease.engine.placement.device_choice import choose_devices
from hwlease.engine.store.model import Option, Seat, Want
from hwlease.records import Device


class Room(NamedTuple):
    """What is not taken."""

    taken: Callable[[Seat], int]
    """The units of a device that leases hold."""
    cpus: AbstractSet[int]
    outside: Mapping[str, int]
    """The MiB that processes outside any lease use, by the seat name of each busy device."""

    def admits(self, want: Want, option: Option) -> bool:
        outside_mib = self.outside.get(option.seat.name)
        if outside_mib is not None and not want.allow_busy:
            return False
        return option.fits(self.taken(option.seat), outside_mib or 0)

    def fitting(self, want: Want) -> list[list[Option]]:
        """For each group that has enough, the options that are open."""
        groups = ([option for option in group if self.admits(want, option)] for group in want.groups)
        return [group for group in groups if len(group) >= want.device_count]

    def has_devices(self, want: Want) -> bool:
        return not want.device_count or bool(self.fitting(want))

    def has_cpus(self, want: Want) -> bool:
        return not want.cpu_count or len(want.cpu_pool & self.cpus) >= want.cpu_count

    def suffices(self, want: Want) -> bool:
        return self.has_cpus(want) and self.has_devices(want)


class Placement(NamedTuple):
    options: Sequence[Option]
    devices: tuple[Device, ...]
    cpus: tuple[int, ...]
    remark: str | None


def place(candidates: Candidates, room: Room) -> Placement | None:
    want = candidates.want
    options = _choose_options(candidates, room) if want.device_count else []
    if options is None:
        return None
    devices = tuple(candidates.devices[option.seat.name] for option in options)
    if not want.cpu_count:
        return Placement(options, devices, (), None)

    from hwlease.engine.placement.cpu_choice import choose_cpus

    count = want.cpu_count
    if candidates.auto_cpus:
        count = auto_cpu_count(candidates.cpus, want.cpu_pool, devices, options, candidates.peers)
    choice = choose_cpus(
        candidates.cpus, want.cpu_pool, want.cpu_pool & room.cpus, count, devices, candidates.peers
    )
    return Placement(options, devices, tuple(sorted(choice.cpus)), choice.remark) if choice else None


def _choose_options(candidates: Candidates, room: Room) -> list[Option] | None:
    want, devices = candidates.want, candidates.devices
    if candidates.by_preference:  # asks the kernel about no more devices than it must
        open_options = (option for option in candidates.by_preference if room.admits(want, option))
        chosen = list(islice(open_options, want.device_count))
    elif groups := room.fitting(want):
        chosen, groups = _most_fitting(candidates, room, groups)
        choices = [[devices[option.seat.name] for option in group] for group in groups]
        best = choose_devices(choices, want.device_count - len(chosen), candidates.scores) or ()
        keys = {device.key for device in best}
        chosen += [option for group in groups for option in group if devices[option.seat.name].key in keys]
    else:
        return None
    if len(chosen) < want.device_count:
        return None
    return chosen if len(chosen) == 1 else [option for option in want.options if option in chosen]


def _most_fitting(
    candidates: Candidates, room: Room, groups: Sequence[Sequence[Option]]
) -> tuple[list[Option], list[list[Option]]]:
    """The options that must be among the chosen, and the equally good ones from which the rest come.

    Troubled devices come last. Shares go to the fullest device that fits, which leaves whole ones free.
    """

    def rank(option: Option) -> tuple[bool, bool, int]:
        name = option.seat.name
        return candidates.devices[name].healthy is False, name in room.outside, -room.taken(option.seat)

    bests = [sorted(map(rank, group))[: candidates.want.device_count] for group in groups]
    best = min(bests)
    contenders = [group for group, ranks in zip(groups, bests, strict=True) if ranks == best]
    if settled := [option for option in contenders[0] if rank(option) < best[-1]]:
        contenders = contenders[:1]
    return settled, [[option for option in group if rank(option) == best[-1]] for group in contenders]
