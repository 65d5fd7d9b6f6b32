"""The order of the queue while waiters and newcomers have read the hardware at different times."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

import hwlease
from acme import card, plug_in
from hwlease._base import waits
from hwlease.engine.pool import Hardware, Service, make_request
from hwlease.engine.queue import driver_acquisition, passing, snapshot, waiting
from slow_driver import Driver

BUSY = {"memory_used_mib": 9000}


@pytest.fixture
def service(machine, monkeypatch):
    Driver(machine, [card(0), card(1)])
    machine.enter(monkeypatch)
    monkeypatch.syspath_prepend(machine.folder / "site")
    monkeypatch.setattr("hwlease.engine.store.queue_entries.STALE_S", 600)
    monkeypatch.setattr(driver_acquisition, "_REREAD_BUSY_S", 0.01)
    monkeypatch.setattr(waiting, "_FIRST_REREAD_S", 0.01)
    with closing(Hardware(single_threaded=True)) as hardware:
        yield Service(hardware)
    sys.modules.pop("plug_acme", None)


def queued(service, **request):
    """Return a request's wait once it has joined the queue. It looks at nothing more unless it is run."""
    reasons = []
    wait = service.wait_for_lease(make_request(**request), 50, reasons.append)
    sleep = next(wait)
    while not reasons:
        sleep = wait.send(waits.poll_readable(*sleep))
    for lock in Path(service.store.path).glob("*/*.lock"):  # Others would wait 3 s for its next reading.
        lock.unlink()
    return closing(wait)


def newcomer(service):
    return Service(service.hardware)


@pytest.mark.parametrize("request_", [{}, {"device_ids": [0]}, {"memory": "1G"}])
def test_a_waiter_that_has_not_yet_noticed_an_outsiders_end_keeps_its_turn(machine, service, request_):
    plug_in(machine, [card(0), card(1, **BUSY)])
    with queued(service, devices=2):
        newcomer(service).acquire(make_request(**request_), 0).release()
        plug_in(machine, [card(0), card(1)])
        with pytest.raises(hwlease.Timeout, match="which came first"):
            newcomer(service).acquire(make_request(**request_), 0)


def test_a_waiter_that_never_notices_is_passed_even_by_one_that_asks_the_same(machine, service, monkeypatch):
    monkeypatch.setattr(passing, "_TIME_TO_NOTICE_S", 0.1)
    plug_in(machine, [card(0, **BUSY)])
    with queued(service):
        plug_in(machine, [card(0)])
        newcomer(service).acquire(make_request(), 50).release()


def test_memory_that_a_finished_job_still_shows_lets_no_newcomer_pass(machine, service, monkeypatch):
    lease = service.acquire(make_request(device_ids=[1]), 0)
    with queued(service, devices=2):
        plug_in(machine, [card(0), card(1, **BUSY)])
        lease.release()
        with pytest.raises(hwlease.Timeout, match="which came first"):
            newcomer(service).acquire(make_request(), 0)
        monkeypatch.setattr(snapshot, "_DRIVER_LAG_S", 0.1)
        newcomer(service).acquire(make_request(), 50).release()
