"""The leases that this process runs inside, if any."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import NamedTuple

from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store, is_id
from hwlease.engine.store.format1 import LeaseRecord, read_holder
from hwlease.engine.store.model import HOST, Scopes, lease_marker
from hwlease.errors import Error

_REPUBLISHED_WITHIN_S = 3


class ParentLeases(NamedTuple):
    """Which lease the devices come from, and which the CPUs; None for the host."""

    devices: LeaseRecord | None = None
    cpus: LeaseRecord | None = None

    @property
    def device_scopes(self) -> Scopes:
        return (*self.devices.grant.device_scopes, self.devices.owner.id) if self.devices else (HOST,)

    @property
    def cpu_scopes(self) -> Scopes:
        return (*self.cpus.grant.cpu_scopes, self.cpus.owner.id) if self.cpus else (HOST,)

    @property
    def ids(self) -> tuple[str | None, str | None]:
        return self.devices and self.devices.owner.id, self.cpus and self.cpus.owner.id

    def still_held(self, claims: Claims) -> bool:
        return self is NO_PARENT or all(
            claims.marker_is_locked(lease_marker(each)) for each in self.ids if each
        )


NO_PARENT = ParentLeases()


class ParentLookup:
    """`HWLEASE_ID` counts only while that lease lasts: sbatch and `docker -e` carry stale ones along."""

    def __init__(self, store: Store, environ: Mapping[str, str]) -> None:
        self._store, self._parent_id = store, environ.get("HWLEASE_ID", "")
        self._known: dict[str, LeaseRecord] = {}

    def find(self, claims: Claims) -> ParentLeases:
        parent = self._living(claims, self._parent_id) if self._parent_id else None
        if parent is None:
            return NO_PARENT
        # A kind of resource that the parent did not lease comes from wherever the parent would have got it.
        grant = parent.grant
        return ParentLeases(
            devices=parent if grant.devices else self._living(claims, grant.device_scopes[-1]),
            cpus=parent if grant.cpus else self._living(claims, grant.cpu_scopes[-1]),
        )

    def _living(self, claims: Claims, lease_id: str) -> LeaseRecord | None:
        deadline = time.monotonic() + _REPUBLISHED_WITHIN_S
        while is_id(lease_id) and claims.marker_is_locked(lease_marker(lease_id)):
            if holder := self._known.get(lease_id) or read_holder(self._store, lease_id):
                self._known[lease_id] = holder
                return holder
            if time.monotonic() > deadline:
                raise Error(
                    f"this process runs inside lease {lease_id}, whose record is gone from "
                    f"{self._store.path}; its holder posts it again when it calls status() or starts a job"
                )
            time.sleep(0.05)
        return None
