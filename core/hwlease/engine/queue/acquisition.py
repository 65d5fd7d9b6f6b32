"""One request's attempts at a grant. An attempt looks at the store, chooses devices and claims them."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from hwlease._base.log import debug, is_logged
from hwlease._base.waits import Sleep, Wait
from hwlease.engine.placement.candidates import Candidates
from hwlease.engine.placement.choice import Placement
from hwlease.engine.placement.request import Request
from hwlease.engine.queue.candidate_cache import CandidateCache
from hwlease.engine.queue.snapshot import StoreSnapshot
from hwlease.engine.readings.cache import InventoryCache, Reading
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store, is_empty, new_id
from hwlease.engine.store.held_grant import HeldGrant, clean_one_file
from hwlease.engine.store.model import Owner
from hwlease.engine.store.nesting import ParentLookup
from hwlease.engine.store.occupancy import try_to_claim
from hwlease.engine.store.queue_entries import QueueEntry, read_queue

_LONGEST_PAUSE_S = 0.001
"""Two processes that claim one device at once both withdraw, and retry after a random pause of up to this."""
_MOST_COLLISIONS = 200
"""After its claim has collided with other processes' claims this often in a row, a request must wait."""
_MOST_DELETIONS = 20
"""How often a request retries when the store is deleted during its grant, before it reports an error."""
NO_ANSWER = "the driver has not answered in time"
"""What a request is told if its wait limit ends while it is still reading the hardware."""

Detail = Literal["reason", "holders"] | None
"""How fully to explain why a request is blocked. "holders" is slow, as it reads every lease record."""


class Granted(NamedTuple):
    """The outcome of an attempt that succeeded."""

    held_grant: HeldGrant
    placement: Placement
    reading: Reading


class Blocked(NamedTuple):
    """The outcome of an attempt that failed, with what the request needs to know in order to wait."""

    wanted: str
    reason: str
    holders: str
    blocked_from_outside: bool
    persistent_outside_mib: Mapping[str, int]
    candidates: Candidates
    consulted: Sequence[QueueEntry]
    """The earlier waiters that the attempt looked at. The request tries again when one of them leaves."""
    reread_after_s: float
    """How soon to read the hardware again even if no lease ends."""
    retry_reads_hardware: bool
    """Whether a retry will need a slow reading. It needs none while leases hold too many of the devices."""
    depends_on_use: bool
    """Whether the reading showed processes without a lease, or shares that use more than their size."""
    fault: Literal["driver", "devices"] | None = None
    """`driver` if the driver has stopped answering, or `devices` if too few devices work.

    During a fault, the other fields come from the last reading that had enough working devices.
    """
    may_pass_soon: bool = False
    """Whether the waiter ahead may soon count as blocked from outside. The request polls in that case."""

    @property
    def explanation(self) -> str:
        return "; ".join(filter(None, (self.reason, self.holders)))


