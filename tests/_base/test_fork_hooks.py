"""Fork hooks, `die_with_parent`, and what a child process does to its parent's leases."""

import os
import signal
import sys

import pytest


def test_hooks_run_in_order_survive_a_failure_and_can_be_removed(machine):
    program = """
import os, hwlease
log = []
def hooks(name):
    return {when: lambda when=when: log.append(when + name) for when in ("before", "parent", "child")}
hwlease.register_fork_hooks(**hooks("1"))
hwlease.register_fork_hooks(**dict.fromkeys(("before", "parent", "child"), lambda: 1 / 0))
hwlease.register_fork_hooks(**hooks("2"))
hwlease.register_fork_hooks(**hooks("3")).remove()
if os.fork():
    os.wait()
print(*log)
"""
    assert machine.python(program).splitlines() == [
        "before2 before1 child1 child2",
        "before2 before1 parent1 parent2",
    ]


WORKERS = """
import multiprocessing, sys, time, hwlease

def work():
    if "lease" in globals():
        lease.release()
    with globals().get("pool", hwlease.Pool()).acquire() as own:
        assert own.spawn(["true"]).wait().exit_code == 0
        assert hwlease.Pool().try_acquire() is None
    print("worked", flush=True)
    if sys.argv[2] == "dies":
        hwlease.die_with_parent()
    print("ready", flush=True)
    time.sleep(90)

if __name__ == "__main__":
    pool = hwlease.Pool()
    lease = pool.acquire(3)
    lease.spawn(["true"]).wait()
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
"""


def start_worker(sim, method, on_parent_death):
    (sim.folder / "workers.py").write_text(WORKERS)
    parent = sim.start([sys.executable, "workers.py", method, on_parent_death])
    assert parent.stdout.readline() + parent.stdout.readline() == "worked\nready\n", parent.stderr.read()
    return parent


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_takes_its_own_leases_and_does_not_affect_its_parents_lease(sim, method):
    parent = start_worker(sim, method, "lives")
    try:
        assert not sim.granted("-n", "2")
        parent.kill()
        assert sim.hwlease("run", "-n", "4", "--", "true").returncode == 0
    finally:
        os.killpg(parent.pid, signal.SIGKILL)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_die_with_parent(sim, method):
    parent = start_worker(sim, method, "dies")
    parent.kill()
    assert parent.communicate(timeout=30)[0] == ""  # The pipe closes only when the worker has died.


@pytest.mark.parametrize("imported", ["import hwlease; hwlease.die_with_parent", "pass"])
def test_die_with_parent_covers_a_parent_that_is_already_dead(machine, imported):
    program = f"""
import os, signal
{imported}
parent = os.getpid()
if os.fork():
    os._exit(0)
while os.getppid() == parent:
    os.sched_yield()
import hwlease
signal.signal(signal.SIGTERM, lambda *_: print("signalled"))
hwlease.die_with_parent(signal.SIGTERM)
"""
    assert machine.start([sys.executable, "-c", program]).communicate()[0] == "signalled\n"


def test_a_jobs_first_process_is_not_mistaken_for_an_orphan(sim):
    program = "import hwlease; hwlease.die_with_parent(); print('alive')"
    assert sim.hwlease("run", "--", sys.executable, "-c", program).stdout == "alive\n"


def test_a_lease_taken_in_a_child_hook_is_kept(sim):
    program = """
import os, hwlease
hwlease.register_fork_hooks(child=lambda: pool.acquire(4))
pool = hwlease.Pool()
if os.fork():
    os.wait()
else:
    print(pool.try_acquire())
"""
    assert sim.python(program) == "None\n"
