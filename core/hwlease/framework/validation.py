"""Checks on what hooks return. Each gives the accepted value, or raises an error that says what to change."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from hwlease.records import Cpu, Cpus, Detection, Device, Link, LinkKind, Sensor, Traits

T = TypeVar("T")

MOST_DEVICES = 4096

_NONE = type(None)
_TEXT, _WHOLE, _REAL = (str, _NONE), (int, _NONE), (int, float, _NONE)
_FIELD_TYPES: dict[type, dict[str, tuple[type, ...]]] = {
    Detection: {"priority": (int,), "evidence": (str,)},
    Device: {
        "index": (int,),
        "name": (str,),
        "visible_id": (str,),
        "idle_memory_mib": (int,),
        **dict.fromkeys(("uuid", "pci", "part", "fault", "busy_reason"), _TEXT),
        **dict.fromkeys(("numa_node", "memory_total_mib", "memory_used_mib"), _WHOLE),
        **dict.fromkeys(("utilization", "power_w", "temperature_c"), _REAL),
        "healthy": (bool, _NONE),
        "pid_memory_mib": (dict,),
    },
    Cpus: {"layout": (tuple, list), "quota": _REAL},
    Link: {"a": (int,), "b": (int,), "lanes": (int,), "label": _TEXT},
    Sensor: {
        "id": (str,),
        "name": (str,),
        "scale": (int, float),
        "interval_s": (int, float),
        "range": _WHOLE,
        "package": _WHOLE,
        "in_total": (bool,),
        **dict.fromkeys(("path", "fault", "fix"), _TEXT),
    },
}


def record(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise TypeError(f"it gave {value!r:.80} where a hwlease.{kind.__name__} belongs")
    for field, types in _FIELD_TYPES.get(kind, {}).items():
        found = getattr(value, field)
        if not isinstance(found, types) or _is_absurd(found, types):
            wanted = " or ".join("None" if each is _NONE else each.__name__ for each in types)
            raise TypeError(f"{kind.__name__}.{field} is {found!r:.80}; make it {wanted}")
    return value


def _is_absurd(value: object, types: tuple[type, ...]) -> bool:
    if isinstance(value, bool):
        return bool not in types
    return isinstance(value, int | float) and not abs(value) <= 2**64  # true of NaN too


def records(kind: type[T], values: Any, most: int = MOST_DEVICES) -> list[T]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise TypeError(f"it gave {values!r:.80}; return a list of hwlease.{kind.__name__}")
    accepted = [record(kind, value) for _, value in zip(range(most + 1), values, strict=False)]
    if len(accepted) > most:
        raise ValueError(f"it gave more than {most} records")
    return accepted


def detection(value: Any) -> Detection | None:
    return None if value is None else record(Detection, value)


def traits(value: Any) -> Traits:
    accepted = record(Traits, value)
    _require_all(str, (*accepted.aliases, *accepted.runtime_files), "Traits")
    return accepted


def devices(values: Any) -> list[Device]:
    accepted = records(Device, values)
    for device in accepted:
        _require_all(int, device.pids + device.passive_pids, "Device.pids")
        _require_all(int, device.near_cpus, "Device.near_cpus")
        _require_all(int, (*device.pid_memory_mib, *device.pid_memory_mib.values()), "Device.pid_memory_mib")
        if min(device.index, device.memory_total_mib or 0, device.memory_used_mib or 0) < 0:
            raise ValueError(f"device {device.index} has a negative index or memory; unknown is None")
        for text in (device.visible_id, device.uuid, device.part):
            if text is not None and not (0 < len(text) <= 200 and text.isprintable() and "," not in text):
                raise ValueError(f"{text!r:.80} cannot name a device; use 1 to 200 characters and no comma")
    return accepted


def visible(given: Iterable[Device], value: Any) -> list[Device] | None:
    accepted = None if value is None else records(Device, value)
    if accepted and not {device.key for device in given}.issuperset(device.key for device in accepted):
        raise ValueError("it gave a device that it was not given; return some of `devices`")
    return accepted


def links(values: Any) -> list[Link]:
    accepted = records(Link, values, most=MOST_DEVICES * 64)
    for link in accepted:
        if link.kind not in get_args(LinkKind):
            raise ValueError(f"Link.kind is {link.kind!r:.80}; make it one of {get_args(LinkKind)}")
    return accepted


def sensors(values: Any) -> list[Sensor]:
    accepted = records(Sensor, values)
    for sensor in accepted:
        _require_all(int, sensor.devices, "Sensor.devices")
        if sensor.method not in ("counter", "sampled"):
            raise ValueError(f"Sensor.method is {sensor.method!r:.80}; make it 'counter' or 'sampled'")
        if sensor.scale <= 0 or sensor.interval_s <= 0 or (sensor.range is not None and sensor.range <= 0):
            raise ValueError(f"sensor {sensor.id}: scale, interval_s and range must be above 0")
    if len({sensor.id for sensor in accepted}) != len(accepted):
        raise ValueError("two sensors have the same id")
    return accepted


def cpus(value: Any) -> Cpus:
    accepted = record(Cpus, value)
    _require_all(Cpu, accepted.layout, "Cpus.layout")
    _require_all(int, accepted.allowed + accepted.nodes, "Cpus.allowed or Cpus.nodes")
    _require_all(int, (n for cpu in accepted.layout for n in (cpu.id, cpu.core, cpu.kind)), "a Cpu")
    places = {n for cpu in accepted.layout for n in (cpu.package, cpu.node, cpu.l3)}
    _require_all(int, places - {None}, "a Cpu")
    if not accepted.allowed or not {cpu.id for cpu in accepted.layout}.issuperset(accepted.allowed):
        raise ValueError("Cpus.allowed must name at least one CPU, and only CPUs of Cpus.layout")
    return accepted


def variables(value: Any) -> dict[str, str | None]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it gave {value!r:.80}; return a dict of variables")
    for name, text in value.items():
        named = isinstance(name, str) and name and "=" not in name
        if not named or not isinstance(text, _TEXT) or b"\0" in os.fsencode(f"{name}{text}"):
            raise TypeError(f"{name!r:.80}: {text!r:.80} is not a variable; give strings, or None to unset")
    return dict(value)


def names(value: Any) -> list[str]:
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise TypeError(f"it gave {value!r:.80}; return a list of names")
    accepted = list(value)
    _require_all(str, accepted, "the list")
    return accepted


def _require_all(kind: type, values: Iterable[Any], where: str) -> None:
    for value in values:
        if not isinstance(value, kind):
            raise TypeError(f"{where} holds {value!r:.80}; make each of type {kind.__name__}")
