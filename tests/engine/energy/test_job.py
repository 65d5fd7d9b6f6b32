"""Which sensors measure a job, and what its report says."""

import json
import os
import pickle
import signal
import sys
import threading

import pytest

from engine.energy.rigs import ACME, INTEL_RANGE, Acme, Zone, counter, joules, open_descriptors, power
from hwlease import Cpu, Cpus, Device, Inventory, Sensor
from hwlease._base import waits
from hwlease._base.fork_server import ForkServer
from hwlease.engine.energy import job_meter as job
from hwlease.engine.energy.job_meter import JobMeter
from hwlease.engine.energy.plan import plan
from hwlease.engine.energy.result import Energy, SensorEnergy
from hwlease.framework.discovery import discover_all
from hwlease.framework.manager import Plugins
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions
from support import until

TWO_SOCKETS = Cpus(layout=tuple(Cpu(id=n, core=n, package=n // 2) for n in range(4)), allowed=range(4))


def device(index, part=None):
    return Device(
        backend="acme", key=f"{index}/{part}", index=index, part=part, pci=f"0000:0{index}:00.0", name="X"
    )


def sensor(name, **fields):
    return Sensor(backend="acme", id=name, name=name, method="counter", **fields)


def planned(host, sensors, devices=(), leased=(), exclusive=True, cpus=()):
    inventory = Inventory(devices=tuple(devices), cpus=TWO_SOCKETS, sensors=tuple(sensors), backends=())
    return plan(Plugins(host.environ, ACME), inventory, leased, exclusive, cpus)


def scopes(*arguments, **options):
    return {each.id: scope for each, scope in planned(*arguments, **options).scopes.items()}


def test_a_package_is_shared_unless_the_lease_holds_all_its_cpus(host):
    sensors = [sensor("p0", package=0), sensor("p1", package=1), sensor("psys", in_total=False)]
    assert scopes(host, sensors, cpus=[0, 1, 2]) == {"p0": "lease", "p1": "shared", "psys": "shared"}
    assert set(scopes(host, sensors).values()) == {"shared"}


def test_a_device_is_shared_unless_the_lease_has_all_that_its_sensor_covers(host):
    devices = [device(0), device(1), device(2), device(3, "a"), device(3, "b"), device(4, "a")]
    sensors = [sensor("card", devices=[0]), sensor("board", devices=[1, 2]), sensor("sliced", devices=[3])]
    sensors.append(sensor("lone slice", devices=[4]))

    def of(*positions, exclusive=True):
        return scopes(host, sensors, devices, [devices[position] for position in positions], exclusive)

    assert of() == {}
    assert of(0) == {"card": "lease"}
    assert of(0, exclusive=False) == {"card": "shared"}
    assert (of(1), of(1, 2)) == ({"board": "shared"}, {"board": "lease"})
    assert (of(3), of(3, 4)) == ({"sliced": "shared"}, {"sliced": "shared"})
    assert of(5) == {"lone slice": "shared"}


def test_without_readable_sensors_nothing_is_started_and_each_part_has_its_reason(host):
    sensors = [sensor("p0", package=0, fault="denied"), sensor("core", in_total=False, fault="denied")]
    meter = JobMeter(pickle.loads(pickle.dumps(planned(host, sensors, [device(0)], [device(0)]))), None)
    threads = threading.active_count()
    meter.start()
    assert threading.active_count() == threads
    energy = meter.finish()
    assert energy.missing == ("p0 (p0): denied", "acme device 0: no sensor for this device")
    assert energy.summary() == "energy not measured (denied)"
    assert pickle.loads(pickle.dumps(energy)) == energy


def test_importing_the_plan_does_not_import_the_sampler(host):
    program = "import sys, hwlease.engine.energy.plan; print(*(m for m in sys.modules if '.energy.' in m))"
    assert set(host.python(program).split()) == {"hwlease.engine.energy.plan", "hwlease.engine.energy.result"}


@pytest.fixture(scope="module")
def forker():
    server = ForkServer()
    yield server
    server.close()


@pytest.fixture
def job_meter(host, forker):
    def on_device_0():
        plugins = Plugins(host.environ, ACME)
        inventory = waits.run(discover_all(plugins, ProbeCache(forker), ReadOptions(sensors=True)))
        return JobMeter(plan(plugins, inventory, inventory.devices[:1], True, ()), ProbeCache(forker))

    return on_device_0


@pytest.fixture
def long_timeouts(monkeypatch):
    """Lengthen the timeouts, so that a slow answer on a busy machine is not taken for a hung sensor."""
    monkeypatch.setattr(job, "START_TIMEOUT_S", 60)
    monkeypatch.setattr(job, "END_TIMEOUT_S", 60)


def test_a_job_gets_its_own_devices_and_the_packages(host, package, job_meter, long_timeouts):
    acme = Acme(host, counter(0), counter(1), readings={"acme:0": 100, "acme:1": 100})
    meter = job_meter()
    meter.start()
    held = open_descriptors()
    acme.show({"acme:0": 350, "acme:1": 999})
    package.advance(40)
    os.kill(int(acme.calls[-1][0]), signal.SIGTERM)  # as a batch system does to every process of a job
    energy = meter.finish()
    assert (energy.total_j, energy.lease_j, energy.shared_j, energy.complete) == (290, 250, 40, True)
    assert energy.summary() == "energy 290.0 J (40.0 J shared)"
    assert open_descriptors() < held


@pytest.mark.parametrize("failure", ["hang", "crash", "raise"])
def test_a_failing_driver_affects_only_its_own_sensors(host, package, job_meter, monkeypatch, failure):
    monkeypatch.setattr(job, "END_TIMEOUT_S", 1.5)
    Acme(host, counter(0), readings=failure)
    package.advance(1)
    meter = job_meter()
    meter.start()
    package.wait_until_sampled(meter)
    package.advance(40)
    energy = meter.finish()
    assert joules(energy) == {"acme:0": None, "intel-rapl:0": 40}
    assert energy.missing[0].startswith("acme:0")
    assert not energy.complete


def test_a_job_does_not_wait_for_its_first_power_sample(host, job_meter, long_timeouts):
    acme = Acme(host, power(0, interval_s=30), readings="hang")
    meter = job_meter()
    meter.start()
    until(lambda: acme.calls)
    acme.show({"acme:0": 100})
    energy = meter.finish()
    assert energy.total_j > 0 and energy.sensors[0].fault is None
    assert "estimated" in energy.summary()


def test_a_meter_that_cannot_fork_or_never_starts_gives_the_reason(host):
    class Exhausted:
        def start(self, *_, **__):
            raise BlockingIOError(11, "Resource temporarily unavailable")

    its_plan = planned(host, [sensor("p0", package=0)])
    meter = JobMeter(its_plan, ProbeCache(Exhausted()))
    meter.start()
    assert "Resource temporarily unavailable" in meter.finish().reason
    assert JobMeter(its_plan, ProbeCache(Exhausted())).finish().reason == "the job did not start"


def test_the_summary_is_one_short_line_whatever_a_driver_says():
    good = SensorEnergy("a", "A", 5120.4, True, "counter", "lease", "acme")
    bad = good._replace(joules=None, fault="\x1b[31mbroken\n" + "x" * 500)
    assert Energy.of([good], []).summary() == "energy 5.12 kJ"
    for sensors in ([bad], [good, bad, bad]):
        line = Energy.of(sensors, []).summary()
        assert line.isprintable() and "broken" in line and len(line) < 200


def run(host, *command):
    done = host.hwlease("run", "-n", "0", "--report", "report.json", "--", *command)
    assert done.returncode == 0, done.stderr
    return json.loads((host.folder / "report.json").read_text())["energy"], done.stderr


def test_run_reports_the_joules_of_any_command(host):
    package = Zone(host, "intel-rapl:0", "package-0", start_uj=INTEL_RANGE - 120_400_000)
    program = "import sys; open(sys.argv[1], 'r+').write('5000000000'.ljust(23))"
    energy, stderr = run(host, sys.executable, "-c", program, package.file)
    assert energy.items() >= {"total_j": 5120.4, "lease_j": None, "shared_j": 5120.4, "missing": []}.items()
    assert energy["complete"] and "energy 5.12 kJ (shared)" in stderr.splitlines()[-1]
    [reported] = energy["sensors"]
    expected = {"id": "intel-rapl:0", "name": "package-0", "joules": 5120.4, "in_total": True}
    assert reported.items() >= (expected | {"method": "counter", "scope": "shared"}).items()


def test_run_is_not_held_up_by_a_fifo_in_place_of_a_counter(host, package):
    package.file.unlink()
    os.mkfifo(package.file)
    energy, _ = run(host, "true")
    assert energy["total_j"] is None and energy["reason"]
