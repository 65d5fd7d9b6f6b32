"""Energy that others may have used is `shared_j`."""

import json
import os
import subprocess
import sys

import pytest

import hwlease
from engine.energy.rigs import ACME, Acme, Zone, counter
from hwlease._base import waits
from hwlease._base.fork_server import ForkServer
from hwlease.engine.energy import job_meter
from hwlease.engine.energy.plan import plan
from hwlease.framework.discovery import discover_all
from hwlease.framework.manager import Plugins
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions
from support import until

OUTSIDER = os.getppid()


def cards(host, *devices):
    """Describe two cards, each with the given fields. Their counters are read often."""
    sensors = counter(0, interval_s=0.05), counter(1, interval_s=0.05)
    devices = [{"index": index, "uuid": f"acme-{index}", **fields} for index, fields in enumerate(devices)]
    draft = host.add_file("/acme/new.json", json.dumps({"devices": devices, "sensors": sensors}))
    draft.replace(draft.with_name("card.json"))


def scopes(energy):
    return [sensor.scope for sensor in energy.sensors]


@pytest.fixture
def started_meter(host, monkeypatch):
    """`started_meter(cpus)` returns the running JobMeter of a lease on all devices."""
    monkeypatch.setattr(job_meter, "START_TIMEOUT_S", 60)
    monkeypatch.setattr(job_meter, "END_TIMEOUT_S", 60)
    Acme(host, devices=(), readings={"acme:0": 0, "acme:1": 0})
    forker = ForkServer()

    def start(cpus=()):
        plugins, probes = Plugins(host.environ, ACME), ProbeCache(forker)
        inventory = waits.run(discover_all(plugins, probes, ReadOptions(sensors=True)))
        meter = job_meter.JobMeter(plan(plugins, inventory, inventory.devices, True, cpus), probes)
        meter.start()
        return meter

    yield start
    forker.close()


@pytest.mark.parametrize("use", [{"pids": [OUTSIDER]}, {"memory_used_mib": 40_000}])
def test_a_device_that_is_busy_at_the_start_is_shared(host, started_meter, use):
    cards(host, use, {})
    assert scopes(started_meter().finish()) == ["shared", "lease"]


def test_a_device_is_shared_once_an_outside_process_arrives(host, started_meter):
    cards(host, {}, {})
    meter = started_meter()
    cards(host, {"pids": [os.getpid(), OUTSIDER]}, {"pids": [os.getpid()]})
    sampler = meter._sampler
    until(lambda: sampler.used_from_outside(meter._start, sampler.snapshot()))
    cards(host, {}, {})
    assert scopes(meter.finish()) == ["shared", "lease"]


def test_an_outside_process_is_seen_on_the_right_card_after_an_earlier_card_is_lost(host, started_meter):
    first, second = {"pci": "0000:01:00.0"}, {"pci": "0000:02:00.0"}
    cards(host, first, second)
    meter = started_meter()
    cards(host, second | {"pids": [OUTSIDER]})
    sampler = meter._sampler
    until(lambda: sampler.used_from_outside(meter._start, sampler.snapshot()))
    assert scopes(meter.finish()) == ["lease", "shared"]


def test_a_meter_tells_the_processes_of_its_lease_from_others(host, monkeypatch):
    monkeypatch.setenv("HWLEASE_DEVICES", "acme-0,acme-1")
    monkeypatch.setenv("HWLEASE_ID", "ours")
    Acme(host, readings={"acme:0": 0, "acme:1": 0})
    # This stands for another rank of the job. Its parent exits, so only its variable ties it to the lease.
    rank = "import os, sys; os.fork() and os._exit(0); print(os.getpid(), flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", rank], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        pid = int(parent.stdout.readline())
        os.waitid(os.P_PID, parent.pid, os.WEXITED | os.WNOWAIT)
        cards(host, {"pids": [OUTSIDER]}, {"pids": [os.getpid(), pid]})
        with hwlease.Meter(plugins=ACME) as meter, meter.window() as window:
            assert scopes(window) == ["shared", "lease"]


@pytest.mark.parametrize(("job_cpu_s", "scope"), [(100, "lease"), (40, "shared")])
def test_a_package_on_which_others_ran_is_shared(host, started_meter, job_cpu_s, scope):
    def show_busy(seconds):
        ticks = seconds * os.sysconf("SC_CLK_TCK")
        host.add_file("/proc/stat", f"cpu  9 9 9 9\ncpu0 {ticks} 0 0 77\ncpu1 0 0 {ticks} 77\nintr 5\n")

    host.add_file("/sys/devices/system/cpu/online", "0-1")
    Zone(host, "intel-rapl:0", "package-0")
    show_busy(1000)
    meter = started_meter(cpus=(0, 1))
    show_busy(1050)
    assert scopes(meter.finish(job_cpu_s)) == [scope]
