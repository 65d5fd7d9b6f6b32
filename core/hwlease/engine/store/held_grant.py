"""A grant that this process holds, and finding those that others hold."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import DRAFT, HOLDER, LEASE, STOP, Store, is_id
from hwlease.engine.store.format1 import LeaseRecord, Owner, holder_text, read_holder
from hwlease.engine.store.model import Grant, job_marker, lease_marker
from hwlease.errors import Error

_ABANDONED_DRAFT_S = 600


def fifo_tag(devices: object, cpus: object) -> str:
    """The part of a holder's FIFO name that lets waiters sleep only on those who have what they need."""
    return "d" * bool(devices) + "c" * bool(cpus)


class HeldGrant:
    """Claims that have been won, with a FIFO that announces their end and a record that describes them."""

    def __init__(
        self, store: Store, claims: Claims, owner: Owner, limit_s: float | None, grant: Grant
    ) -> None:
        since = time.time()
        self.id, self.grant, self.until = owner.id, grant, limit_s and since + limit_s
        self.store, self.record = store, holder_text(owner, since, self.until, grant)
        self._pid = os.getpid()
        self._fifo_name = f"{HOLDER}{fifo_tag(grant.devices, grant.cpus)}.{self.id}"
        claims.protect_from_tmpfiles()
        self._fifo = store.make_fifo(self._fifo_name)
        try:
            store.write(LEASE + self.id, self.record)
        except BaseException:
            store.remove(LEASE + self.id, self._fifo_name)
            self._fifo.close()
            raise
        self._claims = claims.hand_over()

    @property
    def held(self) -> bool:
        """False once it has ended, and in a forked child."""
        return not self._fifo.closed and self._pid == os.getpid()

    @property
    def fds(self) -> list[int]:
        """Whoever keeps these open keeps the lease alive: its claims', and last its FIFO's."""
        return [*self._claims.fds, self._fifo.fd]

    def republish(self) -> None:
        if self.held:
            self.store.restore_lease_record(self.id, self.record)

    def release(self) -> None:
        if self.held:
            self._claims.withdraw()
            self.close_without_release()
            self.store.remove(LEASE + self.id, self._fifo_name)

    def close_without_release(self) -> None:
        """Give up this process's hold only: the lease lasts while a job still has its descriptors."""
        self._claims.close()
        self._fifo.close()


def withdraw_through(fds: Sequence[int]) -> None:
    """End the claims of a holding whose `fds` this process has inherited."""
    with Claims([(CloseOnForkFd(os.dup(fd)), "") for fd in fds[:-1]]) as claims:
        claims.withdraw()


def announce_job(store: Store, lease_id: str) -> Claims:
    """Show `hwlease stop` that a job runs on a lease, until the result is closed. This never raises."""
    try:
        claims = store.claims()
    except Error:
        return Claims(())
    claims.lock_marker(job_marker(lease_id))
    return claims


def holder_ids(names: Iterable[str]) -> set[str]:
    ids = (name.rpartition(".")[2] for name in names if name.startswith((LEASE, HOLDER)))
    return set(filter(is_id, ids))


def living_holders(store: Store, claims: Claims, ids: Iterable[str]) -> list[LeaseRecord]:
    """Judged by the lease's flag, not by any pid: the job alone may be what keeps it alive."""
    holders = (read_holder(store, each) for each in ids if is_living(store, claims, each))
    return sorted(filter(None, holders), key=lambda holder: holder.owner.since)


def is_living(store: Store, claims: Claims, lease_id: str) -> bool:
    """Sweeps what a dead one has left."""
    if not is_id(lease_id):
        return False
    if claims.marker_is_locked(lease_marker(lease_id)):
        return True
    store.remove(LEASE + lease_id, *(f"{HOLDER}{each}.{lease_id}" for each in ("", "d", "c", "dc")))
    return False


def sweep_one(store: Store, claims: Claims, names: list[str], token: str) -> None:
    """Look at one file, picked by a random token, so that leftovers go even where nobody waits or looks."""
    name = names[int(token, 16) % len(names)]
    if name.startswith((LEASE, HOLDER)):
        is_living(store, claims, name.rpartition(".")[2])
    elif name.startswith(DRAFT) and (found := store.stat(name)):
        if time.time() - found.st_mtime > _ABANDONED_DRAFT_S:
            store.remove(name)
    elif name.startswith(STOP) and sum(other.endswith(name[len(STOP) :]) for other in names) == 1:
        store.forget_stop(name[len(STOP) :])
