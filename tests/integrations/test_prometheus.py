"""Tests of `hwlease metrics` and its Prometheus collector."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request

import attrs
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import hwlease
from acme import PLUGIN, card, install_plugin, plug_in
from engine.energy.rigs import SMALL_RANGE, Zone
from hwlease.integrations import prometheus_command as metrics
from hwlease.integrations.prometheus import Collector, _label_text
from support import HWLEASE, until

PROMTOOL = shutil.which("promtool")
AWKWARD_NAME = 'a"} 1 \\n {b} ünï'


def select(text, metric, **labels):
    families = text_string_to_metric_families(text)
    samples = (s for family in families for s in family.samples if s.name == f"hwlease_{metric}")
    return [sample for sample in samples if labels.items() <= sample.labels.items()]


def value(text, metric, **labels):
    [sample] = select(text, metric, **labels)
    return sample.value


@pytest.fixture
def host(machine, monkeypatch):
    """A fake host that this process sees too, on which only RAPL is looked for."""
    machine.environ["HWLEASE_PLUGINS"] = "rapl"
    machine.enter(monkeypatch)
    return machine


@pytest.fixture
def package(host):
    return Zone(host, "intel-rapl:0", "package-0", SMALL_RANGE)


@pytest.fixture
def busy(host, monkeypatch):
    """Two simulated devices and two packages, one of them broken. One job runs and another waits."""
    host.environ["HWLEASE_SIMULATE"] = "2x80G"
    host.enter(monkeypatch)
    Zone(host, "intel-rapl:1", "package-1").show("")
    host.hold("--device", "1", "--memory", "20G", "--time-limit", "1h", "--name", AWKWARD_NAME)
    host.start([HWLEASE, "run", "-n", "2", "--", "echo", "secret-argument"])
    until(lambda: hwlease.Pool().status().waiting)
    return host


def test_devices_leases_the_queue_and_backends_are_printed(busy):
    done = busy.ask("metrics")
    assert (done.returncode, done.stderr) == (0, "")
    text = done.stdout
    assert [sample.labels["index"] for sample in select(text, "device_info", backend="sim")] == ["0", "1"]
    assert [s.labels["state"] for s in select(text, "device_state", device="sim-1") if s.value] == ["shared"]
    assert value(text, "device_memory_bytes", device="sim-0") == 80 * 2**30
    assert (value(text, "leases"), value(text, "queue_length")) == (1, 1)
    lease = select(text, "lease_info", name=AWKWARD_NAME)[0].labels["lease"]
    assert value(text, "lease_device_info", lease=lease, device="sim-1") == 1
    assert value(text, "lease_memory_bytes") == 20 * 2**30
    start, end = value(text, "lease_start_time_seconds"), value(text, "lease_end_time_seconds")
    assert end - start == pytest.approx(3600, abs=5) and start <= time.time()
    assert value(text, "backend_up", backend="sim") == 1
    for absent in ("secret-argument", "echo", "device_power_watts", "energy_joules"):
        assert absent not in text


@pytest.mark.skipif(not PROMTOOL, reason="needs Prometheus's promtool")
def test_promtool_accepts_every_metric(busy, package, monkeypatch):
    readings = {"memory_used_mib": 1, "utilization": 37, "power_w": 99.5, "temperature_c": 51}
    inventory = hwlease.discover()
    inventory = attrs.evolve(inventory, devices=[attrs.evolve(d, **readings) for d in inventory.devices])
    monkeypatch.setattr("hwlease.integrations.prometheus.discover", lambda: inventory)
    with hwlease.Meter() as meter, meter.window() as window:
        text = generate_latest(Collector(window)).decode()
    assert value(text, "device_utilization_ratio", device="sim-0") == 0.37
    assert select(text, "energy_joules_total")
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_control_characters_and_undecodable_bytes_become_text():
    assert _label_text("a\x1b[31m\r\udcff\n") == "a\\x1b[31m\\r\\udcff\n"


def test_a_failed_backend_is_exported(package, monkeypatch):
    monkeypatch.setattr("hwlease_rapl.sensors.sensors", lambda *_: 1 / 0)
    text = generate_latest(Collector()).decode()
    assert value(text, "backend_up", backend="rapl") == 0
    assert value(text, "backend_status", backend="rapl", status="failed") == 1


def test_an_unusable_store_fails_a_single_scrape_but_not_a_server(package, monkeypatch, caplog):
    monkeypatch.setenv("HWLEASE_DIR", str(package.file))
    with pytest.raises(hwlease.Error, match="lease store"):
        Collector().collect()
    with hwlease.Meter() as meter, meter.window() as window:
        package.advance(3)
        text = generate_latest(Collector(window)).decode()
    assert (value(text, "up"), value(text, "energy_joules_total")) == (0, 3)
    assert "lease store" in caplog.text


def test_a_reset_adds_no_joules_and_marks_the_sensor(host):
    zone = Zone(host, "intel-rapl:0", "package-0", start_uj=5000_000_000)
    with hwlease.Meter() as meter, meter.window() as window:
        zone.advance(3)
        assert window.total_j == 3
        zone.show(0)
        text = generate_latest(Collector(window)).decode()
    assert (value(text, "energy_joules_total"), value(text, "energy_complete")) == (3, 0)


def test_a_file_is_replaced_whole(host):
    folder = host.folder / "textfiles"
    folder.mkdir()
    (file := folder / "hwlease.prom").write_text("old")
    with file.open() as reader:
        assert host.ask("metrics", "--output", file).returncode == 0
        assert reader.read() == "old"
    assert value(file.read_text(), "leases") == 0
    assert os.listdir(folder) == ["hwlease.prom"]


def test_serving_counts_joules_through_wraps_on_loopback(host, package):
    server = host.start([HWLEASE, "metrics", "--serve", "0"])
    url = server.stderr.readline().split()[-1]
    assert url.startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for total in (200, 400, 600):
        package.advance(200)
        with direct.open(url) as response:
            text = response.read().decode()
        assert value(text, "energy_joules_total", sensor="intel-rapl:0", in_total="true") == total
    assert (value(text, "energy_complete"), value(text, "up")) == (1, 1)
    server.send_signal(signal.SIGTERM)
    assert (server.communicate(), server.returncode) == (("", ""), 0)


def test_bad_input_is_explained(host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, status, words in (
            (["--serve", "70000"], 2, "is not an address"),
            (["--serve", taken.getsockname()[1]], 125, "already in use"),
            (["--output", host.folder], 2, "not a regular file"),
            (["--output", "nowhere/hwlease.prom"], 125, "folder must exist"),
        ):
            done = host.ask("metrics", *arguments)
            assert done.returncode == status and words in done.stderr and "Traceback" not in done.stderr


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(hwlease.Error, match="pip install prometheus-client"):
        metrics.execute(None)


def test_a_scrape_reads_the_driver_once(machine):
    readings = machine.folder / "readings"
    counted = f"    print('read', file=open({str(readings)!r}, 'a'), flush=True)\n    cards = "
    install_plugin(machine, "acme", PLUGIN.replace("    cards = ", counted))
    plug_in(machine, [card(0)])
    assert value(machine.hwlease("metrics").stdout, "device_state", state="free") == 1
    assert readings.read_text() == "read\n"
