"""Finding the parent leases that a nested request draws from."""

from __future__ import annotations

import time
from collections.abc import Mapping

from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store, is_id
from hwlease.engine.store.format1 import read_lease
from hwlease.engine.store.model import NO_PARENT, LeaseRecord, ParentLeases
from hwlease.engine.store.occupancy import lease_is_held
from hwlease.errors import Error

_RECORD_TIMEOUT_S = 3
"""How long to wait for a job's keeper to restore a parent lease's record that was deleted."""


class ParentLookup:
    """Finds the lease that `HWLEASE_ID` names.

    The variable is ignored once that lease has ended, because `sbatch` and `docker -e` copy it into jobs that
    run later or elsewhere.
    """

    def __init__(self, store: Store, environ: Mapping[str, str]) -> None:
        self._store, self._parent_id = store, environ.get("HWLEASE_ID", "")
        self._records: dict[str, LeaseRecord] = {}

    def find(self, claims: Claims) -> ParentLeases:
        """Return the leases that this process draws from. Raises `Error` if one's record stays missing."""
        parent = self._live_lease(claims, self._parent_id) if self._parent_id else None
        if parent is None:
            return NO_PARENT
        # A kind of resource that the parent did not lease comes from wherever the parent would have got it.
        grant = parent.grant
        return ParentLeases(
            devices=parent if grant.devices else self._live_lease(claims, grant.device_scopes[-1]),
            cpus=parent if grant.cpus else self._live_lease(claims, grant.cpu_scopes[-1]),
        )

    def _live_lease(self, claims: Claims, lease_id: str) -> LeaseRecord | None:
        deadline = time.monotonic() + _RECORD_TIMEOUT_S
        while is_id(lease_id) and lease_is_held(claims, lease_id):
            if record := self._records.get(lease_id) or read_lease(self._store, lease_id):
                self._records[lease_id] = record
                return record
            if time.monotonic() > deadline:
                raise Error(
                    f"this process runs inside lease {lease_id}, whose record is gone from "
                    f"{self._store.path}; its holder posts it again when it calls status() or starts a job"
                )
            time.sleep(0.05)
        return None
