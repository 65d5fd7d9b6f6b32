"""A batch's launchers and keepers are reused, and one job still cannot affect the next."""

import json
import sys

from support import REPOSITORY


def run_one_at_a_time(sim, *lines):
    done = sim.hwlease(
        "batch", "-", "-j", "1", "-n", "4", "--grace", "0.2", "--logs", "logs", input="\n".join(lines)
    )
    results = [json.loads(line) for line in (sim.folder / "logs/results.jsonl").read_text().splitlines()]
    logs = [(sim.folder / "logs" / result["log"]).read_text() for result in results]
    return done, results, logs


def test_each_job_is_measured_alone(sim):
    burn = f'{sys.executable} -c "x = bytearray(200 << 20); sum(range(10**7))"; echo $PPID'
    _, (heavy, light), keepers = run_one_at_a_time(sim, burn, "echo $PPID")
    assert keepers[0] == keepers[1]
    assert (light["peak_rss_mib"] or 0) < 200 <= heavy["peak_rss_mib"]
    assert light["cpu_s"] < heavy["cpu_s"]


def test_a_later_job_that_kills_its_keeper_or_its_group_leaves_nothing_and_stops_nobody_else(sim):
    family = f"{sys.executable} {REPOSITORY}/tests/engine/jobs/family.py lock"
    start = f"sleep 90 | {family} stubborn | (read pids; kill -9"
    _, results, logs = run_one_at_a_time(
        sim, "true", f"{start} $PPID)", f"{family} check", f"{start} 0)", f"{family} check"
    )
    assert [result["exit_code"] for result in results] == [0, 125, 0, 137, 0], logs


def test_idle_supervisors_exit_silently_with_the_batch(sim):
    # The supervisors hold the batch's stderr open, so this returns only when they have exited.
    done = sim.hwlease("batch", "-q", "--grid", "a=1,2,3", "--", "echo", "{a}")
    assert (done.returncode, done.stderr) == (0, "")
