"""Tests of the drop-in for FlagOS's device manager."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hwlease
from hwlease.compat import DeviceManager, detect_device_type, get_device_env_var

ACQUIRE = """
import sys
from hwlease.compat import DeviceManager
manager = DeviceManager(sys.argv[1], gpu_ids=[0, 1])
print(manager.acquire(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def locks(tmp_path):
    return tmp_path / "locks"


@pytest.fixture
def enter_host(machine, monkeypatch):
    def enter(**variables):
        monkeypatch.delenv("GEMS_VENDOR", raising=False)
        machine.environ |= variables
        machine.enter(monkeypatch)

    return enter


@pytest.fixture
def new_manager(enter_host, locks):
    managers = []

    def make(gpu_ids=None, lock_dir=locks, **variables):
        enter_host(**variables)
        managers.append(DeviceManager(str(lock_dir), gpu_ids))
        return managers[-1]

    yield make
    for manager in managers:
        manager.release_all()


def uuid(index):
    return f"GPU-{index:08x}-0000-4000-8000-000000000000"


def add_nvidia(host, *used_mib):
    gpus = (
        f"<gpu><product_name>H100</product_name><uuid>{uuid(index)}</uuid>"
        f"<fb_memory_usage><total>80000 MiB</total><used>{used} MiB</used></fb_memory_usage></gpu>"
        for index, used in enumerate(used_mib)
    )
    host.add_tool("nvidia-smi -q -x", f"<nvidia_smi_log>{''.join(gpus)}</nvidia_smi_log>")


def add_metax(host, *states):
    rows = (f"GPU#{i}    MXC500      0000:{i + 8:02x}:00.0   {state}\n" for i, state in enumerate(states))
    host.add_tool("mx-smi -L", "".join(rows))


@pytest.mark.parametrize(
    ("variables", "kind", "variable"),
    [
        ({}, "cuda", "CUDA"),
        ({"GEMS_VENDOR": "ascend"}, "npu", "ASCEND_RT"),
        ({"GEMS_VENDOR": "mthreads"}, "musa", "MUSA"),
        ({"GEMS_VENDOR": "iluvatar"}, "iluvatar", "CUDA"),
        ({"GEMS_VENDOR": "hygon", "MACA_VISIBLE_DEVICES": "0"}, "hygon", "HIP"),
        ({"GEMS_VENDOR": "muxi"}, "muxi", "MACA"),
        ({"GEMS_VENDOR": "metax"}, "muxi", "MACA"),
        ({"GEMS_VENDOR": "acme"}, "cuda", "CUDA"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "0", "MUSA_VISIBLE_DEVICES": "0"}, "npu", "ASCEND_RT"),
        ({"MUSA_VISIBLE_DEVICES": "all", "MACA_VISIBLE_DEVICES": "0"}, "musa", "MUSA"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "", "MACA_VISIBLE_DEVICES": "0"}, "muxi", "MACA"),
        ({"MUSA_VISIBLE_DEVICES": "-1", "CUDA_VISIBLE_DEVICES": "0"}, "cuda", "CUDA"),
    ],
)
def test_the_environment_forces_the_type(enter_host, variables, kind, variable):
    enter_host(**variables)
    assert (detect_device_type(), get_device_env_var()) == (kind, f"{variable}_VISIBLE_DEVICES")


def test_an_sdk_or_a_broken_tool_does_not_count_as_a_card(machine, new_manager, caplog):
    machine.add_file("/usr/local/corex/bin/nothing")
    machine.add_tool("npu-smi *", "dcmi module initialize failed. ret is -8020", status=187)
    manager = new_manager()
    assert (manager.device_type, manager.gpu_ids) == ("cuda", [])
    assert (manager.acquire(), manager.available_count()) == (None, 0)
    assert "-8020" in caplog.text


