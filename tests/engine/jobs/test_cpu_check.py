"""The warning about a process that has left its job's CPUs."""

import os
import sys
from types import SimpleNamespace

from hwlease.engine.jobs.cpu_check import CpuCheck
from support import HWLEASE


def test_only_a_process_that_stays_outside_is_named_and_only_once(machine, two_cpus):
    leased, other = two_cpus
    rank = machine.start(["cat"])
    check = CpuCheck([leased], lambda: [SimpleNamespace(pid=rank.pid, name="cat")])

    def warnings_on(cpu, calls):
        os.sched_setaffinity(rank.pid, [cpu])
        return list(filter(None, (check.new_warning() for _ in range(calls))))

    assert warnings_on(other, 1) == warnings_on(leased, 25) == []
    [warning] = warnings_on(other, 25)
    assert f"cat (pid {rank.pid}) runs on CPUs {other}, outside the job's {leased};" in warning


def test_a_job_that_widens_its_mask_is_warned_and_goes_on(sim, two_cpus):
    program = f"import os; os.sched_setaffinity(0, {two_cpus}); input()"
    job = sim.start([HWLEASE, "run", "-q", "--cpus", "1", "--", sys.executable, "-c", program])
    assert "outside the job's" in job.stderr.readline()
    job.communicate("\n")
    assert job.returncode == 0
