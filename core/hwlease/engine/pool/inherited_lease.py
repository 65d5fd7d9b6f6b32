"""The lease that this process runs inside, as under `hwlease run`, seen as a `Lease`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import datetime, timezone
from functools import cached_property
from typing import Any, NoReturn

from hwlease.engine.placement.shares import fraction_of
from hwlease.engine.pool.environment import LEASE_VARIABLES
from hwlease.engine.pool.lease import Lease
from hwlease.engine.pool.lease_line import describe_devices, lease_line
from hwlease.engine.readings.hardware import Hardware
from hwlease.engine.store.directory import Store, is_id
from hwlease.engine.store.format1 import read_lease
from hwlease.engine.store.model import ClaimNames, LeaseRecord
from hwlease.engine.store.nesting import ParentLookup
from hwlease.engine.store.occupancy import lease_is_held
from hwlease.errors import Error
from hwlease.framework.manager import Plugins
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

_last: InheritedLease | None = None


def inherited_lease(environ: Mapping[str, str]) -> Lease | None:
    """Return the lease that `HWLEASE_ID` names, or None if it names none that still lasts on this host."""
    global _last
    if not is_id(lease_id := environ.get("HWLEASE_ID", "")):
        return None
    store = Store(environ)
    with store.claims() as claims:
        # If somebody has deleted the lease's record from the store, `find` waits for the lease's holder to
        # write the record again.
        ParentLookup(store, environ).find(claims)
        record = read_lease(store, lease_id) if lease_is_held(claims, lease_id) else None
    if record is None:
        return None
    if _last is None or _last.id != lease_id:
        _last = InheritedLease(record, dict(environ))
    return _last


class InheritedLease(Lease):
    """A lease that another process holds. It can be read here, but neither released nor given more jobs."""

    def __init__(self, record: LeaseRecord, environ: Mapping[str, str]) -> None:
        # `Lease.__init__` is not called, since it sets up the state of a lease's holder. This class overrides
        # the members that would use that state.
        self._record, self._grant, self._environ = record, record.grant, environ
        self.id, self.name, self.cpus = record.owner.id, record.owner.name, record.grant.cpus

    def __repr__(self) -> str:
        devices = ",".join(held.key for held in self._grant.devices)
        with suppress(Error):
            devices = describe_devices(self.devices)
        return lease_line(self, devices, "inherited")

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        """Leave the lease to its holder."""

    async def __aexit__(self, *_: object) -> None:
        """Leave the lease to its holder."""

    @cached_property
    def devices(self) -> tuple[Device, ...]:  # type: ignore[override]
        """The leased devices, in the order in which a job numbers them. The first use reads the hardware."""
        if not self._grant.backend:
            return ()
        with closing(Hardware()) as hardware:
            listed = hardware.read(ReadOptions(), only=[self._grant.backend]).devices
        devices = []
        for held in self._grant.devices:
            found = (device for device in listed if held.claim_names.overlaps(ClaimNames.of(device)))
            if not (device := next(found, None)):
                raise Error(f"{held.key} of lease {self.id} is not listed here; `hwlease doctor` says why")
            devices.append(device)
        return tuple(devices)

    @property
    def memory_mib(self) -> int | None:
        return self._grant.memory_mib

    @property
    def memory_fraction(self) -> float | None:
        if self._grant.memory_mib is None:
            return self._grant.unsized_fraction
        with suppress(Error):
            pairs = zip(self.devices, self._grant.devices, strict=True)
            return min(fraction_of(device, held.units) for device, held in pairs)
        return None

    @property
    def until(self) -> datetime | None:
        until = self._record.until
        return None if until is None else datetime.fromtimestamp(until, timezone.utc)

    @property
    def env(self) -> dict[str, str]:
        """The inherited variables that name the lease and show its devices."""
        names = (*Plugins(self._environ).visible_env(self.devices), *LEASE_VARIABLES)
        return {name: self._environ[name] for name in names if name in self._environ}

    @property
    def warnings(self) -> list[str]:
        return []

    def environ(self) -> dict[str, str]:
        return dict(os.environ) | self.env

    def apply(self, *, strict: bool = True) -> None:
        """Do nothing, since this process was started under the lease."""

    def spawn(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            f"lease {self.id} is inherited, and only its holder can start jobs on it; use subprocess, "
            "or take a nested lease with hwlease.Pool().acquire()"
        )

    def release(self) -> None:
        raise Error(
            f"lease {self.id} is inherited from the process that started this one, and cannot be released "
            "here; hwlease.use() takes a part of it for this process"
        )

    async def release_async(self) -> None:
        self.release()
