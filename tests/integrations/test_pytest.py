"""Tests of the pytest plugin, in real pytest runs with real xdist workers."""

import json
import sys
from argparse import Namespace
from collections import Counter
from types import SimpleNamespace

import pytest

import hwlease
from hwlease.engine.pool import Hardware
from hwlease.integrations.pytest_lease import PytestLease
from runtimes import gaudi
from support import PATIENCE_S, until

PYTEST = (sys.executable, "-m", "pytest", "--assert=plain", "test_suite.py")

# Each process saves the environment that it had when its first conftest was imported.
CONFTEST = """
import json, os
with open(os.environ.get("PYTEST_XDIST_WORKER", "main") + ".json", "w") as file:
    json.dump(dict(os.environ), file)
"""
USES_ITS_LEASE = """
import os
def test_it(hwlease_lease):
    assert hwlease_lease.id == os.environ["HWLEASE_ID"]
"""


def suite(host, tests=USES_ITS_LEASE, conftest=""):
    """Write a test suite, and return a function that runs pytest on it."""
    (host.folder / "conftest.py").write_text(CONFTEST + conftest)
    (host.folder / "test_suite.py").write_text(tests)
    (host.folder / "pytest.ini").write_text("[pytest]\nfilterwarnings = error\n")
    # Unrelated plugins would only slow each worker's start.
    host.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p hwlease -p xdist"}
    return lambda *flags, **env: host.execute([*PYTEST, *flags], env=env, timeout=110)


def seen(host, variable="SIM_VISIBLE_DEVICES"):
    """Return the value that each pytest process had in a variable, by the process's name."""
    files = [*host.folder.glob("gw*.json"), host.folder / "main.json"]
    return {file.stem: json.loads(file.read_text()).get(variable) for file in files}


def add_gpus(host, *models):
    gpus = (
        f"<gpu><product_name>{model}</product_name><uuid>GPU-{index:08x}-0000-4000-8000-000000000000</uuid>"
        f"<pci><pci_bus_id>00000000:{index + 1:02X}:00.0</pci_bus_id></pci>"
        f"<fb_memory_usage><total>{model[1:]}000 MiB</total><used>0 MiB</used></fb_memory_usage></gpu>"
        for index, model in enumerate(models)
    )
    host.add_tool("nvidia-smi -q -x", f"<nvidia_smi_log>{''.join(gpus)}</nvidia_smi_log>")


def test_does_nothing_unless_asked(sim):
    tests = (
        "import sys\ndef test_idle(): assert not {'hwlease.engine', 'hwlease.records'} & set(sys.modules)\n"
    )
    done = suite(sim, tests + USES_ITS_LEASE)("-rs", PYTEST_DISABLE_PLUGIN_AUTOLOAD="", PYTEST_ADDOPTS="")
    assert "1 passed, 1 skipped" in done.stdout and "pass --hwlease-devices=1" in done.stdout
    assert not (sim.folder / "store").exists()


def test_a_run_that_a_test_starts_does_not_share_the_developers_temporary_folders(sim, tmp_path_factory):
    done = suite(sim, "def test_it(tmp_path): print('folder', tmp_path)")("-s")
    assert f"folder {tmp_path_factory.getbasetemp()}/" in done.stdout


def test_works_with_built_in_plugins_switched_off(sim):
    plugins = ("debugging", "terminal", "capture", "cacheprovider", "warnings", "setupplan", "setuponly")
    done = suite(sim)("--hwlease-devices=1", *(f"-pno:{name}" for name in plugins))
    assert (done.returncode, seen(sim)) == (0, {"main": "3"}), done.stdout + done.stderr


def test_works_without_xdist_and_before_any_conftest(sim):
    done = suite(sim)("--hwlease-devices=2", PYTEST_ADDOPTS="-p hwlease")
    assert done.returncode == 0, done.stdout + done.stderr
    assert seen(sim) == {"main": "2,3"} and "sim 2,3 (Simulated)" in done.stdout


