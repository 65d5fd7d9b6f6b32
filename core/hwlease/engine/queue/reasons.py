"""The messages that tell a user why a request waits."""

from __future__ import annotations

from hwlease._base.messages import plural, printable, shortened
from hwlease._base.units import format_cpu_list, format_cpus, format_share
from hwlease.engine.placement.shares import describe_units
from hwlease.engine.placement.ways_out import ways_out
from hwlease.engine.queue.share_reasons import describe_room
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.store.directory import user_name
from hwlease.engine.store.model import LeaseRecord, Owner, WaiterRecord
from hwlease.engine.store.owner_pids import describe_pid
from hwlease.engine.store.public_command import public_command

_MOST_NAMED = 4


def describe_wait(snapshot: StoreSnapshot) -> str:
    """Say what the request lacks, as in "wants 4 cuda devices; 2 are free"."""
    demand, available = snapshot.demand, snapshot.available
    parts = []
    if snapshot.behind:
        return describe_turn(describe_demand(snapshot), snapshot.behind)
    if not available.has_devices(demand):
        parts.append(_device_shortage(snapshot))
    if not available.has_cpus(demand):
        parts.append(
            f"wants {plural(demand.cpu_count, 'CPU')}; {_are_free(len(demand.cpu_pool & available.cpus))}"
        )
    return "; ".join(parts) or f"wants {describe_demand(snapshot)}; another request took them first"


def describe_turn(wanted: str, ahead: WaiterRecord) -> str:
    """Say that a request waits for an earlier request. `wanted` is what `describe_demand` returned."""
    return f"wants {wanted}; behind {_describe_owner(ahead.owner, ahead.uid)}, which came first"


def describe_holders(snapshot: StoreSnapshot) -> str:
    """Say which leases and outside processes have what the request lacks. This reads every lease record."""
    demand, available, devices = snapshot.demand, snapshot.available, snapshot.candidates.devices
    short_of_devices, short_of_cpus = not available.has_devices(demand), not available.has_cpus(demand)
    named = []
    for lease in snapshot.leases:
        if held := _describe_held(lease, snapshot, short_of_devices, short_of_cpus):
            named.append(f"{_describe_owner(lease.owner, lease.uid)} holds {held}")
    if short_of_devices:
        from hwlease.framework.devices import why_busy

        named += [
            f"device {devices[name].index} is leased in another container"
            for name in _in_other_containers(snapshot)
        ]
        named += [
            f"device {devices[name].index} is busy: {why_busy(devices[name])}" for name in available.outside
        ]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more (see `hwlease status`)"]
    if demand.device_count and (short_of_devices or snapshot.behind):
        named += ways_out(snapshot.candidates, available)
    return printable("; ".join(named))


def describe_fully(snapshot: StoreSnapshot) -> str:
    """Say which devices or CPUs the request lacks, and who holds them."""
    return "; ".join(filter(None, (describe_wait(snapshot), describe_holders(snapshot))))


def describe_demand(snapshot: StoreSnapshot) -> str:
    """Say what the request asks for, as in "2 cuda devices and 8 CPUs"."""
    demand = snapshot.demand
    parts = [_describe_devices(snapshot)] if demand.device_count else []
    if demand.cpu_count:
        parts.append(plural(demand.cpu_count, "CPU"))
    return " and ".join(parts)


def _describe_devices(snapshot: StoreSnapshot) -> str:
    backends = "/".join(dict.fromkeys(device.backend for device in snapshot.candidates.devices.values()))
    devices = plural(snapshot.demand.device_count, f"{backends} device")
    if conditions := snapshot.candidates.request.conditions:
        devices += f" ({', '.join(conditions)})"
    option = next(snapshot.demand.options)
    if option.need_mib is None:
        return devices
    return f"{describe_units(snapshot.candidates.devices[option.claim_name], option.need_mib)} on {devices}"


def _device_shortage(snapshot: StoreSnapshot) -> str:
    demand, available = snapshot.demand, snapshot.available
    text = f"wants {_describe_devices(snapshot)}; "
    if next(demand.options).need_mib is None:
        usable_counts = (sum(available.can_use(demand, each) for each in group) for group in demand.groups)
        text += _are_free(max(usable_counts))
    else:
        text += describe_room(snapshot)
    if demand.legal_sets and available.fitting(demand):
        text += ", but not in a set that the runtime accepts"
    if elsewhere := _in_other_containers(snapshot):
        text += f", {len(elsewhere)} leased in another container"
    return f"{text}, {len(available.outside)} busy outside hwlease" if available.outside else text


def _in_other_containers(snapshot: StoreSnapshot) -> list[str]:
    """Return the claim names of the request's possible devices that other containers' stores have leased."""
    options = snapshot.demand.options
    return [each.claim_name for each in options if snapshot.units_in_other_containers(each.claim_names)]


def _are_free(count: int) -> str:
    return f"{count} {'is' if count == 1 else 'are'} free"


def _describe_held(lease: LeaseRecord, snapshot: StoreSnapshot, devices: bool, cpus: bool) -> str:
    """Say which of the request's possible devices (if `devices`) and CPUs (if `cpus`) a lease holds."""
    grant, demand, parts = lease.grant, snapshot.demand, []
    if devices and grant.device_scopes[-1] == demand.device_scope:
        held_options = [
            option
            for option in demand.options
            if any(device_grant.claim_names.overlaps(option.claim_names) for device_grant in grant.devices)
        ]
        if indices := {snapshot.candidates.devices[option.claim_name].index for option in held_options}:
            size = format_share(grant.memory_mib, grant.unsized_fraction)
            share = f"{size} of " if size else ""
            parts.append(f"{share}{'devices' if len(indices) > 1 else 'device'} {format_cpu_list(indices)}")
    if cpus and grant.cpu_scopes[-1] == demand.cpu_scope and demand.cpu_pool.intersection(grant.cpus):
        parts.append(format_cpus(grant.cpus))
    return " and ".join(parts)


def _describe_owner(owner: Owner, uid: int) -> str:
    # This text goes into our own record, which every user can read. So drop the command's arguments, which
    # may hold secrets: a record that an earlier release wrote still has them.
    what = owner.name or " ".join(public_command(owner.command))
    return printable(f"{user_name(uid)}'s '{shortened(what, 40)}' ({describe_pid(owner)})")
