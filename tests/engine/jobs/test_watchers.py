import json
import os
import select
from pathlib import Path

import psutil
import pytest

import hwlease
from acme import card, plug_in
from host_pids import needs_host_pids
from hwlease.engine.jobs.device_use import JobProcesses
from hwlease.engine.store.directory import Store
from site_plugins import install_site, logged
from support import HWLEASE, until

WATCH = """
@hookimpl
def hwlease_add_options(parser):
    parser.add_argument("--readings", type=int, default="1000", help="stop after this many")

@hookimpl
def hwlease_watch_job(lease, options):
    return Counter(lease, options.readings)

class Counter(hwlease.Watcher):
    interval_s = 0.1

    def __init__(self, lease, limit):
        self.lease, self.limit, self.count = lease, limit, 0

    def observe(self, reading):
        self.count += 1
        self.warn("careful")
        log(
            fault=reading.fault,
            own=[[use.device.utilization, *use[1:]] for use in reading.devices],
            outside=[use.device.index for use in reading.outside],
        )
        if self.count >= self.limit or os.path.exists("stop"):
            self.stop_job("idle for 2h")

    def finish(self):
        return {"lease": self.lease.id, "limit": self.limit}

    def closing_words(self):
        return "mean use 7%"
"""


@pytest.fixture(autouse=True)
def only_the_tests_watchers(machine):
    machine.environ["HWLEASE_PLUGINS"] = "-watch"


def report_of(machine):
    return json.loads((machine.folder / "out.json").read_text())


@needs_host_pids
def test_a_watcher_sees_the_jobs_processes_and_can_stop_it(machine):
    plug_in(machine, [card(0), card(1), card(2)])
    install_site(machine, WATCH)
    run = [HWLEASE, "run", "--device", "0", "--report", "out.json", "--readings", "999"]
    job = machine.start([*run, "--", "sh", "-c", "(sleep 600 & echo $!); cat"])
    orphan, other = int(job.stdout.readline()), os.getpid()
    in_use = {"pids": [orphan, other], "pid_memory_mib": {orphan: 500, other: 70}}
    plug_in(machine, [card(0, utilization=7, **in_use), card(1, pids=[orphan]), card(2, pids=[other])])
    seen = {"fault": None, "own": [[7, [orphan], [other], 500]], "outside": [1]}
    until(lambda: seen in logged(machine))
    plug_in(machine, "the driver is gone")
    unknown = {"fault": "acme: the driver is gone", "own": [[None] * 4], "outside": []}
    until(lambda: unknown in logged(machine))
    (machine.folder / "stop").touch()
    assert job.wait() == 143
    report, lines = report_of(machine), job.stderr.read().splitlines()
    assert (report["ended"], report["stop_reason"]) == ("stopped", "idle for 2h")
    assert report["plugins"] == {"site": {"lease": report["id"], "limit": 999}}
    assert lines[1:3] == ["hwlease: site: careful", "hwlease: stopping the job: idle for 2h"]
    assert "job was stopped (idle for 2h; exit 143)" in lines[3] and ", mean use 7%, " in lines[3]


def test_each_job_of_a_batch_has_a_watcher_with_the_flags(sim):
    install_site(sim, WATCH)
    (sim.folder / "jobs.txt").write_text("sleep 600\ntrue\n")
    assert sim.hwlease("batch", "--readings", "2", "jobs.txt", "-j", "1").returncode == 1
    results = [json.loads(line) for line in (sim.folder / "jobs.logs/results.jsonl").read_text().splitlines()]
    assert [each["stop_reason"] for each in results] == ["idle for 2h", None]
    assert all(each["plugins"] == {"site": {"lease": each["id"], "limit": 2}} for each in results)


BROKEN = """
class Broken(hwlease.Watcher):
    interval_s = 0.1

    def observe(self, reading):
        log()
        {}

@hookimpl
def hwlease_watch_job():
    return Broken()
"""