def test_auto_fills_the_free_devices_and_a_killed_workers_replacement_gets_its_card(sim, command):
    tests = """
import os, signal, pytest
@pytest.mark.parametrize("n", range(2))
def test_it(n, worker_id, hwlease_lease):
    assert len(hwlease_lease.devices) == 1
    if worker_id == "gw1":
        os.kill(os.getpid(), signal.SIGKILL)
"""
    with hwlease.Pool().acquire(device_ids=[1, 3]):
        done = suite(sim, tests)("-n", "auto", "--hwlease-devices=1")
    assert "replacing crashed worker gw1" in done.stdout, done.stdout + done.stderr
    assert seen(sim) == {"main": "0,2", "gw0": "0", "gw1": "2", "gw2": "2"}
    assert not hwlease.Pool().status().leases


def test_eight_workers_stay_on_the_one_visible_card(machine):
    """https://github.com/triton-lang/triton/pull/11831"""
    add_gpus(machine, "H80", "H80")
    flags = ("-n", "8", "--hwlease-devices=1", "--hwlease-memory", "10%")
    done = suite(machine)(*flags, CUDA_VISIBLE_DEVICES="1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(seen(machine, "CUDA_VISIBLE_DEVICES").values()) == ["1"] * 9
    assert Counter(seen(machine, "HWLEASE_MEMORY_MIB").values()) == {"8000": 8, None: 1}


def test_a_run_waits_for_all_its_devices_at_once_and_says_why(sim, command):
    suite(sim)
    pool = hwlease.Pool()
    with pool.acquire(3):
        run = sim.start([*PYTEST, "-n", "2", "--hwlease-devices=1"])
        assert run.stderr.readline().startswith("hwlease: waiting: wants 2 sim devices")
        status = until(lambda: (now := pool.status()).waiting and now)
        assert len(status.leases) == 1 and status.waiting[0].request == {"devices": 2}
    assert run.wait(PATIENCE_S) == 0


def test_a_conftest_may_choose_the_number_of_workers(sim):
    conftest = "def pytest_xdist_auto_num_workers(): return 1"
    done = suite(sim, conftest=conftest)("-n", "auto", "--hwlease-devices=2")
    assert done.returncode == 0 and seen(sim) == {"main": "0,1,2,3", "gw0": "2,3"}
    assert "sim 2,3 (Simulated), for 1 worker" in done.stdout


def test_more_workers_than_devices_is_an_error_that_names_the_flag(sim):
    done = suite(sim)("-n", "5", "--hwlease-devices=1")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "--hwlease-memory" in done.stderr and "-n 4" in done.stderr and "Traceback" not in done.stderr


def test_collecting_leases_nothing(sim):
    assert suite(sim)("--collect-only", "--hwlease-devices=9").returncode == 0


@pytest.fixture
def new_run(machine, monkeypatch):
    runs = []

    def make(devices=1, memory=None, backend=None, wait=None):
        machine.enter(monkeypatch)
        given = {"devices": devices, "memory": memory, "backend": backend, "wait": wait}
        runs.append(PytestLease(Namespace(**{f"hwlease_{name}": value for name, value in given.items()})))
        return runs[-1]

    yield make
    for run in runs:
        run.release()


@pytest.fixture
def gaudi_run(machine, monkeypatch):
    """Return a function that makes a run's `PytestLease` on a host with eight Gaudi modules."""
    machine.add_file("/dev/gaudi")
    machine.enter(monkeypatch)
    monkeypatch.setattr("hwlease.integrations.pytest_lease.Hardware", lambda: Hardware(["runtimes.gaudi"]))
    options = {"hwlease_backend": None, "hwlease_wait": "0"}
    return lambda each, memory: PytestLease(Namespace(hwlease_devices=each, hwlease_memory=memory, **options))


def assigned_keys(run, workers):
    specs = [SimpleNamespace(popen=True, via=None, env={}) for _ in range(workers)]
    run.lease_for_workers(specs)
    return [json.loads(*spec.env.values()) for spec in specs]


@pytest.mark.parametrize(
    ("held", "devices", "memory", "workers"),
    [
        (0, 1, None, 4),
        (1, 2, None, 1),
        (4, 1, None, 1),
        (1, 1, "25%", 12),
        (3, 2, "10%", 1),
        (1, 2, "40G", 3),
    ],
)
def test_auto_starts_as_many_workers_as_fit_on_the_free_devices(sim, new_run, held, devices, memory, workers):
    run = new_run(devices, memory)
    with hwlease.Pool().acquire(held):
        assert run.auto_workers == workers


@pytest.mark.parametrize(
    ("workers", "devices", "memory", "taken", "fit"),
    [(3, 1, "50%", 2, 2), (3, 2, "50%", 3, 2), (2, 3, "10%", 3, 10), (5, 1, "30G", 3, 2), (2, 2, None, 4, 1)],
)
def test_the_fewest_whole_devices_hold_all_workers(sim, new_run, workers, devices, memory, taken, fit):
    run = new_run(devices, memory)
    assignments = assigned_keys(run, workers)
    assert (len(run.lease.devices), run.lease.memory_mib) == (taken, None)
    assert all(len(set(keys)) == devices for keys in assignments)
    assert max(Counter(key for keys in assignments for key in keys).values()) <= fit


def test_mixed_models(machine, new_run):
    add_gpus(machine, "A40", "H80", "A40", "A40")
    assert new_run().auto_workers == 3
    run = new_run(memory="20G")
    assigned_keys(run, 3)
    assert [device.name for device in run.lease.devices] == ["H80"]


def test_inside_a_share_only_that_share_is_divided(sim, new_run, monkeypatch):
    sim.enter(monkeypatch)
    with hwlease.Pool().acquire(memory="50%") as outer:
        monkeypatch.setenv("HWLEASE_ID", outer.id)
        assert new_run(memory="10%").auto_workers == 5


@pytest.mark.parametrize(
    ("options", "workers", "message"),
    [
        ({"devices": -1}, 0, "whole number"),
        ({"memory": "20"}, 0, "ambiguous"),
        ({"wait": "soon"}, 0, "not a duration"),
        ({"backend": "acme"}, 2, "acme"),
        ({"memory": "1T"}, 2, "too small"),
        ({"memory": "60%"}, 5, "lower --hwlease-memory"),
        ({"wait": "0"}, 4, "not granted at once.*--hwlease-wait"),
    ],
)
def test_a_request_that_cannot_be_met_is_a_usage_error(sim, command, new_run, options, workers, message):
    with hwlease.Pool().acquire(), pytest.raises(pytest.UsageError, match=message):
        new_run(**options).lease_for(workers)


def test_workers_on_other_hosts_are_refused(sim, new_run):
    with pytest.raises(pytest.UsageError, match="this host only"):
        new_run().lease_for_workers([SimpleNamespace(popen=None, via=None)])


@pytest.mark.parametrize(
    ("workers", "each", "memory", "modules", "leased"),
    [(3, 1, None, 3, 4), (2, 2, None, 4, 4), (3, 2, None, 6, 8), (5, 1, "50%", 4, 4)],
)
def test_the_run_and_each_worker_get_legal_sets(gaudi_run, workers, each, memory, modules, leased):
    run = gaudi_run(each, memory)
    parts = assigned_keys(run, workers)
    assert (len({key for part in parts for key in part}), len(run.lease.devices)) == (modules, leased)
    legal = [[device.key for device in group] for group in gaudi.hwlease_groups(run.lease.devices, each)]
    assert all(part in legal for part in parts)


def test_auto_starts_the_workers_that_a_free_legal_set_holds(gaudi_run):
    with hwlease.Pool(plugins=["runtimes.gaudi"]).acquire():
        assert gaudi_run(1, None).auto_workers == 4
