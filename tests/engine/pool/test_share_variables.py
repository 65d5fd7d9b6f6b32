"""The variables that keep JAX, TensorFlow and CuPy within a share."""

import os

import pytest

import hwlease
from hwlease._base.environ import original_environ

JAX, TENSORFLOW, CUPY = NAMES = (
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "CUPY_GPU_MEMORY_LIMIT",
)


@pytest.fixture(autouse=True)
def _inside(sim, monkeypatch):
    sim.enter(monkeypatch)
    for name in (*NAMES, "XLA_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)


def applied(**request):
    """Return the frameworks' variables while a lease is applied, and check that its release restores all."""
    before = dict(os.environ)
    with hwlease.Pool().acquire(**request) as lease:
        lease.apply()
        found = {name: os.environ[name] for name in NAMES if name in os.environ}
        assert original_environ() == before
    assert os.environ == before
    return found


@pytest.mark.parametrize(
    ("memory", "fraction", "mib"),
    [("20G", "0.2406", 19712), ("1G", "0.0063", 512), ("1M", "0.0001", 1), ("100%", "0.75", 81152)],
)
def test_the_limits_leave_room_for_the_context(memory, fraction, mib):
    assert applied(memory=memory) == {JAX: fraction, TENSORFLOW: "true", CUPY: str(mib * 2**20)}


def test_an_exclusive_lease_sets_none():
    assert applied() == {}


def test_the_users_values_stay_and_jax_never_gets_both_of_its_names(monkeypatch):
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.1")
    monkeypatch.setenv(CUPY, "5%")
    assert applied(memory="20G") == {TENSORFLOW: "true", CUPY: "5%"}


def test_a_nested_lease_replaces_only_what_hwlease_set(monkeypatch):
    for name, value in hwlease.Pool().acquire(memory="40G").env.items():
        monkeypatch.setenv(name, value)
    assert applied(memory="20G")[JAX] == "0.2406"
    assert applied(devices=0) == {}
    monkeypatch.setenv(CUPY, "5%")
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.1")
    assert applied(memory="20G") == {TENSORFLOW: "true", CUPY: "5%"}


def test_a_dry_run_shows_them_and_leaves_pytorch_alone(sim):
    env = sim.dry_run("--memory", "20G")["env"]
    assert (env[JAX], [name for name in env if "TORCH" in name]) == ("0.2406", [])