def test_watchers_that_fail_crash_or_hang_cost_only_themselves(sim):
    faults = {"raises": "1 / 0", "crashes": "os.kill(os.getpid(), 9)", "hangs": "time.sleep(600)"}
    for name, fault in faults.items():
        install_site(sim, BROKEN.format(fault), name)
    install_site(sim, WATCH.replace("interval_s = 0.1", "interval_s = 0.2"))
    job = sim.hold("--report", "out.json")
    until(lambda: logged(sim).count({}) == 3)
    stderr = job.communicate()[1]
    assert job.returncode == 0 and list(report_of(sim)["plugins"]) == ["site"]
    assert "raises plugin, which failed: its watcher's observe: ZeroDivisionError" in stderr
    assert "crashes plugin's watcher, as its process crashed" in stderr
    assert "hangs plugin's watcher, as it did not finish in time" in stderr


def test_a_short_spawned_job_has_a_summary_and_no_reading(sim):
    install_site(sim, WATCH.replace("interval_s = 0.1", ""))
    program = (
        "import hwlease; print(hwlease.Pool().acquire().spawn(['true']).wait().plugins['site']['limit'])"
    )
    assert sim.python(program) == "1000\n"
    assert logged(sim) == []


COUNTING = """
@hookimpl
def hwlease_detect():
    return hwlease.Detection(priority=60, evidence="a test")

def read(host):
    log()
    return [hwlease.Device(index=0, name="X", uuid="x-0")]

@hookimpl
def hwlease_enumerate(host):
    return host.once(read)

@hookimpl
def hwlease_energy():
    return [hwlease.Sensor(id="x", name="X", method="sampled", devices=[0], interval_s=0.05)]

@hookimpl
def hwlease_read_energy():
    return {"x": 250}
"""


def test_ten_jobs_cost_one_new_reading_in_each_round(machine):
    install_site(machine, COUNTING + "\n@hookimpl\ndef hwlease_watch_job(): ...", "counting")
    program = """
import os, time
from hwlease._base import waits
from hwlease.engine.jobs.job_reader import JobReader
from hwlease.engine.pool import Hardware, Service, make_request

lease = Service(Hardware(single_threaded=True)).acquire(make_request(), None)
spec, began = lease._describe_job(["true"], os.environ)[0], time.monotonic()
readers = [JobReader(spec, os.getpid(), began, power=not number) for number in range(10)]
os.truncate("hooks.log", 0)
for _ in range(3):
    readings = [waits.run(reader.read(interval_s=600)) for reader in readers]
print(*[round(watts) for watts in readings[0].power_w.values()], readings[1].power_w)
"""
    assert machine.python(program) == "250 {}\n"
    assert len(logged(machine)) == 3


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"memory_used_mib": 0}, ((), (), 0)),
        ({"memory_used_mib": 9000}, (None, None, None)),
        ({}, (None, None, None)),
        ({"memory_used_mib": 0, "pids_fault": "no permission"}, (None, None, None)),
        ({"pids": [os.getpid()]}, ((os.getpid(),), (), None)),
    ],
)
def test_unknown_stays_unknown(fields, expected):
    assert JobProcesses(os.getppid()).use_of(hwlease.Device(index=0, name="X", **fields))[1:] == expected


def test_in_a_container_a_strange_pid_may_be_the_jobs(monkeypatch):
    monkeypatch.setattr("hwlease._base.procfs.pid_namespace", lambda: "pid:[1]")
    device = hwlease.Device(index=0, name="X", pids=[2**22 + 1], pid_memory_mib={2**22 + 1: 500})
    assert JobProcesses(os.getppid()).use_of(device)[1:] == (None, None, None)


def test_a_device_that_a_job_has_leased_itself_is_not_outside(sim):
    launcher = psutil.Process(sim.hold("--device", "0").pid)
    job = next(each for each in launcher.children(recursive=True) if each.name() in ("sh", "cat"))

    def has_own_lease(keeper_pid, index):
        device = hwlease.Device(backend="sim", index=index, name="X", uuid=f"sim-{index}")
        return JobProcesses(keeper_pid).has_own_lease(
            hwlease.DeviceUse(device, (job.pid,)), Store(sim.environ)
        )

    assert has_own_lease(os.getpid(), 0) and not has_own_lease(os.getpid(), 1)
    # A lease that was taken above a job's keeper is not one that the job took.
    assert not has_own_lease(job.ppid(), 0)


