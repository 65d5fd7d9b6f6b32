"""The `Request` type, and the checks that turn a user's arguments into a request."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from hwlease._base.units import Share, parse_time_limit, split_list
from hwlease.errors import UsageError
from hwlease.records import Device

LONGEST_NAME = 200
LONGEST_BACKFILL_S = 3600
"""A job whose time limit is at most this may jump the queue."""


class Request(NamedTuple):
    """What a user asks for. `make_request` checks the user's arguments and builds the request."""

    devices: int | None
    """The number of devices, or None for every device that `device_ids` names."""
    device_ids: tuple[str, ...]
    backend: str | None
    memory: str | None
    cpus: int | Literal["auto"]
    allow: frozenset[str]
    name: str | None
    time_limit_s: float | None
    exclude: tuple[str, ...] = ()
    """The devices to leave out, spelled as in `device_ids`. A device that this host lacks is ignored."""
    model: str | None = None
    min_memory: str | None = None
    is_adjusted: bool = False
    """Whether the site's hooks have already seen the request, and must not be asked again."""

    @property
    def cache_key(self) -> object:
        """A key that is equal for requests that could get the same devices and CPUs, whatever their names."""
        return (
            self.devices,
            self.device_ids,
            self.backend,
            self.memory,
            self.cpus,
            self.allow,
            self.exclude,
            self.model,
            self.min_memory,
            self.may_backfill,
        )

    @property
    def wants_devices(self) -> bool:
        return self.devices != 0

    @property
    def conditions(self) -> list[str]:
        """`--model`, `--min-memory` and `--exclude` as phrases for a message, such as "at least 40G"."""
        phrases = [f"model {self.model!r:.40}"] if self.model else []
        if self.min_memory:
            phrases.append(f"at least {self.min_memory}")
        if self.exclude:
            phrases.append(f"not {','.join(self.exclude):.80}")
        return phrases

    @property
    def may_backfill(self) -> bool:
        return self.time_limit_s is not None and self.time_limit_s <= LONGEST_BACKFILL_S


def make_request(
    devices: int | None = None,
    device_ids: Iterable[int | str | Device] | int | str | None = None,
    backend: str | None = None,
    memory: str | None = None,
    cpus: int | str | None = None,
    allow: Iterable[str] | str = (),
    name: str | None = None,
    time_limit: float | str | None = None,
    *,
    model: str | None = None,
    min_memory: str | None = None,
    exclude: Iterable[int | str | Device] | int | str | None = None,
) -> Request:
    """Check the arguments of `Pool.acquire` and return them as a request. Raises `UsageError`."""
    if devices is not None:
        devices = _count(devices, "the number of devices must be a whole number, 0 or more")
    if cpus is not None and cpus != "auto":
        cpus = _count(cpus, "the number of CPUs must be a whole number or 'auto'")
    if name is not None and not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME):
        raise UsageError(f"a name is text of 1 to {LONGEST_NAME} characters")
    if backend is not None and not (isinstance(backend, str) and backend):
        raise UsageError(f"a backend is named by text, not {backend!r}; `hwlease doctor` lists them")
    ids: tuple[str, ...] = ()
    if device_ids is not None:
        from hwlease.engine.placement.device_entries import parse_device_list

        ids, named_backend = parse_device_list(device_ids)
        backend = backend or named_backend
    excluded: tuple[str, ...] = ()
    if exclude is not None:
        from hwlease.engine.placement.device_entries import parse_exclusions

        excluded = parse_exclusions(exclude)
    if model is not None or min_memory is not None:
        from hwlease.engine.placement.conditions import parse_min_memory, parse_model

        model = None if model is None else parse_model(model)
        min_memory = None if min_memory is None else parse_min_memory(min_memory)
    if devices is None and not ids:
        only_cpus = cpus is not None and memory is None and not (backend or model or min_memory or excluded)
        devices = 0 if only_cpus else 1
    if devices == 0 and (ids or memory is not None or model or min_memory):
        needs = "a device list" if ids else "a memory share" if memory else "a model or a memory size"
        raise UsageError(f"{needs} makes no sense with 0 devices; ask for at least one device")
    return Request(
        devices=devices,
        device_ids=ids,
        backend=backend,
        memory=None if memory is None else Share(memory).text,
        cpus=cpus if isinstance(cpus, int) else "auto" if cpus else 0,
        allow=_allowances(allow) if allow else frozenset(),
        # Convert to a plain `str`, because a job's supervisors cannot unpickle a program's own `StrEnum`.
        name=name and str.__str__(name),
        time_limit_s=None if time_limit is None else parse_time_limit(time_limit),
        exclude=excluded,
        model=model,
        min_memory=min_memory,
    )


def default_backend(request: Request, environ: Mapping[str, str]) -> str | None:
    """Return the value of `HWLEASE_BACKEND`, if it is set and the request has not chosen a backend."""
    name = environ.get("HWLEASE_BACKEND", "").strip()
    if not name or request.backend or not request.wants_devices:
        return None
    from hwlease.engine.placement.device_entries import is_index

    # A UUID or a PCI address names one device on the whole host, but an index needs a backend.
    return None if request.device_ids and not any(map(is_index, request.device_ids)) else name


def _count(value: Any, rule: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise UsageError(f"{rule}, not {value!r}")
    return int(value)


def _allowances(listed: object) -> frozenset[str]:
    items = listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    allowed = frozenset(entry.lower() for item in items for entry in split_list(str(item)))
    if unknown := allowed - {"busy", "unhealthy"}:
        raise UsageError(f"cannot allow {min(unknown)!r}; the choices are `busy` and `unhealthy`")
    return allowed
