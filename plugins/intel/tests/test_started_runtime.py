"""Tests of `use()` and `apply()` in a process that has loaded Intel's libraries."""

import mmap
from contextlib import ExitStack

import pytest

import hwlease

from .servers import INTEGRATED, arcs, install_sysfs
from .test_mixed_hosts import REPORT


@pytest.fixture
def load(machine, monkeypatch):
    """Return a function that maps a library, as the dynamic linker would."""
    machine.environ["HWLEASE_NO_LIBRARIES"] = "1"
    monkeypatch.setattr("hwlease.engine.pool.runtimes._started_under_lease", None)

    def load(name):
        with machine.add_file(f"/opt/one api/{name}", "code").open() as file:
            mappings.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))

    with ExitStack() as mappings:
        yield load


def test_a_loaded_driver_keeps_its_card(machine, monkeypatch, load):
    install_sysfs(machine, *arcs(2))
    machine.enter(monkeypatch)
    with hwlease.use(device_ids=0) as lease:
        load("libze_intel_gpu.so.1.6.33578")
        with pytest.raises(hwlease.Error, match=r"intel runtime has already started on .*libze_intel_gpu"):
            hwlease.use(device_ids=1)
        assert hwlease.current_lease() is lease


def test_drawing_and_the_loaders_start_no_runtime_but_opencls_driver_does(machine, monkeypatch, load):
    install_sysfs(machine, *arcs(2))
    machine.enter(monkeypatch)
    for name in ("iris_dri.so", "iHD_drv_video.so", "libze_loader.so.1", "libsycl.so.8", "libOpenCL.so.1"):
        load(name)
    with open(machine.path("/dev/dri/renderD128")), hwlease.Pool() as pool:
        with pool.acquire(device_ids=1) as lease:
            lease.apply()
        load("libigdrcl.so")
        with pool.acquire(device_ids=1) as lease, pytest.raises(hwlease.Error, match="Restart the process"):
            lease.apply()


def test_the_integrated_gpus_driver_does_not_get_in_the_way_of_nvidias_cards(machine, monkeypatch, load):
    machine.add_tool("nvidia-smi -q -x", REPORT)
    install_sysfs(machine, INTEGRATED)
    machine.enter(monkeypatch)
    load("libigdrcl.so")
    with hwlease.use() as lease:
        assert lease.devices[0].backend == "cuda"
