"""The grant that this process holds, and the files of the leases that other processes hold."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import DRAFT, HOLDER, LEASE, PRIVATE, STOP, Store, is_full, is_id
from hwlease.engine.store.format1 import lease_text, private_text, read_lease
from hwlease.engine.store.model import Demand, Grant, LeaseRecord, Owner, job_marker
from hwlease.engine.store.occupancy import lease_is_held
from hwlease.errors import Error

_ABANDONED_DRAFT_S = 600
"""A draft file is renamed as soon as it is written, so a draft this old was left by a killed process."""


class HeldGrant:
    """A grant that this process has claimed.

    `publish` keeps the claims open, and adds a record that describes the lease and a FIFO that wakes waiters
    when the lease ends. `release` is safe even before `publish`, and may be repeated after an interrupt.
    """

    def __init__(
        self, store: Store, claims: Claims, owner: Owner, limit_s: float | None, grant: Grant
    ) -> None:
        since = time.time()
        self.id, self.grant, self.store, self._claims = owner.id, grant, store, claims
        self.until = None if limit_s is None else since + limit_s
        """The end of the time limit as a Unix time, for display. The limit runs on the monotonic clock."""
        self._deadline = None if limit_s is None else time.monotonic() + limit_s
        self.record = lease_text(owner, since, self.until, grant), private_text(owner, self._deadline)
        self._pid = os.getpid()
        self._fifo_name = f"{HOLDER}{_fifo_tag(len(grant.devices), len(grant.cpus))}.{self.id}"
        self._fifo: CloseOnForkFd | None = None
        self._is_ending = self._has_ended = False

    def publish(self) -> None:
        """Create the lease's files. If this raises, the caller must call `release`."""
        self._claims.keep_open()
        self._claims.protect_from_tmpfiles()
        try:
            self._fifo = self.store.make_fifo(self._fifo_name)
        except OSError as error:
            if not is_full(error):
                raise
            # The store is too full for a FIFO, so waiters will notice the lease's end only on their timer.
            # Open /dev/null instead, because callers expect one more descriptor at the end of `fds`.
            self._fifo = CloseOnForkFd.open(os.devnull, os.O_RDONLY)
        self.store.write(LEASE + self.id, self.record)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the process that claimed the grant."""
        return self._pid != os.getpid()

    @property
    def held(self) -> bool:
        """Whether this process holds the grant. It is false once a release begins, and in a forked child."""
        return not self._is_ending and not self.is_inherited

    @property
    def fds(self) -> list[int]:
        """The descriptors that keep the lease alive in any process that has them. The FIFO's comes last."""
        assert self._fifo
        return [*self._claims.fds, self._fifo.fd]

    def seconds_left(self) -> float | None:
        """Return how long the lease's jobs may still run, or None if it has no time limit."""
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())

    def republish(self) -> None:
        """Write the lease's record again if someone has deleted it."""
        if self.held:
            self.store.restore_lease_record(self.id, self.record)

    def release(self) -> None:
        """End the lease, even if other processes have inherited its descriptors."""
        if not self._has_ended and not self.is_inherited:
            self._is_ending = True
            self._claims.withdraw()
            self._close()
            self.store.remove_record(LEASE + self.id)
            self.store.remove(self._fifo_name)
            self._has_ended = True

    def close_without_release(self) -> None:
        """Close this process's descriptors. The lease lasts for as long as a job still has copies of them."""
        self._is_ending = True
        self._close()
        self._has_ended = True

    def _close(self) -> None:
        self._claims.close()
        if self._fifo:
            self._fifo.close()


def withdraw_through(fds: Sequence[int]) -> None:
    """End a lease's claims from a process that has inherited its `HeldGrant.fds`."""
    with Claims([(CloseOnForkFd(os.dup(fd)), "") for fd in fds[:-1]]) as claims:
        claims.withdraw()


def announce_job(store: Store, lease_id: str) -> Claims:
    """Lock the marker that tells `hwlease stop` that a job runs on a lease. Close the result to unlock it."""
    try:
        claims = store.claims()
    except Error:
        return Claims(())
    claims.lock_marker(job_marker(lease_id))
    return claims


def lease_ids(listing: Iterable[str]) -> set[str]:
    """Return the ids of the leases that have files in the store. Some of them may have ended."""
    ids = (name.rpartition(".")[2] for name in listing if name.startswith((LEASE, HOLDER)))
    return set(filter(is_id, ids))


def holder_fifos(listing: Iterable[str], demand: Demand) -> list[str]:
    """Return the FIFO names of the leases that compete with the demand: for devices, for CPUs or for both."""
    # A FIFO's tag is "d" for devices, "c" for CPUs or "dc" for both. Leases tagged "dc" always match.
    # Unpacking the demand's own tag into letters adds "d", "c" or both.
    tags = ("dc", *_fifo_tag(demand.device_count, demand.cpu_count))
    prefixes = tuple(f"{HOLDER}{tag}." for tag in tags)
    return [name for name in listing if name.startswith(prefixes)]


def _fifo_tag(device_count: int, cpu_count: int) -> str:
    """Return the part of a FIFO's name that says whether its lease holds devices, CPUs or both."""
    return ("d" if device_count else "") + ("c" if cpu_count else "")


def read_live_leases(store: Store, claims: Claims) -> list[LeaseRecord]:
    """Return the records of the current leases, oldest first, and remove the files of ended leases.

    A lease is current while its marker is locked. The pid in its record proves nothing, because a job can
    outlive the process that took the lease.
    """
    ids = lease_ids(store.listing())
    records = (read_lease(store, each) for each in ids if _keep_if_held(store, claims, each))
    return sorted(filter(None, records), key=lambda record: record.owner.since)


def read_grants(store: Store, ids: Iterable[str]) -> list[Grant]:
    """Return the grants of the leases with these ids, leaving out the leases that have ended."""
    with store.claims() as claims:
        records = [read_lease(store, each) for each in ids if is_id(each) and lease_is_held(claims, each)]
    return [record.grant for record in records if record]


def _keep_if_held(store: Store, claims: Claims, lease_id: str) -> bool:
    """Return whether a lease is still held. If it is not, remove its files."""
    if not is_id(lease_id):
        return False
    if lease_is_held(claims, lease_id):
        return True
    store.remove_record(LEASE + lease_id)
    store.remove(*(f"{HOLDER}{tag}.{lease_id}" for tag in ("", "d", "c", "dc")))
    return False


def clean_one_file(store: Store, claims: Claims, listing: list[str], random_id: str) -> None:
    """Pick one file at random, and remove it if a dead process left it behind.

    Every request does this, so the store stays small even on a host where nobody runs `hwlease status`.
    """
    name = listing[int(random_id, 16) % len(listing)]
    if name.startswith((LEASE, HOLDER)):
        _keep_if_held(store, claims, name.rpartition(".")[2])
    elif name.startswith(PRIVATE):
        # Earlier releases do not know private files, so they leave one behind when they remove a record.
        if store.stat(name.removeprefix(PRIVATE)) is None:
            store.remove(name)
    elif name.startswith(DRAFT) and (found := store.stat(name)):
        if time.time() - found.st_mtime > _ABANDONED_DRAFT_S:
            store.remove(name)
    elif name.startswith(STOP):
        # If no other file has this id, the job or waiter that was asked to stop is gone.
        stopped_id = name.removeprefix(STOP)
        if sum(other.endswith(stopped_id) for other in listing) == 1:
            store.forget_stop(stopped_id)
