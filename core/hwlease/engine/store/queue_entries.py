"""The queue, which is one FIFO for each waiter, named `wait1.PLACE.DIGEST.ID` and served in order of PLACE.

DIGEST is a hash of what the waiter asks for. Damage to the queue can change the order of grants, but cannot
give a device to two jobs.
"""

import json
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Literal, NamedTuple

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.directory import DRAFT, REQUEST, WAITER, Store, is_full, is_id, new_id
from hwlease.engine.store.format1 import demand_fields, private_text, read_waiter, waiter_text
from hwlease.engine.store.model import Demand, WaiterRecord

TICK_S = 1.0
"""How often a waiter ticks: it updates its FIFO's timestamps, to show that it is not suspended."""
_SLOW_TICK_S = 3.0
"""How often a waiter with `_FAR_BACK` or more others ahead of it ticks. This saves CPU in a long queue."""
_FAR_BACK = 16
STALE_S = 3.0
"""A waiter that has not touched its FIFO for this long counts as suspended."""
_ROOM_NS = 1_000_000
"""How far behind the last waiter a new waiter is placed, if the clock has been set back.

The current time would then sort ahead of the last waiter. The gap lets other users' requests join in between.
"""


class QueueEntry(NamedTuple):
    """A waiter's position in the queue, as the name of its FIFO gives it."""

    arrival: str
    """Twenty digits by which the queue is sorted: the arrival time, or less if the waiter passed others."""
    demand_digest: str
    """A hash of the waiter's demand. Waiters that ask for exactly the same have the same digest."""
    id: str

    @property
    def place(self) -> int | None:
        """`arrival` as a number, or None if the FIFO's name is malformed."""
        return int(self.arrival) if re.fullmatch("[0-8][0-9]{19}", self.arrival) else None

    @property
    def fifo_name(self) -> str:
        return f"{WAITER}{self.arrival}.{self.demand_digest}.{self.id}"


def _digest_of(demand: Demand) -> str:
    text = json.dumps(demand_fields(demand)).encode()
    return f"{zlib.crc32(text):08x}{zlib.adler32(text):08x}"


def read_queue(
    store: Store, *, ahead_of: QueueEntry | None = None, listing: Iterable[str] | None = None
) -> list[QueueEntry]:
    """Return the queue in the order in which it is served. Only this function decides that order.

    Args:
        store: The store that holds the queue.
        ahead_of: If given, only the entries ahead of this entry are returned.
        listing: The result of `store.listing()`, if the caller has it already.
    """
    # Compare whole names with this bound first, so that the names of later waiters need not be parsed. "~"
    # sorts after every digit and letter.
    last = f"{WAITER}{ahead_of.arrival}.~" if ahead_of else f"{WAITER}~"
    entries = []
    for name in store.listing() if listing is None else listing:
        if WAITER < name < last and len(parts := name.split(".")) == 4:
            _, arrival, digest, waiter_id = parts
            if not ahead_of or (arrival, waiter_id) < (ahead_of.arrival, ahead_of.id):
                entries.append(QueueEntry(arrival=arrival, demand_digest=digest, id=waiter_id))
    return sorted(entries, key=lambda entry: (entry.arrival, entry.id))


def last_entry(store: Store, listing: Iterable[str]) -> QueueEntry | None:
    """Return the entry at the back of the queue. This is quicker than `read_queue`."""
    last = max((name for name in listing if name.startswith(WAITER)), default="")
    return next(iter(read_queue(store, listing=[last])), None)


def owner_of(store: Store, entry: QueueEntry) -> int | None:
    """Return the uid of a waiter's user, or None if it has left the queue."""
    status = store.stat(entry.fifo_name)
    return status.st_uid if status else None


def watch(store: Store, entry: QueueEntry) -> CloseOnForkFd | None:
    """Open a waiter's FIFO. If the waiter is gone, remove its files and return None."""
    fifo = store.watch(entry.fifo_name) if is_id(entry.id) else None
    if fifo is None and is_id(entry.id) and store.stat(entry.fifo_name):
        store.remove_record(REQUEST + entry.id)
        store.remove(entry.fifo_name)
    return fifo


def is_suspended(fifo: CloseOnForkFd) -> bool:
    """Return whether a waiter has stopped touching its FIFO, as after Ctrl-Z, or the FIFO was deleted."""
    status = os.fstat(fifo.fd)
    age_s = min(abs(time.time() - status.st_mtime), abs(time.monotonic() - status.st_atime))
    return status.st_nlink == 0 or age_s > STALE_S


def tick_s_behind(waiters_ahead: int) -> float:
    """Return the seconds between a waiter's touches of its FIFO, given the number of waiters ahead."""
    return _SLOW_TICK_S if waiters_ahead >= _FAR_BACK else TICK_S


def touch(fifo: CloseOnForkFd, tick_s: float = TICK_S) -> None:
    """Write the monotonic time and the wall time on a waiter's FIFO. One recent time shows that it is alive.

    The monotonic time goes in the atime, and stays right when the wall clock is set. The wall time goes in
    the mtime, for earlier releases and for containers that have their own monotonic clock.

    A waiter that ticks slowly writes times in the future, so that it does not look suspended between ticks.
    """
    lead_ns = int((tick_s - TICK_S) * 1e9)
    os.utime(fifo.fd, ns=(time.monotonic_ns() + lead_ns, time.time_ns() + lead_ns))


def _next_arrival(store: Store, listing: Iterable[str]) -> str:
    """Return a new waiter's arrival time, which sorts last even if the clock has been set back."""
    arrival = f"{time.time_ns():020}"
    later_names = [name for name in listing if name >= WAITER + arrival]
    for entry in reversed(read_queue(store, listing=later_names)):
        if entry.place is not None and (fifo := watch(store, entry)):
            fifo.close()
            return f"{entry.place + _ROOM_NS:020}"
    return arrival


