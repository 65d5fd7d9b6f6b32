"""A waiter far back in a long queue wakes less often."""

import os
import time

from hwlease.engine.store import queue_entries
from hwlease.engine.store.directory import Store, new_id
from hwlease.engine.store.model import HOST, Demand, Owner, WaiterRecord


def test_a_waiter_that_ticks_slowly_may_be_as_late_as_any_other():
    store = Store(os.environ)
    store.create()
    demand = Demand(0, (), HOST, 0, frozenset(), HOST, allow_busy=False, may_backfill=False)
    owner = Owner(new_id(), None, os.getpid(), ("true",), time.time())
    own = queue_entries.OwnQueueEntry(store, WaiterRecord(owner, os.geteuid(), demand, {}, "", False, ()), [])
    own.publish()
    for waiters_ahead, tick_s in ((100, 3), (0, 1)):
        own.note_waiters_ahead(waiters_ahead)
        own.tick()
        due = time.time() + own.next_tick_s
        assert tick_s - 1 < own.next_tick_s <= tick_s
        assert round(store.stat(own.entry.fifo_name).st_mtime + queue_entries.STALE_S - due) == 2
        assert queue_entries.waiter_state(store, owner.id) == "waiting"
    own.close()
