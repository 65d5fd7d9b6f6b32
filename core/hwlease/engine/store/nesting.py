"""Finding the parent leases that a nested request draws from."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store, is_id
from hwlease.engine.store.format1 import read_deadline, read_lease
from hwlease.engine.store.model import NO_PARENT, LeaseRecord, ParentLeases
from hwlease.engine.store.occupancy import lease_has_job, lease_is_held
from hwlease.errors import Error, Unsatisfiable

if TYPE_CHECKING:
    from hwlease.engine.store.stop_requests import StopRequest

_RECORD_TIMEOUT_S = 3
"""How long to wait for a job's keeper to restore a parent lease's record that was deleted."""


class ParentEnded(Unsatisfiable):
    """The lease that `--in` named is over. If it was stopped, `stopped_by` and `reason` say who and why."""

    def __init__(self, lease_id: str, request: StopRequest | None) -> None:
        how = f"was stopped {request.describe()}" if request else "has ended"
        super().__init__(f"lease {lease_id}, which the job was to run inside, {how}")
        self.stopped_by = request.stopped_by if request else None
        self.reason = request.reason if request else f"lease {lease_id} has ended"


class ParentLookup:
    """Finds the lease that `HWLEASE_ID` names.

    The variable is ignored once that lease has ended, because `sbatch` and `docker -e` copy it into jobs that
    run later or elsewhere. With `is_required`, as under `--in`, `find` raises `ParentEnded` instead.
    """

    def __init__(self, store: Store, environ: Mapping[str, str], is_required: bool = False) -> None:
        self._is_required = is_required
        self._store, self._parent_id = store, environ.get("HWLEASE_ID", "")
        self._records: dict[str, LeaseRecord] = {}

    def find(self, claims: Claims) -> ParentLeases:
        """Return the leases that this process draws from. Raises `Error` if a lease has lost its record."""
        parent = self._live_lease(claims, self._parent_id) if self._parent_id else None
        if self._is_required and (parent is None or self._is_ending(parent)):
            from hwlease.engine.store.stop_requests import read_stop_request

            raise ParentEnded(self._parent_id, read_stop_request(self._store, self._parent_id))
        if parent is None:
            return NO_PARENT
        # If the parent leased no CPUs, they come from the parent's own parent, or the host. Likewise devices.
        grant = parent.grant
        return ParentLeases(
            devices=parent if grant.devices else self._live_lease(claims, grant.device_scopes[-1]),
            cpus=parent if grant.cpus else self._live_lease(claims, grant.cpu_scopes[-1]),
        )

    def _is_ending(self, record: LeaseRecord) -> bool:
        deadline = read_deadline(self._store, record)
        is_overdue = deadline is not None and time.monotonic() >= deadline
        return is_overdue or self._store.is_asked_to_stop(record.owner.id)

    def seconds_left(self, claims: Claims) -> float | None:
        """Return the seconds until the earliest time limit of the parent leases, or None if none has one."""
        if not self._records:
            return None
        limits = (self._time_left(claims, record) for record in list(self._records.values()))
        return min((left_s for left_s in limits if left_s is not None), default=None)

    def _time_left(self, claims: Claims, record: LeaseRecord) -> float | None:
        if record.until is None or not lease_is_held(claims, record.owner.id):
            return None
        if (deadline := read_deadline(self._store, record)) is None:
            # For a lease of another user or of an earlier release, we know only the wall-clock deadline. If
            # the lease is still held after that deadline, the clock may have been changed, so set no limit.
            return left_s if (left_s := record.until - time.time()) > 0 else None
        if (left_s := deadline - time.monotonic()) > 0:
            return left_s
        # The parent's time is up. If its job is still in its grace period, allow a nested lease without a
        # limit, so that the job can save its work. The parent's keeper kills any nested job too when the
        # grace period ends.
        return None if lease_has_job(claims, record.owner.id) else 0.0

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
