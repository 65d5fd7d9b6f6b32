"""The CPU's model, and its cache."""

import os
import shutil
from pathlib import Path

import cpuinfo
import pytest

from hwlease.engine.readings import cpu_model


@pytest.fixture
def asked(monkeypatch):
    """Replace py-cpuinfo with a fake that answers at once, and return the list of its calls."""
    calls = []
    answer = {"brand_raw": "Acme 9000", "vendor_id_raw": "Acme", "flags": ["sse", "avx"]}
    monkeypatch.setattr(cpuinfo, "get_cpu_info", lambda: calls.append(answer) or answer)
    return calls


def cached():
    return list(Path(os.environ["XDG_CACHE_HOME"]).glob("hwlease/cpu-*"))


def test_the_real_py_cpuinfo_agrees_with_the_kernel():
    at_once, waited = cpu_model.read_cpu_model(wait=False), cpu_model.read_cpu_model(wait=True)
    assert set(waited["flags"]) >= set(at_once["flags"])
    assert len(cached()) == 1


def test_py_cpuinfo_is_asked_once_and_only_when_the_caller_waits(asked):
    cpu_model.read_cpu_model(wait=False)
    assert not asked
    answers = [cpu_model.read_cpu_model(wait) for wait in (True, True, False)]
    assert answers == [{"model": "Acme 9000", "vendor": "Acme", "flags": ["avx", "sse"]}] * 3
    assert len(asked) == 1


def test_other_hardware_is_not_described_from_the_cache(asked, monkeypatch):
    cpu_model.read_cpu_model(wait=True)
    monkeypatch.setattr(cpu_model, "_kernel_fields", lambda host: {"model name": "Acme 9001"})
    assert cpu_model.read_cpu_model(wait=False)["model"] == "Acme 9001"


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"model": 7, "vendor": null, "flags": []}'])
def test_a_damaged_cache_is_rewritten(asked, damage):
    cpu_model.read_cpu_model(wait=True)
    cached()[0].write_bytes(damage)
    assert cpu_model.read_cpu_model(wait=True)["model"] == "Acme 9000"
    assert len(asked) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(asked):
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    Path(os.environ["XDG_CACHE_HOME"]).write_text("a file where the folder belongs")
    assert cpu_model.read_cpu_model(wait=True)["model"] == "Acme 9000"


def test_a_machine_under_a_root_is_described_by_its_own_files(asked, machine, monkeypatch):
    machine.enter(monkeypatch)
    assert cpu_model.read_cpu_model(wait=True) is None
    machine.add_file("/proc/cpuinfo", "processor\t: 0\ncpu family\t: 6\nmodel name\t: Old\nflags\t\t: mmx\n")
    assert cpu_model.read_cpu_model(wait=True) == {"model": "Old", "vendor": None, "flags": ["mmx"]}
