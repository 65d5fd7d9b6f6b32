"""How the first waiter knows that it is still first, without listing the store's files again.

Users take turns, so a new waiter may join ahead of others. The new waiter locks the `arrival` marker before
it joins. If it joins at the back, it unlocks the marker at once, and otherwise after `TRUSTED_S`. So if the
marker is unlocked, nobody has joined ahead of anyone during the last `TRUSTED_S`.
"""

from __future__ import annotations

import math
import time

from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import Store

TRUSTED_S = 3.0
"""How long the first waiter may rely on its last listing of the queue, while the marker is unlocked."""
_MARKER = "arrival"


class Arrival:
    """A new waiter's lock on the `arrival` marker, which tells the first waiter to list the queue again."""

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
    """Return whether a new waiter may have joined ahead of others since `listed_at`, a monotonic time."""
    with store.claims() as claims:
        return claims.marker_is_locked(_MARKER) or time.monotonic() > listed_at + TRUSTED_S
