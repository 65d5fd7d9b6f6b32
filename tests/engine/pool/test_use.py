"""`use()` and `current_lease()`, with and without a vendor's runtime that has started."""

import io
import json
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import hwlease
from acme import PLUGIN, card, install_plugin, plug_in
from support import HWLEASE, until


@pytest.fixture(autouse=True)
def release_afterwards(monkeypatch):
    monkeypatch.setattr("hwlease.engine.pool.runtimes._started_under_lease", None)
    yield
    if lease := hwlease.current_lease():
        lease.release()


@pytest.fixture
def pool(sim, monkeypatch):
    @hwlease.hookimpl
    def hwlease_traits():
        return hwlease.Traits(runtime_files=["/dev/runtime"])

    monkeypatch.setattr("hwlease.framework.simulator.hwlease_traits", hwlease_traits, raising=False)
    sim.enter(monkeypatch)
    with hwlease.Pool() as pool:
        yield pool


@pytest.fixture
def start_runtime(pool, sim):
    """Give the simulator a device file. Calling the result opens it, as a vendor's runtime would."""
    path = sim.add_file("/dev/runtime", "")
    with ExitStack() as files:
        yield lambda: files.enter_context(path.open())


def keys(lease):
    return [device.key for device in lease.devices]


def held(pool):
    return [lease.id for lease in pool.status().leases]


def test_the_same_call_gives_the_same_lease_until_it_is_released(pool):
    before = dict(os.environ)
    assert hwlease.current_lease() is None
    lease = hwlease.use(devices=1)
    assert all(again is lease for again in (hwlease.use(1), hwlease.use(timeout=5), hwlease.current_lease()))
    assert (held(pool), os.environ["SIM_VISIBLE_DEVICES"]) == ([lease.id], "3")
    lease.release()
    assert (hwlease.current_lease(), dict(os.environ)) == (None, before)
    assert hwlease.use(devices=1) is not lease


def test_other_arguments_replace_the_lease_even_if_they_need_its_devices(pool):
    first = hwlease.use(3)
    second = hwlease.use(4, timeout=0)
    assert (held(pool), os.environ["HWLEASE_ID"]) == ([second.id], second.id)
    assert repr(first).endswith("released>")


def test_a_replacement_keeps_its_devices_since_a_runtime_may_not_be_seen(pool):
    with pool.acquire():
        hwlease.use()
    assert keys(hwlease.use(name="renamed")) == ["sim-2"]


@pytest.mark.parametrize(
    "bad",
    [{"devices": 5}, {"devices": "1"}, {"backend": "none"}, {"memory": "1T"}, {"timeout": "x"}],
    ids=str,
)
def test_a_bad_request_leaves_the_lease_as_it_is(pool, bad):
    lease = hwlease.use()
    with pytest.raises((hwlease.UsageError, hwlease.Unsatisfiable)):
        hwlease.use(**bad)
    assert (hwlease.current_lease(), held(pool)) == (lease, [lease.id])


