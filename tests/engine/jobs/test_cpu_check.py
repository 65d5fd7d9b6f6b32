"""A process that has left its job's CPUs is moved back."""

import os
import sys
from types import SimpleNamespace

from hwlease.engine.jobs.cpu_check import CpuCheck
from support import HWLEASE

WITH_A_THREAD = """
import os, threading
(thread := threading.Thread(target=input)).start()
os.sched_setaffinity(thread.native_id, {cpus})
os.sched_setaffinity(0, {cpus})
print(os.getpid(), thread.native_id, flush=True)
"""


def test_only_a_process_that_stays_outside_is_moved_and_it_is_named_once(machine, two_cpus):
    leased, other = two_cpus
    rank = machine.start(["cat"])
    check = CpuCheck([leased], lambda: [SimpleNamespace(pid=rank.pid, name="cat")])

    def warnings_on(cpu, calls):
        os.sched_setaffinity(rank.pid, [cpu])
        return list(filter(None, (check.enforce() for _ in range(calls))))

    assert warnings_on(other, 1) == warnings_on(leased, 25) == []
    [warning] = warnings_on(other, 25)
    assert f"cat (pid {rank.pid}) runs on CPUs {other}, outside the job's {leased};" in warning
    assert warnings_on(other, 25) == []
    assert os.sched_getaffinity(rank.pid) == {leased}


def test_a_job_that_widens_its_affinity_is_moved_back_with_its_threads_and_goes_on(sim, two_cpus):
    program = WITH_A_THREAD.format(cpus=two_cpus)
    job = sim.start([HWLEASE, "run", "-q", "--cpus", "1", "--", sys.executable, "-c", program])
    threads = map(int, job.stdout.readline().split())
    warning = job.stderr.readline()
    for thread in threads:
        [cpu] = os.sched_getaffinity(thread)
        assert f"outside the job's {cpu};" in warning
    job.communicate("\n")
    assert job.returncode == 0