HANGS = {
    "start": "time.sleep(600)",
    "observe": "return type('W', (hwlease.Watcher,), {'interval_s': 0.1, 'observe': hang})()",
    "finish": "return type('W', (hwlease.Watcher,), {'finish': hang})()",
    "words": "return type('W', (hwlease.Watcher,), {'closing_words': spin})()",
}
HANGING = """
def hang(*_):
    log()
    time.sleep(600)

def spin(_):
    while True:
        pass

@hookimpl
def hwlease_watch_job():
    {}
"""


def test_a_watcher_may_hang_in_any_call(sim):
    for name, body in HANGS.items():
        install_site(sim, HANGING.format(body), f"in_{name}")
    job = sim.hold()
    until(lambda: logged(sim))
    stderr = job.communicate()[1]
    assert job.returncode == 0
    assert all(f"in_{name} plugin's watcher, as it did not finish in time" in stderr for name in HANGS)


WAITS_FOR_THE_NEXT_LEASE = """
class Late(hwlease.Watcher):
    def finish(self):
        while not os.path.exists("leased-2"):
            time.sleep(0.01)
        return {"finished": True}

@hookimpl
def hwlease_watch_job():
    return Late()
"""


@pytest.fixture
def late(sim):
    """A host whose watcher finishes only once `leased-2` exists, and is waited for without a limit."""
    install_site(sim, WAITS_FOR_THE_NEXT_LEASE)
    (folder := sim.folder / "patient").mkdir()
    (folder / "sitecustomize.py").write_text(
        "from hwlease.engine.jobs import watcher_clock as c; c._ALLOWANCE_S = c._LONGEST_CALL_S = 600"
    )
    sim.environ["PYTHONPATH"] += f":{folder}"
    return sim


def results_of(machine):
    return [
        json.loads(line) for line in (machine.folder / "batch.logs/results.jsonl").read_text().splitlines()
    ]


def test_a_late_watcher_does_not_delay_the_job_after_a_failed_one(late):
    command = ["sh", "-c", "touch leased-{job}; [ {job} = 2 ]"]
    assert late.hwlease("batch", "-n", "4", "--repeat", "2", "--retries", "1", "--", *command).returncode == 1
    results = sorted(results_of(late), key=lambda each: each["job"])
    assert [(each["attempt"], each["exit_code"]) for each in results] == [(1, 1), (2, 1), (1, 0)]
    assert all(each["plugins"] == {"site": {"finished": True}} for each in results)


def test_fail_fast_frees_the_devices_and_starts_nothing_while_a_watcher_is_late(late):
    batch = late.start([HWLEASE, "batch", "-n", "4", "--repeat", "2", "--fail-fast", "--", "false"])
    assert any("failed with exit 1" in line for line in batch.stderr)
    assert late.hwlease("run", "-n", "4", "--", "touch", "leased-2").returncode == 0
    assert batch.wait() == 1 and [each["job"] for each in results_of(late)] == [1]


def test_waiters_are_woken_while_a_watcher_is_late(late):
    job = late.hold()
    [path] = [each for each in Path(late.environ["HWLEASE_DIR"]).iterdir() if each.is_fifo()]
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as fifo:
        job.stdin.close()
        select.select([fifo], [], [])
    (late.folder / "leased-2").touch()
    assert job.wait() == 0


RELEASES = """
import asyncio, threading, hwlease

def lease_again():
    with hwlease.Pool().acquire(4):
        open("leased-2", "w").close()

if __name__ == "__main__":
    lease = hwlease.Pool().acquire(4)
    job = lease.spawn(["sleep", "600"])
    threading.Thread(target=lease_again).start()
    {}
    print(job.poll().plugins)
"""


@pytest.mark.parametrize("release", ["lease.release()", "asyncio.run(lease.release_async())"])
def test_a_release_frees_the_devices_before_it_waits_for_a_late_watcher(late, release):
    assert late.python(RELEASES.format(release)) == "{'site': {'finished': True}}\n"


def test_a_late_watcher_does_not_delay_an_executors_next_task(late):
    program = """
import os, hwlease
with hwlease.Executor(devices=4) as executor:
    futures = [executor.submit(os.mkdir, f"leased-{number}") for number in (1, 2)]
print([future.result() for future in futures])
"""
    assert late.python(program) == "[None, None]\n"
