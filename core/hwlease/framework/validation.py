"""Validation of what hooks return.

Each public function returns the accepted value, or raises an error that tells the plugin's author the fix.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

from hwlease.records import Cpus, Detection, Device, Link, Sensor, Traits

if TYPE_CHECKING:
    from hwlease.watching import Watcher

T = TypeVar("T")

MAX_DEVICES = 4096
MAX_GROUPS = 20_000
MAX_SUMMARY_BYTES = 16_384
SHORTEST_INTERVAL_S = 0.1


def record(kind: type[T], value: Any) -> T:
    """Validate a record's class, and each of its fields that does not have the default value."""
    if type(value) is not kind:
        raise TypeError(f"it gave {value!r:.80} where a hwlease.{kind.__name__} belongs")
    for field in getattr(kind, "__attrs_attrs__", ()):
        if (found := getattr(value, field.name)) is not field.default:
            # Some drivers report a utilization such as 37.5.
            annotation = float | None if field.name == "utilization" else field.type
            _check(found, annotation, f"{kind.__name__}.{field.name}")
    return value


def _check(value: Any, annotation: Any, where: str) -> None:
    """Raise an error unless a value fits an annotation such as `int | None` or `tuple[str, ...]`."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        _check(value, tuple | list, where)
        _require_all(parts[0], value, where)
    elif origin is Mapping:
        _check(value, dict, where)
        _require_all(parts[0], value.keys(), where)
        _require_all(parts[1], value.values(), where)
    elif origin is Literal:
        if value not in parts:
            raise ValueError(f"{where} is {value!r:.80}; make it one of {parts}")
    elif not _has_type(value, types := parts or (annotation,)):
        expected = " or ".join(each.__name__.replace("NoneType", "None") for each in types)
        raise TypeError(f"{where} is {value!r:.80}; make it {expected}")


def _has_type(value: object, types: tuple[type, ...]) -> bool:
    """Return whether a value has one of the types.

    An int counts as a float. A bool, NaN or a value beyond 2**64 does not count as a number.
    """
    if isinstance(value, bool):
        return bool in types
    if isinstance(value, int | float):  # Any comparison with NaN is false.
        return (float in types or isinstance(value, types)) and abs(value) <= 2**64
    return isinstance(value, types)


def records(kind: type[T], values: Any, limit: int = MAX_DEVICES) -> list[T]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise TypeError(f"it gave {values!r:.80}; return a list of hwlease.{kind.__name__}")
    # Stop one record past the limit, since a faulty plugin's generator may never end.
    accepted = [record(kind, value) for value in islice(values, limit + 1)]
    if len(accepted) > limit:
        raise ValueError(f"it gave more than {limit} records")
    return accepted


def detection(value: Any) -> Detection | None:
    return None if value is None else record(Detection, value)


def traits(value: Any) -> Traits:
    return record(Traits, value)


def devices(values: Any) -> list[Device]:
    accepted = records(Device, values)
    for device in accepted:
        if min(device.index, device.memory_total_mib or 0, device.memory_used_mib or 0) < 0:
            raise ValueError(f"device {device.index} has a negative index or memory; unknown is None")
        for text in (device.visible_id, device.uuid, device.part):
            if text is not None and not (0 < len(text) <= 200 and text.isprintable() and "," not in text):
                raise ValueError(f"{text!r:.80} cannot name a device; use 1 to 200 characters and no comma")
    return accepted


def visible(given: Iterable[Device], value: Any) -> list[Device] | None:
    """Validate the answer of `hwlease_mask`, which must be None or some of the `given` devices."""
    accepted = None if value is None else records(Device, value)
    if accepted and not {device.key for device in given}.issuperset(device.key for device in accepted):
        raise ValueError("it gave a device that it was not given; return some of `devices`")
    return accepted


def groups(given: Iterable[Device], count: int, value: Any) -> list[tuple[str, ...]] | None:
    """Validate the answer of `hwlease_groups`, and return the keys of each set's devices."""
    if value is None:
        return None
    if not isinstance(value, Iterable):
        raise TypeError(f"it gave {value!r:.80}; return None or a list of lists of devices")
    known, accepted = {device.key for device in given}, []
    for group in islice(value, MAX_GROUPS + 1):
        members = tuple(group) if isinstance(group, Iterable) else ()
        if set(map(type, members)) != {Device}:
            raise TypeError(f"it gave {group!r:.80} where a list of devices belongs")
        keys = tuple([device.key for device in members])
        if len(keys) != count or len(known.intersection(keys)) != count:
            indices = [device.index for device in members]
            raise ValueError(f"it gave the set {indices!r:.80}; give {count} different ones of `devices`")
        accepted.append(keys)
    if len(accepted) > MAX_GROUPS:
        raise ValueError(f"it gave more than {MAX_GROUPS} sets; return None if every set is accepted")
    return accepted