def test_a_detected_vendor_gives_its_healthy_cards_and_all_its_variables(machine, new_manager):
    add_metax(machine, "Not Available", "Available", "Available")
    manager = new_manager()
    assert (manager.device_type, manager.gpu_ids, manager.acquire()) == ("muxi", [1, 2], 1)
    assert manager.env(1).items() >= {"MACA_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "1"}.items()


def test_masks_and_busy_cards_are_honoured_even_for_explicit_ids(machine, new_manager):
    add_nvidia(machine, 0, 30_000, 0)
    assert new_manager(CUDA_VISIBLE_DEVICES="1,2").gpu_ids == [1, 2]
    manager = new_manager([0, 1, 2])
    assert (manager.available_count(), manager.acquire(), manager.acquire()) == (1, 2, None)


def test_uuids_are_ids_where_the_variable_needs_them_and_lock_files_keep_numbers(machine, new_manager, locks):
    add_nvidia(machine, 0, 0)
    manager = new_manager(CUDA_VISIBLE_DEVICES=uuid(1))
    assert manager.acquire() == manager.env(uuid(1))["CUDA_VISIBLE_DEVICES"] == uuid(1)
    assert os.listdir(locks) == ["gpu_1.lock"]
    manager.release_all()
    assert new_manager([0, 1]).acquire() == 1


def test_a_card_that_vanishes_is_not_invented(machine, new_manager):
    add_nvidia(machine, 0)
    manager = new_manager()
    machine.add_tool("nvidia-smi -q -x", "Failed to initialize NVML: Unknown Error", status=255)
    assert (manager.gpu_ids, manager.acquire()) == ([0], None)


def test_hands_out_ids_in_order_and_writes_the_originals_files(sim, new_manager, locks):
    manager = new_manager([2, 0])
    assert (manager.lock_dir, manager.gpu_ids, manager.available_count()) == (str(locks), [2, 0], 2)
    assert [manager.acquire() for _ in range(3)] == [2, 0, None]
    pid, written = (locks / "gpu_2.lock").read_text().splitlines()
    assert int(pid) == os.getpid() and abs(float(written) - time.time()) < 60
    assert manager.env(2)["SIM_VISIBLE_DEVICES"] == "2"
    manager.release(2)
    assert (manager.available_count(), os.listdir(locks)) == (1, ["gpu_0.lock"])
    with pytest.raises(hwlease.UsageError, match="does not hold device 2"):
        manager.env(2)
    manager.release_all()
    assert (manager.available_count(), os.listdir(locks)) == (2, [])


def test_it_and_hwlease_run_exclude_each_other(sim, new_manager):
    sim.hold("--device", "0")
    manager = new_manager()
    assert (manager.gpu_ids, manager.available_count(), manager.acquire()) == ([0, 1, 2, 3], 3, 1)
    assert sim.ask("run", "--device", "1", "--wait", "0", "--", "true").returncode == 75


def test_inside_a_lease_it_divides_that_lease(sim, enter_host, new_manager):
    enter_host()
    with hwlease.Pool().acquire(2) as outer:
        manager = new_manager(HWLEASE_ID=outer.id)
        assert (manager.gpu_ids, manager.acquire()) == ([2, 3], 2)
        assert new_manager([0, 7]).acquire() is None


def test_undetected_ids_exclude_other_managers_until_their_holder_dies(machine, new_manager, locks):
    other = machine.start([sys.executable, "-c", ACQUIRE, locks])
    assert other.stdout.readline() == "0\n"
    elsewhere, here = new_manager([0, 1], machine.folder / "elsewhere"), new_manager([0, 1])
    assert (elsewhere.available_count(), elsewhere.acquire(), here.acquire()) == (1, 1, None)
    assert elsewhere.env(1)["CUDA_VISIBLE_DEVICES"] == "1"
    other.kill()
    os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT)
    assert here.acquire() == 0


