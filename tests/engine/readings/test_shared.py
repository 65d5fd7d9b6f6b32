"""Readings that the processes of one user share."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import hwlease
from acme import card, install_plugin, plug_in
from hwlease._base import waits
from hwlease.engine.pool import Hardware, Service, make_request
from hwlease.engine.readings import shared
from slow_driver import Driver
from support import HWLEASE, until


@pytest.fixture
def driver(machine, monkeypatch):
    driver = Driver(machine, [card(index) for index in range(8)])
    machine.enter(monkeypatch)
    monkeypatch.syspath_prepend(machine.folder / "site")
    yield driver
    sys.modules.pop("plug_acme", None)


def states(inventory):
    return [device.state for device in inventory.devices]


def test_one_reading_serves_all_who_asked_before_it_began_and_nobody_who_asked_later(machine, driver):
    first = driver.start_held_reading(lambda: machine.start([HWLEASE, "ls"]))
    plug_in(machine, [card(index, memory_used_mib=9000 * (index == 7)) for index in range(8)])

    async def ask():
        tasks = [asyncio.ensure_future(hwlease.Pool().acquire_async()) for _ in range(7)]
        await asyncio.sleep(0)
        driver.let_readings_end()
        return await asyncio.gather(*tasks)

    leases = asyncio.run(ask())
    assert sorted(lease.devices[0].index for lease in leases) == list(range(7))
    assert first.wait() == 0
    assert driver.calls() == 2
    for lease in leases:
        lease.release()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_reader_that_is_killed_or_stopped_does_not_block_others(machine, driver, number):
    reader = driver.start_held_reading(lambda: machine.start([HWLEASE, "ls"]))
    reader.send_signal(number)
    driver.let_readings_end()
    assert states(hwlease.discover()) == ["free"] * 8


@pytest.mark.parametrize(
    ("variables", "free"), [({"ACME_VISIBLE_DEVICES": "1,2"}, 2), ({"SITE_CARDS": "/dev/other"}, 1)]
)
def test_a_recent_reading_does_not_serve_a_process_with_other_variables(
    machine, driver, monkeypatch, variables, free
):
    source = machine.folder / "site" / "plug_acme.py"
    source.write_text(source.read_text().replace("ACME_CARDS", "SITE_CARDS"))
    plug_in(machine, [card(0)], "/dev/other")
    machine.add_file("/delay", "0.6")
    hwlease.discover()
    machine.add_file("/delay", "0")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    cache = Hardware().cache_for(make_request())
    reading = waits.run(cache.reading(since=float("inf"), recent=True))
    assert states(reading.inventory).count("free") == free


def test_readings_are_private_and_a_folder_that_others_can_write_to_is_not_used(machine, driver):
    hwlease.discover()
    folder = Path(machine.environ["HWLEASE_DIR"], f"readings1.{os.geteuid()}")
    files = list(folder.iterdir())
    assert files and not any(path.stat().st_mode & 0o077 for path in (folder, *files))
    folder.chmod(0o777)
    assert hwlease.discover().links
    assert driver.calls("links") == 2


def test_damaged_files_cost_only_a_reading(machine, driver):
    hwlease.discover()
    for path in Path(machine.environ["HWLEASE_DIR"], f"readings1.{os.geteuid()}").iterdir():
        path.write_bytes(path.read_bytes()[:-40])
    assert [link.kind for link in hwlease.discover().links] == ["fabric"]


def test_links_are_asked_for_once_until_the_devices_change_or_doctor_asks(machine, driver):
    for _ in range(2):
        assert [link.kind for link in hwlease.discover().links] == ["fabric"]
    assert driver.calls("links") == 1
    plug_in(machine, [card(0), card(1)])
    hwlease.discover()
    assert driver.calls("links") == 2
    machine.ask("doctor")
    assert driver.calls("links") == 3


def test_links_are_asked_for_again_after_one_failure_but_not_after_two(machine, driver):
    no_links = machine.add_file("/no-links", "")
    assert not hwlease.discover().links
    no_links.unlink()
    assert hwlease.discover().links
    plug_in(machine, [card(0), card(1)])
    machine.add_file("/no-links", "")
    for _ in range(4):
        hwlease.discover()
    assert driver.calls("links") == 4


def test_one_slow_reading_serves_a_batchs_grants(machine, driver):
    machine.add_file("/delay", "0.6")
    assert machine.hwlease("batch", "--grid", "i=1,2,3,4,5,6,7,8,9", "--", "true", "{i}").returncode == 0
    assert driver.calls() == 1


def test_a_job_that_has_finished_is_no_outsider_in_a_recent_reading(machine, driver):
    job = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    plug_in(machine, [card(0), card(1)])
    service, request = Service(Hardware()), make_request(device_ids=[0])
    lease = service.acquire(request, 0)
    plug_in(machine, [card(0, pids=[job.pid], pid_memory_mib={job.pid: 9000}, memory_used_mib=9100), card(1)])
    machine.add_file("/delay", "0.6")
    hwlease.discover()
    job.communicate()
    lease.release()
    before = driver.calls()
    waits.run(service.wait_for_lease(request, 0, recent=True)).release()
    assert driver.calls() == before


def test_memory_without_an_owner_in_a_recent_reading_is_looked_at_again(machine, driver):
    plug_in(machine, [card(0)])
    service = Service(Hardware())
    lease = service.acquire(make_request(), 0)
    plug_in(machine, [card(0, memory_used_mib=9000)])
    hwlease.discover()
    plug_in(machine, [card(0)])
    lease.release()
    with waits.run(service.wait_for_lease(make_request(), 0, recent=True)) as again:
        assert again.devices[0].memory_used_mib == 0


def test_a_job_that_ends_during_a_newcomers_reading_does_not_let_it_pass_the_queue(machine, driver):
    plug_in(machine, [card(0), card(1)])
    lease = hwlease.Pool().acquire(device_ids=[1])
    plug_in(machine, [card(0), card(1, memory_used_mib=9000)])
    machine.queue("-n", "2")
    newcomer = driver.start_held_reading(lambda: machine.start([HWLEASE, "run", "--wait", "0", "--", "true"]))
    # The newcomer has looked at the leases once it waits for its probe.
    until(lambda: _is_asleep(newcomer.pid))
    lease.release()
    driver.let_readings_end()
    assert newcomer.wait() == 75
    assert "which came first" in newcomer.stderr.read()


def _is_asleep(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def test_the_timeout_limits_one_silence_and_not_the_sum_of_calls(machine):
    source = """
        import hwlease

        @hwlease.hookimpl
        def hwlease_detect():
            return hwlease.Detection(priority=60, evidence="a test")

        @hwlease.hookimpl
        def hwlease_enumerate(host):
            for _ in range(12):
                host.run(["sleep", "0.2"])
            return [hwlease.Device(index=0, name="X1", uuid="x")]
        """
    install_plugin(machine, "talkative", source)
    assert machine.backend("talkative", HWLEASE_PROBE_TIMEOUT="2")["status"] == "ok"


def test_a_reading_that_grew_old_while_its_reader_was_suspended_is_taken_again(machine, driver, monkeypatch):
    monkeypatch.setattr(shared, "RECENT_IF_SLOW_S", 0)
    plug_in(machine, [card(0), card(1)])
    wait = waits.start_now(Service(Hardware()).wait_for_lease(make_request(), 0))
    until(driver.calls)
    plug_in(machine, [card(0, memory_used_mib=9000), card(1)])
    with waits.run(wait) as lease:
        assert lease.devices[0].index == 1


@pytest.mark.parametrize("failure", ["raise hwlease.DriverError('a passing fault')", "os._exit(1)"])
def test_sensors_that_could_not_be_listed_are_asked_for_again(machine, driver, failure):
    with open(machine.folder / "site" / "plug_acme.py", "a") as plugin:
        plugin.write(f"""
@hwlease.hookimpl
def hwlease_energy(host):
    if host.exists("/no-sensors"):
        {failure}
    return [hwlease.Sensor(id="acme0", name="board", method="counter", path="/energy", devices=[0])]
""")
    readings = Hardware().cache_for(make_request())

    def sensors():
        return waits.run(readings.reading(time.monotonic(), recent=True)).inventory.sensors

    fault = machine.add_file("/no-sensors", "")
    assert not sensors()
    fault.unlink()
    assert sensors()
