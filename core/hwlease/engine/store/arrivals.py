"""How the first waiter knows that nobody has gone ahead of it, without listing a long queue again.

A new waiter locks a marker before it joins the queue. If it finds itself at the back, it unlocks the marker
at once. If it has gone ahead of others, it keeps the marker locked for `TRUSTED_S`, by which time every
listing from before its arrival has expired. So a recent listing is still valid if the marker is unlocked.
"""

from __future__ import annotations

import math
import time

from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store

TRUSTED_S = 3.0
"""How long a listing may be relied on. The first waiter lists the queue more often than this anyway."""
_MARKER = "arrival"


class Arrival:
    """One waiter's lock on the marker."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._claims: Claims | None = None
        self._until = math.inf

    def announce(self) -> None:
        """Lock the marker. Call this before the waiter joins the queue."""
        self._claims = self._store.claims(create=True)
        self._claims.lock_marker(_MARKER)

    def note_joined(self, is_last: bool) -> None:
        self._until = time.monotonic() + TRUSTED_S
        if is_last:
            self.end()

    def end_if_due(self) -> None:
        if time.monotonic() > self._until:
            self.end()

    def end(self) -> None:
        if self._claims:
            self._claims.close()
            self._claims = None


def may_have_been_passed(store: Store, listed_at: float) -> bool:
    """Return whether a waiter may have joined ahead of others since a listing at this monotonic time."""
    with store.claims() as claims:
        return claims.marker_is_locked(_MARKER) or time.monotonic() > listed_at + TRUSTED_S
