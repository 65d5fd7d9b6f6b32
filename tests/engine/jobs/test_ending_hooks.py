import os
import signal
import sys

import psutil
import pytest

from acme import install_plugin
from site_plugins import install_site, logged
from support import HWLEASE, REPOSITORY, until

ENDINGS = """
from hwlease.engine.jobs.job_ended import has_ended
from hwlease.engine.store.directory import Store

@hookimpl
def hwlease_job_ended(report):
    log(hook="job", id=report.id, ended=report.ended, released=has_ended(Store(os.environ), report.id))

@hookimpl
def hwlease_lease_ended(lease, held_s):
    log(hook="lease", id=lease.id, held_s=held_s, released=has_ended(Store(os.environ), lease.id))
"""


def calls(machine):
    return [(each["hook"], each["released"]) for each in logged(machine)]


@pytest.mark.parametrize("victim", ["nobody", "launcher", "keeper"])
def test_run_calls_each_hook_once_after_the_release(sim, victim):
    install_site(sim, ENDINGS + "@hookimpl\ndef hwlease_watch_job(): return hwlease.Watcher()")
    job = sim.hold()
    children = psutil.Process(job.pid).children()
    if victim != "nobody":
        keeper = next(child for child in children if child.name() == "hwlease-keeper")
        os.kill(job.pid if victim == "launcher" else keeper.pid, signal.SIGKILL)
        until(lambda: len(logged(sim)) >= 2)
    job.communicate()  # Every process that could call a hook has the same stderr.
    assert sorted(calls(sim)) == [("job", True), ("lease", True)]
    by_hook = {each["hook"]: each for each in logged(sim)}
    assert by_hook["job"]["ended"] == ("exit" if victim == "nobody" else f"{victim}_died")
    assert by_hook["lease"]["id"] == job.lease_id and by_hook["lease"]["held_s"] > 0


def test_a_batch_ends_only_after_the_hooks_of_all_its_jobs(sim):
    install_site(sim, ENDINGS)
    batch = sim.start([HWLEASE, "batch", "-j", "2", "--grid", "n=1,2,3", "--", "true", "{n}"])
    assert batch.wait() == 0
    assert sorted(calls(sim)) == [("job", True)] * 3 + [("lease", True)] * 3
    assert len({each["id"] for each in logged(sim)}) == 3


@pytest.mark.parametrize("end", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_program_need_not_release_its_leases(sim, end):
    install_site(sim, ENDINGS)
    program = f"""
import hwlease, os
pool = hwlease.Pool()
with pool.acquire() as lease:
    lease.spawn(["true"]).wait()
lease.release()
print(len(open("hooks.log").readlines()), flush=True)
idle, busy = pool.acquire(), pool.acquire()
busy.spawn(["sleep", "600"])
if os.fork() == 0:
    idle.release()
    os._exit(0)
os.wait()
{end}
"""
    assert sim.execute([sys.executable, "-c", program]).stdout == "2\n"
    assert [each["hook"] for each in logged(sim)[:2]] == ["job", "lease"]
    leases = [each for each in logged(sim) if each["hook"] == "lease"]
    assert len(leases) == len({each["id"] for each in leases}) == 3
    assert all(each["released"] for each in leases)
    assert [each["ended"] for each in logged(sim) if each["hook"] == "job"] == ["exit", "stopped"]


def test_hooks_that_hang_or_fail_cost_neither_the_status_nor_the_report(sim):
    source = """
        @hookimpl
        def hwlease_job_ended():
            time.sleep(600)

        @hookimpl
        def hwlease_lease_ended():
            raise OSError("the disk is full")
    """
    install_site(sim, source)
    run = ["run", "--report", "out.json", "--", "sh", "-c", "exit 3"]
    done = sim.hwlease(*run, env={"HWLEASE_PROBE_TIMEOUT": "0.2"})
    assert done.returncode == 3 and '"exit_code": 3' in (sim.folder / "out.json").read_text()
    assert "hwlease_job_ended did not return in 0.2 s" in done.stderr and "the disk is full" in done.stderr


def test_the_example_notifies_of_a_jobs_end(sim):
    install_plugin(sim, "notify", (REPOSITORY / "examples/hwlease-notify/hwlease_notify.py").read_text())
    env = {"NOTIFY_COMMAND": "sh -c 'echo \"$0\" > message'"}
    assert sim.hwlease("run", "--name", "it's; me", "--", "false", env=env).returncode == 1
    assert (sim.folder / "message").read_text().startswith("it's; me ended with status 1 after 0 s on ")