def links(values: Any) -> list[Link]:
    return records(Link, values, limit=MAX_DEVICES * 64)


def sensors(values: Any) -> list[Sensor]:
    accepted = records(Sensor, values)
    for sensor in accepted:
        if sensor.scale <= 0 or sensor.interval_s <= 0 or (sensor.range is not None and sensor.range <= 0):
            raise ValueError(f"sensor {sensor.id}: scale, interval_s and range must be above 0")
    if len({sensor.id for sensor in accepted}) != len(accepted):
        raise ValueError("two sensors have the same id")
    return accepted


def cpus(value: Any) -> Cpus:
    accepted = record(Cpus, value)
    _require_all(int, (n for cpu in accepted.layout for n in (cpu.id, cpu.core, cpu.kind)), "a Cpu")
    optional_ids = {n for cpu in accepted.layout for n in (cpu.package, cpu.node, cpu.l3)}
    _require_all(int, optional_ids - {None}, "a Cpu")
    if not accepted.allowed or not {cpu.id for cpu in accepted.layout}.issuperset(accepted.allowed):
        raise ValueError("Cpus.allowed must name at least one CPU, and only CPUs of Cpus.layout")
    return accepted


def variables(value: Any) -> dict[str, str | None]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it gave {value!r:.80}; return a dict of variables")
    for name, text in value.items():
        is_valid_name = isinstance(name, str) and name and "=" not in name
        if not is_valid_name or not isinstance(text, str | None) or b"\0" in os.fsencode(f"{name}{text}"):
            raise TypeError(f"{name!r:.80}: {text!r:.80} is not a variable; give strings, or None to unset")
    return dict(value)


def job_env(value: Any) -> dict[str, str | None]:
    return {} if value is None else variables(value)


def watcher(value: Any) -> Watcher | None:
    from hwlease.watching import Watcher

    if value is None:
        return None
    if not isinstance(value, Watcher):
        raise TypeError(
            f"it gave {value!r:.80}; return None, or an instance of a subclass of hwlease.Watcher"
        )
    if not (isinstance(value.interval_s, int | float) and value.interval_s >= SHORTEST_INTERVAL_S):
        raise ValueError(f"interval_s is {value.interval_s!r:.80}; make it {SHORTEST_INTERVAL_S} or more")
    return value


def summary(value: Any) -> dict[str, Any] | None:
    """Validate what a watcher's `finish` returns, and return it as it will be read back from a report."""
    import json

    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise TypeError(f"it gave {value!r:.80}; return None or a dict")
    if len(text := json.dumps(dict(value), allow_nan=False)) > MAX_SUMMARY_BYTES:
        raise ValueError(f"it gave more than {MAX_SUMMARY_BYTES} bytes of JSON; write a file of your own")
    return dict(json.loads(text))


def names(value: Any) -> list[str]:
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise TypeError(f"it gave {value!r:.80}; return a list of names")
    accepted = list(value)
    _require_all(str, accepted, "the list")
    return accepted


def _require_all(kind: Any, values: Iterable[Any], where: str) -> None:
    for value in values:
        if not isinstance(value, kind):
            raise TypeError(
                f"{where} holds {value!r:.80}; make each of type {getattr(kind, '__name__', kind)}"
            )
