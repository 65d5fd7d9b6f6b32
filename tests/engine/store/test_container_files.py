"""What is claimed on container files, and what becomes of files that cannot be locked."""

import fcntl
import itertools
import os
import shutil
import subprocess

import attrs
import psutil
import pytest

from acme import card
from hwlease.engine.placement.request import make_request
from hwlease.engine.pool import Hardware, Service
from hwlease.engine.store import container_files
from hwlease.engine.store.container_files import MOST_FILES, describe_container_files
from hwlease.framework.devices import key_of
from hwlease.framework.inventory import Backend, Inventory
from hwlease.records import Device


class Host:
    """Takes leases in this process, each as if in a new container."""

    def __init__(self, machine, monkeypatch):
        self.machine, self.library = machine, machine.add_file("/usr/lib/libacme.so")
        self.leases, self._numbers = [], itertools.count()
        self._shm = machine.folder / "shm"
        machine.environ["HWLEASE_DIR"] = str(self._shm / "hwlease")
        machine.enter(monkeypatch)
        self._cpus = machine.discover().cpus

    def inventory(self, cards, files):
        devices = [Device(**each, backend="sim") for each in cards]
        devices = tuple(attrs.evolve(device, key=key_of(device)) for device in devices)
        backend = Backend(
            name="sim", priority=60, status="ok", detail="", container_files=tuple(map(str, files))
        )
        return Inventory(devices=devices, cpus=self._cpus, sensors=(), backends=(backend,))

    def lease(self, cards=None, files=None, same_store=False, **request):
        # Moving the store's parent away leaves the same path with none of the earlier claims.
        if self._shm.exists() and not same_store:
            self._shm.rename(f"{self._shm}{next(self._numbers)}")
        inventory = self.inventory(cards or [card(0)], [self.library] if files is None else files)
        if lease := Service(Hardware()).try_acquire(make_request(**request), inventory):
            self.leases.append(lease)
        return lease


@pytest.fixture
def host(sim, monkeypatch):
    host = Host(sim, monkeypatch)
    yield host
    for lease in host.leases:
        lease.release()


@pytest.mark.parametrize("name", [{"uuid": "acme-12345678"}, {"uuid": None, "pci": "0000:10:00.0"}])
def test_a_card_is_granted_once_whatever_its_index(host, name):
    first = host.lease([card(0, **name)])
    assert not host.lease([card(3, **name)])
    first.release()
    assert host.lease([card(3, **name)])


def test_containers_may_each_call_a_different_card_0(host):
    assert host.lease([card(0, uuid="acme-aaaaaaaa")])
    assert host.lease([card(0, uuid="acme-bbbbbbbb")])
    assert host.lease([card(0, uuid=None)])
    assert host.lease([card(0, uuid=None)])


def test_shares_of_several_containers_add_up(host):
    assert host.lease(memory="50G")
    assert not host.lease()
    assert not host.lease(memory="31G")
    assert host.lease(memory="30G")
    assert not host.lease(memory="1G")


def test_shares_of_devices_that_have_one_memory_add_up(host):
    first, second = ([card(index, memory_group="acme/1")] for index in (0, 1))
    assert host.lease(first, memory="50G")
    assert not host.lease(second, memory="31G")
    assert not host.lease(second)
    assert host.lease(second, memory="30G")


def test_only_the_leases_of_other_stores_count_as_other_containers(host):
    cards = [card(0), card(1)]
    host.lease(cards, device_ids="0")
    host.lease(cards, device_ids="1")
    leased = Service(Hardware()).store.leased_in_other_containers(host.inventory(cards, [host.library]))
    assert [device.index for device in leased] == [0]


def test_a_nested_lease_keeps_the_card_after_its_parent_has_ended(host, monkeypatch):
    parent = host.lease()
    monkeypatch.setenv("HWLEASE_ID", parent.id)
    nested = host.lease(same_store=True)
    parent.release()
    assert not host.lease()
    nested.release()
    assert host.lease()


def test_stores_at_different_paths_stay_independent(host, monkeypatch, tmp_path):
    assert host.lease()
    monkeypatch.setenv("HWLEASE_DIR", str(tmp_path / "other" / "hwlease"))
    assert host.lease()


def test_hosts_that_share_a_file_may_have_cards_at_the_same_address(host, monkeypatch):
    assert host.lease([card(0, pci="0000:10:00.0")])
    monkeypatch.setattr(container_files, "boot_id", lambda: "another host")
    assert host.lease([card(0, pci="0000:10:00.0", uuid="acme-bbbbbbbb")])
    assert not host.lease([card(0, pci="0000:10:00.0")])


def test_a_lease_of_cpus_is_not_claimed_on_the_files(host):
    cpus = len(os.sched_getaffinity(0))
    assert host.lease(cpus=cpus)
    assert str(host.library) not in [file.path for file in psutil.Process().open_files()]
    assert host.lease(cpus=cpus)


def test_one_usable_file_in_common_is_enough(host, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    (link := tmp_path / "link").symlink_to(host.library)
    unusable = [tmp_path / "missing", fifo, os.devnull]
    assert host.lease(files=[*unusable, link, host.library, tmp_path])
    assert not host.lease(files=[host.library])
    assert not host.lease(files=[tmp_path])
    assert host.lease(files=unusable)


def test_a_file_that_another_program_has_locked_blocks_nothing(host):
    with host.library.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert host.lease()


def test_a_claimed_tool_can_be_run_and_replaced(host, tmp_path):
    tool = shutil.copy(shutil.which("true", path=os.defpath), tmp_path / "true")
    assert host.lease(files=[tool, host.library])
    subprocess.run([tool], check=True)
    tool.write_bytes(tool.read_bytes())
    os.replace(shutil.copy(tool, tmp_path / "new"), tool)
    assert not host.lease(files=[tool, host.library])


def test_a_job_starts_however_many_files_are_named(host):
    files = [host.machine.add_file(f"/usr/lib/lib{number}.so") for number in range(20)]
    lease = host.lease(files=files)
    assert sum(file.path in map(str, files) for file in psutil.Process().open_files()) == MOST_FILES
    assert lease.spawn(["true"]).wait().exit_code == 0


def test_doctor_says_why_containers_need_one_store(host, tmp_path):
    named, nameless = host.inventory([card(0), card(1, uuid=None)], []).devices
    assert describe_container_files([str(host.library)], [named]).endswith(f"or the host's {host.library}")
    assert "no UUID or PCI address" in describe_container_files([str(host.library)], [named, nameless])
    assert "gone: No such file" in describe_container_files([str(tmp_path / "gone")], [named])
    assert describe_container_files([], [named]).endswith("--ipc=host`")