def test_an_undetected_id_excludes_a_process_that_detects_the_card(machine, new_manager):
    add_nvidia(machine, 0)
    assert new_manager([0], HWLEASE_PLUGINS="-cuda").acquire() == 0
    assert machine.ask("run", "--wait", "0", "--", "true", env={"HWLEASE_PLUGINS": ""}).returncode == 75


def test_a_flagos_programs_lock_holds_until_it_dies(sim, new_manager, locks):
    manager, old = new_manager([0]), sim.start(["cat"])
    (locks / "gpu_0.lock").write_text(f"{old.pid}\n{time.time()}\n")
    manager.release(0)
    manager.release_all()
    assert (manager.available_count(), manager.acquire()) == (0, None)
    assert not hwlease.Pool().status().leases
    old.communicate()
    assert manager.acquire() == 0


def test_another_users_pid_is_alive(sim, new_manager, locks, monkeypatch):
    def refuse(pid, number):
        raise PermissionError

    manager = new_manager([0])
    (locks / "gpu_0.lock").write_text("4000000\n0\n")
    monkeypatch.setattr(os, "kill", refuse)
    assert manager.acquire() is None


@pytest.mark.parametrize("text", [b"", b"junk\n", b"0\n", b"-1\n", b"9" * 30, b"\xff\xfe"])
def test_a_lock_that_names_no_process_is_stale(sim, new_manager, locks, text):
    manager = new_manager([0])
    (locks / "gpu_0.lock").write_bytes(text)
    assert manager.acquire() == 0


def test_only_the_holder_releases(sim, new_manager, locks):
    holder, other = new_manager([0]), new_manager([0])
    assert holder.acquire() == 0
    other.release(0)
    if (child := os.fork()) == 0:
        try:
            holder.release_all()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert other.acquire() is None and (locks / "gpu_0.lock").exists()
    (locks / "gpu_0.lock").write_text(f"{os.getppid()}\n0\n")
    holder.release(0)
    assert (locks / "gpu_0.lock").exists()


def test_racing_managers_never_share_an_id(machine, new_manager):
    managers, holders = [new_manager([0, 1]) for _ in range(4)], {}

    def acquire_repeatedly(manager):
        granted = 0
        for _ in range(40):
            if (gpu_id := manager.acquire()) is not None:
                assert holders.setdefault(gpu_id, manager) is manager
                time.sleep(0.001)
                del holders[gpu_id]
                manager.release(gpu_id)
                granted += 1
        return granted

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(acquire_repeatedly, managers)) >= 2


@pytest.mark.parametrize("gpu_ids", ["0,1", 3, [-1], [1.5], [True], ["../x"]])
def test_bad_ids_are_refused(new_manager, gpu_ids):
    with pytest.raises(hwlease.UsageError, match="gpu_ids takes"):
        new_manager(gpu_ids)


def test_an_unusable_lock_dir_is_named_and_costs_no_device(sim, new_manager, locks):
    manager = new_manager()
    locks.rmdir()
    locks.write_text("")
    with pytest.raises(hwlease.Error, match="lock_dir"):
        manager.acquire()
    assert not hwlease.Pool().status().leases
    with pytest.raises(hwlease.UsageError, match="lock_dir"):
        new_manager()


@pytest.mark.parametrize(
    ("variables", "value"),
    [
        ({"GEMS_VENDOR": "hygon"}, "0"),
        ({"MUSA_VISIBLE_DEVICES": "0", "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}, "1"),
        ({"MACA_VISIBLE_DEVICES": "0", "ASCEND_RT_VISIBLE_DEVICES": ""}, "None"),
    ],
)
def test_autoload_is_switched_off_only_by_flagoss_names(machine, variables, value):
    program = """
import os
from hwlease.compat import LocalClock
before = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD")
from hwlease.compat import detect_device_type
print(before, os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD"))
"""
    before = variables.get("TORCH_DEVICE_BACKEND_AUTOLOAD")
    assert machine.python(program, env=variables) == f"{before} {value}\n"
