"""Why a request waits, in words."""

from __future__ import annotations

from hwlease._base.units import format_cpu_list, format_cpus, format_mib, plural, printable, shortened
from hwlease.engine.queue.snapshot import Attempt
from hwlease.engine.store.format1 import About, Holder, user_name
from hwlease.engine.store.model import Option

_MOST_NAMED = 4


def reason(attempt: Attempt) -> str:
    want, room = attempt.want, attempt.room
    parts = []
    if attempt.behind:
        ahead = _who(attempt.behind.about, attempt.behind.uid)
        return f"wants {_asked(attempt)}; behind {ahead}, which came first"
    if not room.has_devices(want):
        parts.append(_device_shortage(attempt))
    if not room.has_cpus(want):
        parts.append(f"wants {plural(want.cpu_count, 'CPU')}; {_are_free(len(want.cpu_pool & room.cpus))}")
    return "; ".join(parts) or f"wants {_asked(attempt)}; another request took them first"


def culprits(attempt: Attempt) -> str:
    """Who has what the request lacks."""
    want, room, devices = attempt.want, attempt.room, attempt.candidates.devices
    short_of_devices, short_of_cpus = not room.has_devices(want), not room.has_cpus(want)
    named = []
    for holder in attempt.holders:
        if held := _held(holder, attempt, short_of_devices, short_of_cpus):
            named.append(f"{_who(holder.about, holder.uid)} holds {held}")
    if short_of_devices:
        from hwlease.framework.probing import why_busy

        named += [f"device {devices[name].index} is busy: {why_busy(devices[name])}" for name in room.outside]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more (see `hwlease status`)"]
    return printable("; ".join(named))


def _asked(attempt: Attempt) -> str:
    want = attempt.want
    return " and ".join(
        [_devices_asked(attempt)] * bool(want.device_count)
        + [plural(want.cpu_count, "CPU")] * bool(want.cpu_count)
    )


def _devices_asked(attempt: Attempt) -> str:
    backends = "/".join(dict.fromkeys(device.backend for device in attempt.candidates.devices.values()))
    devices = plural(attempt.want.device_count, f"{backends} device")
    need_mib = next(attempt.want.options).need_mib if attempt.want.device_count else None
    return devices if need_mib is None else f"{format_mib(need_mib)} on {devices}"


def _device_shortage(attempt: Attempt) -> str:
    want, room = attempt.want, attempt.room
    open_count = max(sum(room.admits(want, option) for option in group) for group in want.groups)
    text = f"wants {_devices_asked(attempt)}; "
    if next(want.options).need_mib is None:
        text += _are_free(open_count)
    else:

        def free_mib(option: Option) -> int:
            return max(
                0, option.capacity_mib - room.taken(option.seat) - room.outside.get(option.seat.name, 0)
            )

        most = max(free_mib(option) for option in want.options if not room.admits(want, option))
        text += f"{open_count} with room, and at most {format_mib(most)} free on any other"
    return f"{text}, {len(room.outside)} busy outside hwlease" if room.outside else text


def _are_free(count: int) -> str:
    return f"{count} {'is' if count == 1 else 'are'} free"


def _held(holder: Holder, attempt: Attempt, devices: bool, cpus: bool) -> str:
    grant, want, parts = holder.grant, attempt.want, []
    if devices and grant.device_scopes[-1] == want.device_scope:
        theirs = [o for o in want.options if any(portion.seat.overlaps(o.seat) for portion in grant.portions)]
        if indices := [attempt.candidates.devices[option.seat.name].index for option in theirs]:
            share = f"{format_mib(grant.memory_mib)} of " if grant.memory_mib else ""
            parts.append(f"{share}device{'s' * (len(indices) > 1)} {format_cpu_list(indices)}")
    if cpus and grant.cpu_scopes[-1] == want.cpu_scope and want.cpu_pool.intersection(grant.cpus):
        parts.append(format_cpus(grant.cpus))
    return " and ".join(parts)


def _who(about: About, uid: int) -> str:
    what = about.name or " ".join(about.command)
    return printable(f"{user_name(uid)}'s '{shortened(what, 40)}' (pid {about.pid})")
