"""A request's wait limit, while the driver is slow or hangs during its first reading."""

import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import hwlease
from acme import card, install_plugin
from hwlease._base import waits
from hwlease.engine.pool import Hardware, Service, make_request
from hwlease.engine.readings import wait_limit
from hwlease.engine.readings.shared import SharedBackend
from slow_driver import Driver
from support import until

HUNG = """
    import subprocess
    import hwlease

    @hwlease.hookimpl
    def hwlease_detect():
        return hwlease.Detection(priority={priority}, evidence="a test")

    @hwlease.hookimpl
    def hwlease_enumerate(host):
        tool = subprocess.Popen(["/bin/sleep", "600"])
        with open(host.path("/tool"), "w") as file:
            print(tool.pid, file=file)
        tool.wait()

    @hwlease.hookimpl
    def hwlease_visible_env():
        return dict()
"""


@pytest.fixture
def driver(machine, monkeypatch):
    driver = Driver(machine, [card(0)])
    machine.enter(monkeypatch)
    monkeypatch.syspath_prepend(machine.folder / "site")
    monkeypatch.setenv("HWLEASE_PROBE_TIMEOUT", "1h")
    yield driver
    for name in ("plug_acme", "plug_hung"):
        sys.modules.pop(name, None)


def give_up_once(monkeypatch, condition):
    """End a driver's time beyond the limit when a condition holds, and not after seconds."""

    def patient_until(backend, _began):
        return 0 if condition(backend._name) else time.monotonic() + 0.01

    monkeypatch.setattr(wait_limit, "_patient_until", patient_until)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_early_as_run_does():
    hardware, request = Hardware(), make_request()
    hardware.start_reading(request, 0.01)
    Service(hardware).acquire(request, 0.01)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: hwlease.Pool().acquire(timeout=0.01),
        lambda: asyncio.run(hwlease.Pool().acquire_async(timeout=0.01)),
        start_early_as_run_does,
    ],
    ids=["acquire", "asyncio", "run"],
)
def test_the_limit_ends_a_first_reading_that_hangs(driver, monkeypatch, ask):
    give_up_once(monkeypatch, lambda _: True)
    driver.hold_readings()
    with pytest.raises(hwlease.Timeout, match="the acme driver or its tool has not answered"):
        ask()


def test_the_limit_of_an_executor_ends_a_first_reading_that_hangs(driver, monkeypatch):
    give_up_once(monkeypatch, lambda _: True)
    driver.hold_readings()
    with hwlease.Executor(timeout=0.01) as executor:
        assert isinstance(executor.submit(int).exception(), hwlease.Timeout)


@pytest.mark.parametrize("priority", [30, 90])
def test_a_hung_tool_is_killed_and_only_a_vendor_that_outranks_it_serves(
    machine, driver, monkeypatch, priority
):
    install_plugin(machine, "hung", HUNG.format(priority=priority))
    pid_file, pool = machine.add_file("/tool", ""), hwlease.Pool()
    give_up_once(monkeypatch, lambda name: name == "hung" and pid_file.read_text())
    if priority < 60:
        pool.acquire(timeout=0.01).release()
    else:
        with pytest.raises(hwlease.Timeout, match="the hung driver"):
            pool.acquire(timeout=0.01)
    until(lambda: has_ended(int(pid_file.read_text())))


def test_a_request_that_gives_up_does_not_fail_another_that_shares_its_reading(driver, monkeypatch):
    began = []
    give_up_once(monkeypatch, lambda _: began)
    with ThreadPoolExecutor(2) as threads:
        hasty = driver.start_held_reading(lambda: threads.submit(hwlease.Pool().acquire, timeout=0.01))
        patient = threads.submit(hwlease.Pool().acquire)
        began.append(True)
        assert isinstance(hasty.exception(), hwlease.Timeout)
        driver.let_readings_end()
        patient.result().release()


def test_a_limit_of_zero_waits_for_the_driver(driver, monkeypatch):
    give_up_once(monkeypatch, lambda _: True)
    hwlease.Pool().acquire(timeout=0).release()
    hwlease.Pool().try_acquire().release()


def test_a_free_card_is_granted_although_the_reading_outlasts_a_short_limit(machine, driver, monkeypatch):
    monkeypatch.setattr(wait_limit, "_SILENCE_S", 50)
    machine.add_file("/delay", "0.05")
    hwlease.Pool().acquire(timeout=0.01).release()


@pytest.mark.parametrize(
    ("limit_s", "answered_after_s", "last_took_s", "allowed_s"),
    [(1, 0, 0, 5), (8, 0, 0, 8), (1, 3, 0, 14), (1, 0, 7, 14), (1, 15, 0, 20), (60, 15, 7, 60)],
)
def test_a_driver_that_works_gets_more_time(monkeypatch, limit_s, answered_after_s, last_took_s, allowed_s):
    for module in (wait_limit, waits):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 100))
    backend = SimpleNamespace(answered_at=100 + answered_after_s, last_took_s=last_took_s)
    wait = wait_limit.within_limit((waits.Sleep((), None) for _ in range(1)), backend, limit_s)
    assert next(wait).seconds == allowed_s


def test_other_processes_learn_that_a_slow_driver_answers(driver):
    entry_point = Hardware().plugins.loaded["acme"].entry_point
    reader, other = SharedBackend(entry_point, os.environ), SharedBackend(entry_point, os.environ)
    before = time.monotonic()
    assert other.answered_at < before
    reader.note_answer()
    assert other.answered_at >= before
