"""Fixtures for the tests of the core and of every plugin."""

import os
import shutil
import signal
import subprocess

import hypothesis
import pytest

import preloaded
from hwlease._base import entry_points
from hwlease.cli.commands import load_command
from hwlease.engine.pool.lease import held_leases
from support import Machine

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    """Have the tests' processes start with no signal ignored, even under `nohup` or `make test &`.

    A child inherits an ignored signal, but exec resets one that has a handler.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def preloaded_server():
    preloaded.start()


@pytest.fixture(scope="session")
def filled_cache(tmp_path_factory):
    """A cache folder that lists the installed entry points. A copy of it saves each test the scan."""
    folder = tmp_path_factory.mktemp("cache")
    for group in ("hwlease", "hwlease.commands"):
        entry_points.installed(group, {"XDG_CACHE_HOME": str(folder)})
    return folder


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch, filled_cache):
    """Keep the developer's variables, store, history, caches and temporary files away from every test."""
    for name in list(os.environ):
        if name.startswith("HWLEASE_") or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)
    state = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("HWLEASE_DIR", str(state / "store"))
    monkeypatch.setenv("HWLEASE_LAB_DIR", str(state / "lab"))
    monkeypatch.setenv("XDG_STATE_HOME", str(state / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(shutil.copytree(filled_cache, state / "cache")))
    # A pytest run that a test starts deletes earlier runs' temporary folders, which can take a minute.
    monkeypatch.setenv("TMPDIR", str(state))


@pytest.fixture(autouse=True)
def no_lease_left(own_state):
    """Release the leases that a test leaves, which later tests in this process would otherwise count."""
    before = held_leases()
    yield
    for lease in reversed(held_leases()):
        if lease not in before:
            lease.release()


@pytest.fixture
def machine(tmp_path, filled_cache):
    """An empty fake host on which the `hwlease` command can run."""
    host = Machine(tmp_path / "machine")
    shutil.copytree(filled_cache, host.folder / "home/.cache")
    yield host
    host.end_processes()


@pytest.fixture
def sim(machine):
    """A host with four simulated devices."""
    machine.environ["HWLEASE_SIMULATE"] = "4x80G"
    return machine


@pytest.fixture
def two_cpus():
    """The ids of two CPUs that this process may use. The test is skipped if there is only one."""
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("needs two CPUs")
    return cpus[:2]


@pytest.fixture
def command(sim, monkeypatch, capfd):
    """`command(name, *arguments)` runs a command in this process, on `sim`, and returns what it printed."""
    sim.enter(monkeypatch)
    monkeypatch.setenv("COLUMNS", "120")

    def execute(name, *arguments):
        loaded = load_command(name)
        assert loaded.execute(loaded.parse(arguments)) == 0
        return capfd.readouterr()

    return execute


@pytest.fixture(scope="session")
def compile_library(tmp_path_factory):
    """`compile_library(source, "libacme.so", *flags)` gives the path of a shared library, built once."""
    built = {}

    def build(source, name, *flags):
        if (key := (source, name, flags)) not in built:
            built[key] = tmp_path_factory.mktemp("lib") / name
            command = ["cc", "-shared", "-fPIC", "-Wall", *flags, "-o", built[key], source]
            try:
                subprocess.run(command, check=True)
            except FileNotFoundError:
                pytest.skip("needs a C compiler (cc)")
        return built[key]

    return build
