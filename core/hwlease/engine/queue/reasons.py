"""Why a request waits, in words."""

from __future__ import annotations

from hwlease._base.messages import plural, printable, shortened
from hwlease._base.units import format_cpu_list, format_cpus, format_mib
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.store.format1 import LeaseRecord, Owner, user_name
from hwlease.engine.store.model import DeviceOption

_MOST_NAMED = 4


def reason(snapshot: StoreSnapshot) -> str:
    demand, available = snapshot.demand, snapshot.available
    parts = []
    if snapshot.behind:
        ahead = _who(snapshot.behind.owner, snapshot.behind.uid)
        return f"wants {_asked(snapshot)}; behind {ahead}, which came first"
    if not available.has_devices(demand):
        parts.append(_device_shortage(snapshot))
    if not available.has_cpus(demand):
        parts.append(
            f"wants {plural(demand.cpu_count, 'CPU')}; {_are_free(len(demand.cpu_pool & available.cpus))}"
        )
    return "; ".join(parts) or f"wants {_asked(snapshot)}; another request took them first"


def culprits(snapshot: StoreSnapshot) -> str:
    """Who has what the request lacks."""
    demand, available, devices = snapshot.demand, snapshot.available, snapshot.candidates.devices
    short_of_devices, short_of_cpus = not available.has_devices(demand), not available.has_cpus(demand)
    named = []
    for holder in snapshot.holders:
        if held := _held(holder, snapshot, short_of_devices, short_of_cpus):
            named.append(f"{_who(holder.owner, holder.uid)} holds {held}")
    if short_of_devices:
        from hwlease.framework.devices import why_busy

        named += [
            f"device {devices[name].index} is busy: {why_busy(devices[name])}" for name in available.outside
        ]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more (see `hwlease status`)"]
    return printable("; ".join(named))


def _asked(snapshot: StoreSnapshot) -> str:
    demand = snapshot.demand
    return " and ".join(
        [_devices_asked(snapshot)] * bool(demand.device_count)
        + [plural(demand.cpu_count, "CPU")] * bool(demand.cpu_count)
    )


def _devices_asked(snapshot: StoreSnapshot) -> str:
    backends = "/".join(dict.fromkeys(device.backend for device in snapshot.candidates.devices.values()))
    devices = plural(snapshot.demand.device_count, f"{backends} device")
    need_mib = next(snapshot.demand.options).need_mib if snapshot.demand.device_count else None
    return devices if need_mib is None else f"{format_mib(need_mib)} on {devices}"


def _device_shortage(snapshot: StoreSnapshot) -> str:
    demand, available = snapshot.demand, snapshot.available
    open_count = max(sum(available.can_use(demand, option) for option in group) for group in demand.groups)
    text = f"wants {_devices_asked(snapshot)}; "
    if next(demand.options).need_mib is None:
        text += _are_free(open_count)
    else:

        def free_mib(option: DeviceOption) -> int:
            return max(
                0,
                option.capacity_mib
                - available.taken(option.claim_names)
                - available.outside.get(option.claim_name, 0),
            )

        most = max(free_mib(option) for option in demand.options if not available.can_use(demand, option))
        text += f"{open_count} with room, and at most {format_mib(most)} free on any other"
    return f"{text}, {len(available.outside)} busy outside hwlease" if available.outside else text


def _are_free(count: int) -> str:
    return f"{count} {'is' if count == 1 else 'are'} free"


def _held(holder: LeaseRecord, snapshot: StoreSnapshot, devices: bool, cpus: bool) -> str:
    grant, demand, parts = holder.grant, snapshot.demand, []
    if devices and grant.device_scopes[-1] == demand.device_scope:
        theirs = [
            o
            for o in demand.options
            if any(device_grant.claim_names.overlaps(o.claim_names) for device_grant in grant.devices)
        ]
        if indices := [snapshot.candidates.devices[option.claim_name].index for option in theirs]:
            share = f"{format_mib(grant.memory_mib)} of " if grant.memory_mib else ""
            parts.append(f"{share}device{'s' * (len(indices) > 1)} {format_cpu_list(indices)}")
    if cpus and grant.cpu_scopes[-1] == demand.cpu_scope and demand.cpu_pool.intersection(grant.cpus):
        parts.append(format_cpus(grant.cpus))
    return " and ".join(parts)


def _who(owner: Owner, uid: int) -> str:
    what = owner.name or " ".join(owner.command)
    return printable(f"{user_name(uid)}'s '{shortened(what, 40)}' (pid {owner.pid})")