class Acquisition:
    """Makes one request's attempts at a grant.

    This class serves hardware that cannot change, such as the simulator's. `DriverAcquisition` adds what real
    drivers need. All acquisitions of a pool share `candidates` and `last_leased`. `last_leased` maps each
    device's claim name to the time at which the device was last seen in a lease.
    """

    def __init__(
        self,
        store: Store,
        parent_lookup: ParentLookup,
        readings: InventoryCache,
        request: Request,
        command: tuple[str, ...],
        candidates: CandidateCache,
        last_leased: dict[str, float],
    ) -> None:
        self.store, self.request, self.readings, self._parent_lookup = store, request, readings, parent_lookup
        self.owner = Owner(new_id(), request.name, os.getpid(), command, time.time())
        self._candidates, self._last_leased = candidates, last_leased
        self.timeout_s: float | None = 0
        self.deadline = 0.0
        """The monotonic time until which the request is willing to wait."""
        self._collisions = self._deletions = 0
        self._last_logged: list[str] = []
        self._cleanups: list[Callable[[], None]] = []

    def limit_wait(self, timeout_s: float | None) -> None:
        """Let the request wait this long from now, or for ever with None."""
        self.timeout_s = timeout_s
        self.deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s

    @property
    def _reading_limit_s(self) -> float | None:
        """The seconds that a reading may take. `--wait 0` only means "do not queue", so it sets no limit."""
        return self.deadline - time.monotonic() if self.timeout_s else None

    def on_abandon(self, cleanup: Callable[[], None]) -> None:
        """Register a cleanup for `abandon`, before the step that it undoes. It may be called repeatedly."""
        self._cleanups.append(cleanup)

    def abandon(self) -> None:
        """Give up the request's grant and its place in the queue, wherever an exception interrupted it.

        A KeyboardInterrupt can come just before a `with` block or inside a `finally`, so those would leak.
        """
        for cleanup in reversed(self._cleanups):
            cleanup()

    def try_once(
        self,
        earlier: Sequence[QueueEntry] | None = None,
        *,
        explain: Detail = None,
        reread: bool = False,
    ) -> Wait[Granted | Blocked]:
        """Try for a grant without joining the queue.

        `earlier` is the waiters ahead of the request, by default the whole queue. `reread` forces a new
        reading, unless the hardware is simulated.
        """
        reading = self.readings.latest or (yield from self.first_reading())
        return (yield from self._claim_from(reading, earlier, explain))

    def check(self) -> Wait[Candidates]:
        """Return the request's candidates without trying for a grant. Raises `Unsatisfiable`."""
        reading = yield from self.first_reading()
        with self.store.claims() as claims:
            return self.take_snapshot(claims, reading, ()).candidates

    def try_with_latest(self, earlier: Sequence[QueueEntry]) -> Wait[Granted | None]:
        """Try for a grant from the latest reading. A waiter calls this while a slow reading is under way."""
        yield from ()
        return None

    def may_reuse(self, latest: Reading) -> bool:
        """Return whether the request may be granted from a recent reading, without taking a new one."""
        return False

    def first_reading(self) -> Wait[Reading]:
        """Return the reading that decides whether a new request is granted, queued or refused."""
        return self.readings.reading(since=0, limit_s=self._reading_limit_s)

    def assume_just_leased(self, claim_names: Iterable[str]) -> None:
        """Treat any use of these devices in the next seconds as left over from a job that has just ended."""
        self._last_leased.update(dict.fromkeys(claim_names, time.monotonic()))

    def _claim_from(
        self, reading: Reading, earlier: Sequence[QueueEntry] | None, explain: Detail
    ) -> Wait[Granted | Blocked]:
        self._collisions = 0
        while (outcome := self._try_claim(reading, earlier, explain)) is None:
            self._collisions += 1
            yield Sleep((), os.urandom(1)[0] / 255 * _LONGEST_PAUSE_S)
        return outcome

    def _try_claim(
        self, reading: Reading, earlier: Sequence[QueueEntry] | None, explain: Detail
    ) -> Granted | Blocked | None:
        """Choose and claim devices. Return None if the claim failed and should be tried again at once."""
        with self.store.claims(create=True, inventory=reading.inventory) as claims:
            snapshot = self.take_snapshot(
                claims, reading, self._clean_and_read_queue(claims) if earlier is None else earlier
            )
            placement = snapshot.placement() if self._collisions < _MOST_COLLISIONS else None
            self.log_decision(snapshot, reading, placement)
            if placement is None:
                return self._blocked(snapshot, reading, explain)
            held_grant = self._claim(claims, snapshot, placement)
            return Granted(held_grant, placement, reading) if held_grant else None

    def _clean_and_read_queue(self, claims: Claims) -> list[QueueEntry]:
        listing = self.store.listing()
        if is_empty(listing):
            return []
        clean_one_file(self.store, claims, listing, self.owner.id)
        return read_queue(self.store, listing=listing)

    def take_snapshot(self, claims: Claims, reading: Reading, earlier: Sequence[QueueEntry]) -> StoreSnapshot:
        """Return what is available to the request now. Raises `Unsatisfiable`."""
        parents = self._parent_lookup.find(claims)
        candidates = self._candidates.get(self.request, reading.inventory, parents, self.readings.plugins)
        snapshot = StoreSnapshot(self.store, claims, candidates, earlier)
        if self.readings.has_real_hardware:
            snapshot.discount_lingering_use(self._last_leased, reading.began)
        return snapshot

    def log_decision(self, snapshot: StoreSnapshot, reading: Reading, placement: Placement | None) -> None:
        """If debug messages are on, log why these devices were chosen, or why the request must wait."""
        if not is_logged(__name__):
            return
        from hwlease.engine.queue.decision_log import describe_decision

        lines = describe_decision(self.request, reading.inventory, self.readings.plugins, snapshot, placement)
        # A waiter tries again every few seconds, and would otherwise fill the log with the same lines.
        if lines != self._last_logged:
            self._last_logged = lines
            for line in lines:
                debug(__name__, f"request {self.owner.id}: {line}")

    def _claim(self, claims: Claims, snapshot: StoreSnapshot, placement: Placement) -> HeldGrant | None:
        parents = snapshot.candidates.parents
        grant = snapshot.grant_for(placement)
        if grant is None or not try_to_claim(claims, self.owner.id, grant, parents):
            return None
        held_grant = HeldGrant(self.store, claims, self.owner, self._time_limit_s(claims), grant)
        self.on_abandon(held_grant.release)
        try:
            held_grant.publish()
        except OSError as error:
            held_grant.release()
            if isinstance(error, FileNotFoundError) and self._deletions < _MOST_DELETIONS:
                # Someone has deleted the store or the new FIFO. The next attempt creates both again.
                self._deletions += 1
                return None
            self.store.fail(error)
        return held_grant

    def _time_limit_s(self, claims: Claims) -> float | None:
        """Return the lease's time limit, shortened if necessary so that it ends with the parent lease's.

        A nested lease keeps its devices after its parent ends. If it did not inherit the limit, a job that
        jumped the queue because of a short time limit could keep the devices for ever in a nested lease.
        """
        own_s, inherited_s = self.request.time_limit_s, self._parent_lookup.seconds_left(claims)
        if own_s is None or inherited_s is None:
            return inherited_s if own_s is None else own_s
        return min(own_s, inherited_s)

    def _blocked(self, snapshot: StoreSnapshot, reading: Reading, explain: Detail) -> Blocked:
        from hwlease.engine.queue import reasons

        return Blocked(
            wanted=reasons.describe_demand(snapshot) if explain else "",
            reason=reasons.describe_wait(snapshot) if explain else "",
            holders=reasons.describe_holders(snapshot) if explain == "holders" else "",
            blocked_from_outside=snapshot.is_blocked_from_outside,
            persistent_outside_mib=snapshot.persistent_outside_mib,
            candidates=snapshot.candidates,
            consulted=snapshot.consulted,
            reread_after_s=math.inf,
            retry_reads_hardware=False,
            depends_on_use=snapshot.depends_on_use,
        )
