"""Requests while a driver fails, or devices fail and come back."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import hwlease
from acme import card, install_plugin, plug_in
from hwlease._base import waits
from hwlease.engine.pool import Hardware, Service, make_request
from hwlease.engine.queue import driver_acquisition, own_outage, waiting
from hwlease.engine.readings import shared
from hwlease.engine.store.format1 import read_waiter
from hwlease.engine.store.queue_entries import read_queue
from slow_driver import Driver
from support import until


@pytest.fixture
def driver(machine, monkeypatch):
    """One card, and waiters in this process that look at the hardware every few milliseconds."""
    driver = Driver(machine, [card(0)])
    machine.enter(monkeypatch)
    monkeypatch.syspath_prepend(machine.folder / "site")
    for name in ("_REREAD_BUSY_S", "_REREAD_UNHEALTHY_S", "_REREAD_S", "_SECOND_TRY_AFTER_S"):
        monkeypatch.setattr(driver_acquisition, name, 0.01)
    monkeypatch.setattr(waiting, "_FIRST_REREAD_S", 0.01)
    yield driver
    sys.modules.pop("plug_acme", None)


@pytest.fixture
def queue(driver):
    """Return a function that makes a request in a thread, and returns its future once it is in the queue."""
    with ThreadPoolExecutor(4) as threads:

        def queue(name, **request):
            future = threads.submit(hwlease.Pool().acquire, name=name, timeout=50, **request)
            until(lambda: name in reasons())
            return future

        yield queue


def reasons():
    return {waiter.name: waiter.reason for waiter in hwlease.Pool().status().waiting}


def test_waiters_sit_out_an_outage_say_why_and_keep_their_order(machine, driver, queue):
    holder = hwlease.Pool().acquire()
    first, second = queue("first"), queue("second", memory="10G")
    plug_in(machine, "Unknown Error")
    until(lambda: "Unknown Error" in reasons()["first"])
    holder.release()
    failures = driver.calls()
    until(lambda: driver.calls() > failures + 5)
    plug_in(machine, [card(0)])
    with first.result():
        assert list(reasons()) == ["second"]
    second.result().release()


def test_a_job_that_waits_is_told_when_the_driver_fails(machine, driver):
    holder, waiter = hwlease.Pool().acquire(), machine.queue()
    plug_in(machine, "Unknown Error")
    hwlease.discover()
    holder.release()
    assert "the driver has failed (acme: Unknown Error)" in waiter.stderr.readline()
    plug_in(machine, [card(0)])
    assert waiter.stdout.readline()


@pytest.mark.parametrize("at_first", [[card(0), card(1, healthy=False)], [card(0)]])
def test_a_card_that_recovers_or_comes_back_is_noticed(machine, queue, at_first):
    plug_in(machine, at_first)
    with hwlease.Pool().acquire():
        waiter = queue("waiter")
        plug_in(machine, [card(0), card(1)])
        with waiter.result() as lease:
            assert lease.devices[0].index == 1


def test_a_waiter_whose_card_has_failed_waits_for_it_and_lets_others_pass(machine, queue, monkeypatch):
    monkeypatch.setattr(waiting, "_SHORT_FAULT_S", 0)
    plug_in(machine, [card(0), card(1)])
    with hwlease.Pool().acquire():
        both = queue("both", devices=2)
        plug_in(machine, [card(0), card(1, healthy=False, fault="overheated")])
        until(lambda: "overheated" in reasons()["both"])
    hwlease.Pool().acquire(timeout=50).release()
    plug_in(machine, [card(0), card(1)])
    both.result().release()


def queue_in_a_container(machine, queue, monkeypatch):
    """Queue a request called "cut off", which reads its card from /dev/container."""
    plug_in(machine, [card(0)], "/dev/container")
    with monkeypatch.context() as patch:
        patch.setenv("ACME_CARDS", "/dev/container")
        return queue("cut off")


def test_a_waiter_whose_driver_fails_for_it_alone_does_not_block_others(machine, queue, monkeypatch):
    monkeypatch.setattr(own_outage, "_TIME_TO_REPORT_S", 0)
    with hwlease.Pool().acquire():
        cut_off = queue_in_a_container(machine, queue, monkeypatch)
        plug_in(machine, "Unknown Error", "/dev/container")
        until(lambda: "Unknown Error" in reasons()["cut off"])
    hwlease.Pool().acquire(timeout=50).release()
    plug_in(machine, [card(0)], "/dev/container")
    cut_off.result().release()


def test_a_waiter_passes_an_earlier_one_for_which_the_driver_stays_broken(machine, queue, monkeypatch):
    monkeypatch.setattr(waiting, "_RECHECK_OUTAGE_S", 0.05)
    with hwlease.Pool().acquire():
        cut_off = queue_in_a_container(machine, queue, monkeypatch)
        behind = queue("behind")
        plug_in(machine, "Unknown Error")
        plug_in(machine, "Unknown Error", "/dev/container")
        until(lambda: all("Unknown Error" in reason for reason in reasons().values()))
    monkeypatch.setattr(own_outage, "_TIME_TO_REPORT_S", 0)
    plug_in(machine, [card(0)])
    behind.result().release()
    plug_in(machine, [card(0)], "/dev/container")
    cut_off.result().release()


def test_a_request_that_joins_during_an_outage_costs_no_waiter_its_place(machine, driver, queue, monkeypatch):
    service = Service(Hardware())
    holder, first = service.acquire(make_request(), 0), queue("first", memory="10G")
    plug_in(machine, "Unknown Error")
    until(lambda: "Unknown Error" in reasons()["first"])
    with ThreadPoolExecutor(1) as thread:
        # This service's last reading shows that the card is leased, so the request joins without a new one.
        later = thread.submit(service.acquire, make_request(name="later"), 50)
        until(lambda: "Unknown Error" in reasons().get("later", ""))
        failures = driver.calls()
        until(lambda: driver.calls() > failures)  # The first waiter has finished its last look at the queue.
        monkeypatch.setattr(own_outage, "_TIME_TO_REPORT_S", 0)
        until(lambda: driver.calls() > failures + 3)
        records = [read_waiter(service.store, entry.id) for entry in read_queue(service.store)]
        holder.release()
        plug_in(machine, [card(0)])
        first.result().release()
        later.result().release()
    assert not any(record.blocked_from_outside for record in records)


def test_a_first_reading_is_tried_twice(machine, driver):
    machine.add_file("/fail-once", "")
    hwlease.Pool().acquire().release()
    plug_in(machine, "Unknown Error")
    before = driver.calls()
    with pytest.raises(hwlease.Unsatisfiable, match="Unknown Error"):
        hwlease.Pool().acquire()
    assert driver.calls() == before + 2


def test_a_hung_driver_does_not_hold_a_waiter_beyond_its_timeout(machine, driver, monkeypatch):
    monkeypatch.setenv("HWLEASE_PROBE_TIMEOUT", "1h")
    pool = hwlease.Pool()
    with pool.acquire():
        driver.hold_readings()
        with pytest.raises(hwlease.Timeout):
            pool.acquire(timeout=0.3)


def test_a_freed_card_is_taken_while_the_next_slow_reading_is_under_way(machine, driver, monkeypatch):
    monkeypatch.setattr(shared, "RECENT_IF_SLOW_S", 600)
    monkeypatch.setattr(driver_acquisition, "_REREAD_S", 0)  # The waiter reads as soon as it has joined.
    holder = hwlease.Pool().acquire()
    machine.add_file("/delay", "0.6")
    with ThreadPoolExecutor(1) as thread:
        before = driver.calls()
        waiter = thread.submit(hwlease.Pool().acquire, timeout=50)
        until(lambda: driver.calls() > before + 1)
        driver.hold_readings()
        holder.release()
        waiter.result().release()


def test_those_who_wait_behind_another_request_are_told_of_an_outage_too(machine, driver, queue):
    holder, first, told = hwlease.Pool().acquire(), queue("first"), {"second": [], "third": []}
    with ThreadPoolExecutor(2) as threads:

        def run(name):
            Service(Hardware()).acquire(make_request(name=name), 50, told[name].append).release()

        for name, messages in told.items():
            threads.submit(run, name)
            until(lambda messages=messages: messages)
        plug_in(machine, "Unknown Error")
        until(lambda: all("Unknown Error" in messages[-1] for messages in told.values()))
        plug_in(machine, [card(0)])
        holder.release()
        first.result().release()


def test_a_hung_driver_does_not_hold_a_batchs_next_job_beyond_its_timeout(machine, driver, monkeypatch):
    monkeypatch.setenv("HWLEASE_PROBE_TIMEOUT", "1h")
    monkeypatch.setattr(driver_acquisition, "_LATE_READING_S", 0)
    service = Service(Hardware())
    service.acquire(make_request(), 0).release()
    shutil.rmtree(service.store.path)  # This takes the recent reading away.
    driver.hold_readings()
    with pytest.raises(hwlease.Timeout, match="the driver has not answered"):
        waits.run(service.wait_for_lease(make_request(), 0.1, recent=True))


def test_another_vendors_failure_is_not_asked_for_again_for_each_job_of_a_batch(machine, driver, monkeypatch):
    monkeypatch.setattr(shared, "RECENT_S", 50)
    source = """
        import hwlease

        @hwlease.hookimpl
        def hwlease_detect():
            return hwlease.Detection(priority=30, evidence="a test")

        @hwlease.hookimpl
        def hwlease_enumerate(host):
            with open(host.path("/calls"), "a") as log:
                print("broken", file=log)
            raise hwlease.DriverError("broken")

        @hwlease.hookimpl
        def hwlease_visible_env():
            return {}
    """
    install_plugin(machine, "broken", source)
    service = Service(Hardware())
    for is_continued in (False, True, True):
        waits.run(service.wait_for_lease(make_request(), 0, recent=is_continued)).release()
    assert driver.calls("broken") == 1


def test_a_batch_does_not_wait_for_an_outage_that_is_over(machine, driver):
    service = Service(Hardware())
    service.acquire(make_request(), 0).release()
    machine.add_file("/fail-once", "")
    assert not hwlease.discover().devices
    waits.run(service.wait_for_lease(make_request(), 0, recent=True)).release()