def test_a_wait_says_why_and_holds_nothing(pool, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    with pool.acquire(3, name="theirs") as theirs, ThreadPoolExecutor() as threads:
        old = hwlease.use()
        waiting = threads.submit(hwlease.use, 2)
        until(lambda: "itself" in stderr.getvalue())
        assert held(pool) == [theirs.id]
        with pytest.raises(hwlease.Timeout, match="another thread"):
            hwlease.use(2, timeout=0)
        theirs.release()
    released, why, own, granted = stderr.getvalue().splitlines()
    assert old.id in released
    assert why.startswith("hwlease: waiting: ")
    assert "theirs" in why
    assert "itself holds 1 lease" in own
    assert granted == f"hwlease: granted {waiting.result()!r}"


def test_threads_get_one_lease_which_lasts_until_the_last_block_ends(pool, capsys, monkeypatch):
    monkeypatch.setattr("hwlease.engine.pool.process_lease._calling_threads", set())
    all_inside = threading.Barrier(4)

    def enter(_):
        with hwlease.use() as lease:
            all_inside.wait()
            return lease

    with hwlease.use() as outer, ThreadPoolExecutor(4) as threads:
        assert set(threads.map(enter, range(4))) == {outer}
        assert held(pool) == [outer.id]
    assert held(pool) == []
    assert capsys.readouterr().err.count("hwlease.Executor") == 1


def test_a_second_apply_names_the_way_out(pool):
    with pool.acquire() as first, pool.acquire() as second:
        first.apply()
        assert hwlease.use() is first
        with pytest.raises(hwlease.Error, match=r"current_lease\(\)\.release\(\)"):
            second.apply()
        hwlease.current_lease().release()
        second.apply()
        assert os.environ["HWLEASE_ID"] == second.id


def test_a_lease_shows_as_one_line(pool):
    lease = hwlease.use(2, memory="20G", name="a\nb", time_limit="2h30s")
    assert (
        repr(lease)
        == f"<Lease {lease.id} 'a\\nb': sim 2-3 (Simulated), a share of 20 GiB, 2h00m left, applied>"
    )


def test_a_lease_past_its_time_limit_is_overdue(pool, command):
    with pool.acquire(time_limit=0.001) as late, pool.acquire(time_limit="1h"), pool.acquire():
        until(lambda: "overdue" in repr(late))
        assert [lease["overdue"] for lease in json.loads(command("status", "--json").out)["leases"]] == [
            True,
            False,
            False,
        ]
        [row] = [line for line in command("status").out.splitlines() if "overdue" in line.split()]
        assert late.id in row


def test_a_runtime_that_started_without_a_lease_refuses_one(pool, start_runtime):
    start_runtime()
    before = dict(os.environ)
    with pytest.raises(hwlease.Error, match=r"sim runtime has already started.*Restart the process"):
        hwlease.use()
    assert held(pool) == []
    with pool.acquire() as lease:
        with pytest.raises(hwlease.Error, match="Restart the process"):
            lease.apply()
        assert (hwlease.current_lease(), dict(os.environ)) == (None, before)
        with pytest.warns(RuntimeWarning, match="already started") as warned:
            lease.apply(strict=False)
        assert warned[0].filename == __file__
    with pytest.raises(hwlease.Error, match="Restart the process"):
        hwlease.use()
    assert len(hwlease.use(4).devices) == 4  # These are the very devices that the runtime sees.


def test_a_mask_that_the_program_has_changed_says_nothing_of_the_runtime(pool, start_runtime, monkeypatch):
    start_runtime()
    monkeypatch.setenv("SIM_VISIBLE_DEVICES", "0,1,2,3")
    with pytest.raises(hwlease.Error, match="Restart the process"):
        hwlease.use(4)


@pytest.mark.parametrize("other", [{"devices": 2}, {"device_ids": 0}, {"exclude": 3}, {"cpus": 1}], ids=str)
def test_a_started_runtime_keeps_its_lease_when_other_devices_are_asked_for(pool, start_runtime, other):
    lease = hwlease.use()
    start_runtime()
    with pytest.raises(hwlease.Error, match=f"on sim 3 .*{lease.id} is still applied. Restart the process"):
        hwlease.use(**other)
    assert (hwlease.use(), held(pool)) == (lease, [lease.id])


def test_a_started_runtime_gets_its_own_devices_again(pool, start_runtime):
    with pool.acquire(2):
        hwlease.use()
    start_runtime()
    for arguments in ({"name": "renamed"}, {"memory": "50G"}, {"memory": "60G"}, {"memory": "10G"}, {}):
        lease = hwlease.use(**arguments)
        assert (keys(lease), held(pool)) == (["sim-1"], [lease.id])
    lease.release()
    with pool.acquire(device_ids=1):
        with pytest.raises(hwlease.Error, match=r"Restart the process.*device_ids=\[1\]"):
            hwlease.use()
        with pytest.raises(hwlease.Timeout):
            hwlease.use(device_ids=[1], timeout=0)
    assert keys(hwlease.use()) == ["sim-1"]


def test_a_started_runtime_does_not_lose_its_device_to_a_waiter_or_a_neighbour(pool, start_runtime):
    lease = hwlease.use(memory="20G")
    start_runtime()
    with pool.acquire(device_ids=3, memory="20G"), pytest.raises(hwlease.Error, match="still applied"):
        hwlease.use()
    with ThreadPoolExecutor() as threads, hwlease.Pool() as rivals:
        threads.submit(rivals.acquire, device_ids=3)
        until(lambda: pool.status().waiting)
        with pytest.raises(hwlease.Error, match="still applied"):
            hwlease.use()
    assert held(pool) == [lease.id]


NO_PICKING = """
import hwlease
@hwlease.hookimpl
def hwlease_adjust_request(request):
    if request.device_ids or request.allow:
        raise hwlease.Unsatisfiable("do not pick cards")
"""


@pytest.mark.parametrize("runtime", ["", "runtime = open(os.environ['HWLEASE_SYSROOT'] + '/dev/acme')"])
def test_a_site_sees_only_what_the_user_asked_for_when_a_lease_is_replaced(machine, runtime):
    plug_in(machine, [card(0), card(1)])
    install_plugin(machine, "site", NO_PICKING)
    program = f"import os, hwlease\nold = hwlease.use()\n{runtime}\nnew = hwlease.use(name='b')\n"
    assert machine.python(program + "print(new.name, new.devices[0].key == old.devices[0].key)") == "b True\n"


FAILS_AFTER_TWO_READINGS = """    with open(host.environ["READINGS"], "a") as readings:
        if print(file=readings, flush=True) or 2 < readings.tell() < 6:
            raise hwlease.DriverError("the driver is restarting", "wait")
    cards = """


def test_a_driver_that_fails_while_a_lease_is_replaced_is_waited_for(machine):
    install_plugin(machine, "acme", PLUGIN.replace("    cards = ", FAILS_AFTER_TWO_READINGS))
    plug_in(machine, [card(0), card(1)])
    program = "import hwlease; hwlease.use(); print(len(hwlease.use(2).devices))"
    assert machine.python(program, env={"READINGS": str(machine.folder / "readings")}) == "2\n"


OWN_CONTEXT = """
import json, os, hwlease
def show_on_card_1(*pids):
    cards = json.load(open(os.environ["HWLEASE_SYSROOT"] + "/dev/acme"))
    cards[1] |= {"pids": pids, "memory_used_mib": 5000}
    json.dump(cards, open(os.environ["HWLEASE_SYSROOT"] + "/dev/acme", "w"))
hwlease.use()
runtime = open(os.environ["HWLEASE_SYSROOT"] + "/dev/acme")
show_on_card_1(os.getpid())
hwlease.use(name="renamed").release()
with hwlease.use() as lease:
    print(lease.devices[0].index)
show_on_card_1(os.getpid(), os.getppid())
try:
    hwlease.use()
except hwlease.Error as error:
    print(error)
"""


def test_only_the_process_itself_may_be_found_on_the_card_that_it_takes_again(machine):
    plug_in(machine, [card(0), card(1)])
    again, refusal = machine.python(OWN_CONTEXT).splitlines()
    assert again == "1"
    assert "cannot be granted on them now" in refusal


INHERITED = """
import os, sys, hwlease
lease = hwlease.current_lease()
assert isinstance(lease, hwlease.Lease) and lease is hwlease.current_lease()
assert (lease.memory_mib, lease.memory_fraction, lease.name) == (20480, 0.25, "outer") and lease.until
assert lease.env["ACME_VISIBLE_DEVICES"] == "1,2" and lease.environ() == os.environ
print(lease)
with lease:
    lease.apply()
for refused in (lease.release, lambda: lease.spawn(["true"])):
    try:
        refused()
    except hwlease.Error as error:
        print(error)
with hwlease.use(1) as nested:
    if os.fork() == 0:
        print(hwlease.current_lease().id == nested.id, hwlease.use(1).id != nested.id, flush=True)
        os._exit(0)
    os.wait()
assert hwlease.current_lease() is lease
runtime = open(os.environ["HWLEASE_SYSROOT"] + "/dev/acme")
print([device.index for device in hwlease.use(2).devices])
"""


def test_an_inherited_lease_can_be_read_and_divided_but_not_released(machine):
    plug_in(machine, [card(0), card(1), card(2)])
    flags = ["--device", "1,2", "--memory", "20G", "--name", "outer", "--time-limit", "2h"]
    done = machine.execute([HWLEASE, "run", *flags, "--", sys.executable, "-uc", INHERITED])
    assert done.returncode == 0, done.stderr
    line, release, spawn, in_fork, same_devices = done.stdout.splitlines()
    assert re.search(r"'outer': acme 1-2 \(X1\), a share of 20 GiB, \w+ left, inherited>$", line)
    assert "cannot be released" in release
    assert "nested lease" in spawn
    assert (in_fork, same_devices) == ("True True", "[1, 2]")


def test_the_id_of_a_lease_that_has_ended_names_no_lease(pool, monkeypatch):
    with pool.acquire() as lease:
        pass
    for value in (lease.id, "../x"):
        monkeypatch.setenv("HWLEASE_ID", value)
        assert hwlease.current_lease() is None