def waiter_state(store: Store, waiter_id: str) -> Literal["waiting", "suspended"] | None:
    """Return the state of the waiter with this id, or None if it is not in the queue."""
    for entry in read_queue(store, listing=[name for name in store.listing() if name.endswith(waiter_id)]):
        if fifo := watch(store, entry):
            # A waiter that is leaving the queue has just deleted its FIFO, and is not suspended.
            suspended = is_suspended(fifo) and store.stat(entry.fifo_name) is not None
            fifo.close()
            return "suspended" if suspended else "waiting"
    return None


def runs_of_waiters(
    store: Store, queue: Iterable[QueueEntry], consulted: list[QueueEntry]
) -> Iterator[Iterator[WaiterRecord]]:
    """Return the waiters that are not suspended, in runs of consecutive waiters with identical demands.

    A waiter's record is read only when the caller iterates to it. Its entry is then appended to `consulted`.
    """

    def read(run: Iterable[QueueEntry]) -> Iterator[WaiterRecord]:
        for entry in run:
            if fifo := watch(store, entry):
                suspended = is_suspended(fifo)
                fifo.close()
                if not suspended and (waiter := read_waiter(store, entry.id)):
                    consulted.append(entry)
                    yield waiter

    return (read(run) for _, run in groupby(queue, key=lambda entry: entry.demand_digest))


class OwnQueueEntry:
    """The FIFO and record of this process's waiter. `publish` joins the queue, and `close` leaves it."""

    def __init__(
        self, store: Store, waiter: WaiterRecord, listing: Iterable[str], place: int | None = None
    ) -> None:
        """Without a `place`, the waiter goes to the back of the queue."""
        self._store, self._waiter, self._pid = store, waiter, os.getpid()
        arrival = _next_arrival(store, listing) if place is None else f"{place:020}"
        self.entry = QueueEntry(arrival, _digest_of(waiter.demand), waiter.owner.id)
        self._record_name = REQUEST + waiter.owner.id
        self._fifo: CloseOnForkFd | None = None
        self._fifo_names: set[str] = set()
        """The names for `close` to remove. During `publish`, these include the draft and the old FIFO."""
        self._touched, self._tick_s = 0.0, TICK_S
        self._waiters_ahead = 0

    def publish(self) -> None:
        """Create the waiter's FIFO and record. If the store is deleted or full, the next tick tries again.

        An old FIFO is closed only after the new FIFO exists, so the waiter is never missing from the queue.
        Closing the old FIFO wakes the waiters that were watching it.
        """
        self._touched, self._tick_s, old_fifo = time.monotonic(), TICK_S, self._fifo
        try:
            self._create_files()
        except OSError as error:
            self.close()
            if not isinstance(error, FileNotFoundError) and not is_full(error):
                self._store.fail(error)
        finally:
            self._store.remove(*self._fifo_names - {self.entry.fifo_name})
            self._fifo_names = {self.entry.fifo_name}
            if old_fifo:
                old_fifo.close()

    def _create_files(self) -> None:
        # Open the FIFO before giving it its real name. Other processes delete a waiter's FIFO if nobody has
        # it open.
        draft = DRAFT + new_id()
        self._fifo_names |= {draft, self.entry.fifo_name}
        self._fifo = self._store.make_fifo(draft)
        touch(self._fifo)
        self._store.replace(self._record_name, waiter_text(self._waiter))
        self._store.add_private(self._record_name, private_text(self._waiter.owner))
        self._store.rename(draft, self.entry.fifo_name)

    def update(self, demand: Demand, reason: str, blocked_from_outside: bool) -> None:
        """Rewrite the waiter's record if it has changed, and wake later waiters if they may now pass."""
        before = self._waiter
        self._waiter = before._replace(
            demand=demand, reason=reason, blocked_from_outside=blocked_from_outside
        )
        if demand != before.demand or (blocked_from_outside and not before.blocked_from_outside):
            self.entry = self.entry._replace(demand_digest=_digest_of(demand))
            self.publish()
        elif self._waiter != before:
            self._rewrite_record()

    def stop_giving_way(self) -> None:
        """Record that no more requests of other users may join the queue ahead of this waiter."""
        if self._waiter.gives_way:
            self._waiter = self._waiter._replace(gives_way=False)
            self._rewrite_record()

    def _rewrite_record(self) -> None:
        with suppress(OSError):
            self._store.replace(self._record_name, waiter_text(self._waiter))

    def note_waiters_ahead(self, count: int) -> None:
        self._waiters_ahead = count

    @property
    def next_tick_s(self) -> float:
        """The seconds until `tick` is due."""
        return self._touched + self._tick_s - time.monotonic()

    def tick(self) -> bool:
        """Touch the FIFO to show that this waiter is not suspended.

        If someone has deleted the waiter's files, create them again at the same position and return True.
        """
        if self._fifo and os.fstat(self._fifo.fd).st_nlink and self._store.stat(self._record_name):
            self._tick_s = tick_s_behind(self._waiters_ahead)
            touch(self._fifo, self._tick_s)
            self._touched = time.monotonic()
            return False
        self._store.claims(create=True).close()
        self.publish()
        return True

    def close(self) -> None:
        # In a forked child the descriptor is closed already, and the files are the parent's.
        if self._pid == os.getpid():
            self._store.remove_record(self._record_name)
            self._store.remove(*self._fifo_names)
        if self._fifo:
            self._fifo.close()
            self._fifo = None
