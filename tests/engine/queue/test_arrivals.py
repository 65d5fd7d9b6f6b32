"""Which of the sleeping waiters takes a freed device, whichever of them wakes first."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from hwlease.engine.pool import Hardware, Service, make_request
from hwlease.engine.queue import waiting
from hwlease.engine.store import arrivals, queue_entries


@pytest.fixture
def service(sim, monkeypatch):
    sim.environ["HWLEASE_SIMULATE"] = "1"
    sim.enter(monkeypatch)
    monkeypatch.setattr(queue_entries, "STALE_S", 600)
    monkeypatch.setattr(arrivals, "TRUSTED_S", 600)
    return Service(Hardware())


def queued(service):
    """Return the wait of a request that is asleep in the queue."""
    wait = service.wait_for_lease(make_request(), 600)
    next(wait)
    return closing(wait)


def is_granted_on_waking(wait):
    try:
        wait.send([-1])
    except StopIteration as finished:
        finished.value.release()
        return True
    return False


def test_a_hand_off_does_not_list_the_queue(service, monkeypatch):
    holder = service.acquire(make_request(), 0)
    with queued(service) as first, queued(service):
        holder.release()
        monkeypatch.setattr(service.store, "listing", lambda: pytest.fail("the store was listed"))
        assert is_granted_on_waking(first)


@pytest.mark.parametrize("trusted_s", [600, 0], ids=["just now", "long ago"])
def test_a_waiter_that_was_passed_while_it_slept_gives_way(service, monkeypatch, trusted_s):
    monkeypatch.setattr(arrivals, "TRUSTED_S", trusted_s)
    holder = service.acquire(make_request(), 0)
    with queued(service) as passed:
        monkeypatch.setattr(waiting, "place_for", lambda *_: 1)
        with queued(service) as ahead:
            assert not is_granted_on_waking(ahead)
            holder.release()
            assert not is_granted_on_waking(passed)
            assert is_granted_on_waking(ahead)
        assert is_granted_on_waking(passed)


def test_waiters_that_were_held_up_together_keep_their_order(service, monkeypatch):
    holder = service.acquire(make_request(), 0)
    with queued(service) as first, queued(service) as second:
        holder.release()
        for fifo in Path(service.store.path).glob("wait1.*"):
            os.utime(fifo, (-1000, -1000))
        with monkeypatch.context() as stalled:
            stalled.setattr(queue_entries.OwnQueueEntry, "next_tick_s", -1000)
            assert not is_granted_on_waking(second)
            assert not is_granted_on_waking(first)
        assert not is_granted_on_waking(second)
        assert is_granted_on_waking(first)
