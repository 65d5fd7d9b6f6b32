"""Stopping the last release's jobs with this code, and the other way round."""

import json
from pathlib import Path

import pytest

from support import HWLEASE, REPOSITORY, until
from users import ADA, as_user, needs_users

pytestmark = pytest.mark.release

OLD = REPOSITORY / ".venv-release/bin/hwlease"


def start(sim, program, devices, *flags):
    """Start a job that prints its lease's id and ends with its stdin. Return once it runs or waits."""
    process = sim.start([*program, "run", "-n", devices, *flags, "--", "sh", "-c", "echo $HWLEASE_ID; cat"])
    assert process.stderr.readline()
    return process


def test_none_of_the_releases_waiters_starts_when_all_are_stopped(sim):
    holder = start(sim, [OLD], 3)
    queue = [(OLD, 4), (OLD, 1), (OLD, 1), (HWLEASE, 4), (OLD, 1), (OLD, 2), (HWLEASE, 1), (OLD, 1)]
    waiters = [start(sim, [program], devices) for program, devices in queue]
    assert sim.hwlease("stop", "--all", "--reason", "wrong data").returncode == 0
    assert {(waiter.wait(), waiter.stdout.read()) for waiter in waiters} == {(143, "")}
    assert holder.wait() == 143
    assert not list(Path(sim.environ["HWLEASE_DIR"]).glob("stop*"))


@needs_users
def test_root_stops_the_releases_job_whose_report_cannot_say_who_did(sim):
    report_file = sim.folder / f"home-{ADA}/report.json"
    holder = start(sim, [*as_user(sim, ADA), OLD], 4, "--report", report_file)
    waiter = start(sim, [*as_user(sim, ADA), OLD], 4)
    status = sim.status()
    ids = [each["id"] for each in status["leases"] + status["waiting"]]
    assert sim.hwlease("stop", *ids, "--reason", "maintenance").returncode == 0
    assert (holder.wait(), waiter.wait(), waiter.stdout.read()) == (143, 143, "")
    report = json.loads(report_file.read_text())
    assert report["ended"] == "stopped" and "stopped_by" not in report


def test_the_releases_stop_counts_as_the_owners_without_a_reason(sim):
    holder = start(sim, [HWLEASE], 4, "--name", "train", "--report", "report.json")
    waiter = start(sim, [HWLEASE], 4, "--name", "late")
    for name, job in (("late", waiter), ("train", holder)):
        assert (sim.execute([OLD, "stop", name]).returncode, job.wait()) == (0, 143)
    report = json.loads((sim.folder / "report.json").read_text())
    assert (report["stopped_by"], report["stop_reason"]) == (report["user"], None)


def test_says_how_to_end_the_releases_batch(sim):
    (sim.folder / "jobs.txt").write_text("touch ran; sleep 60\n")
    batch = sim.start([OLD, "batch", "jobs.txt"])
    until((sim.folder / "ran").exists)
    assert f"SIGTERM to its process (pid {batch.pid})" in sim.hwlease("stop", "--all").stderr
