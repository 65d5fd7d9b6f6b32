"""What a name means once several jobs have had it."""

import os

import pytest

from hwlease.engine.jobs import history, job_records
from hwlease.engine.jobs.report import Report

LONG_AGO = "2020-01-01T00:00:00+00:00"


def test_a_batch_in_the_foreground_is_not_judged_by_its_last_job(jobs, sim):
    batch = "batch", "-j1", "--name", "sweep", "--repeat", "2"
    assert sim.hwlease(*batch, "--", "sh", "-c", "test {job} = 2 -o -e mended").returncode == 1
    assert (jobs.wait("sweep"), jobs.show("sweep")["kind"]) == (1, "batch")
    assert len(jobs.history()) == 2
    (sim.folder / "mended").touch()
    assert sim.hwlease(*batch, "--resume", "--", "sh", "-c", "test {job} = 2 -o -e mended").returncode == 0
    assert jobs.wait("sweep") == 0


@pytest.mark.parametrize(("kind", "status"), [("job", 0), ("batch", 125)])
def test_a_later_success_replaces_a_lost_job_but_not_the_lost_batch_that_it_was_part_of(jobs, kind, status):
    path = history.history_path(os.environ)
    lost = Report(command=("train",), id="aaaa00000001", name="tr", ended="lost", started=LONG_AGO)
    records = job_records.JobRecords(os.environ)
    created = records.create(lost.to_dict(), {"kind": kind, "history_file": path})
    # A new file has none of the locks of the one that it replaces.
    with open(created) as old:
        text = old.read()
    os.unlink(created)
    with open(created, "w") as new:
        new.write(text)
    os.utime(created, (0, 0))
    history.append(path, Report(command=("train",), id="bbbb00000002", name="tr", ended="exit", exit_code=0))
    assert jobs.wait("tr") == status


def test_a_name_that_a_running_batch_has_yet_to_reach_does_not_mean_an_earlier_success(jobs, sim):
    batch = ["batch", "--repeat", "2", "-j", "1", "--name", "try-{job}"]
    assert sim.hwlease(*batch, "--logs", "old", "--", "true").returncode == 0
    rerun = jobs.submit(*batch, "-d", "--logs", "new", "--", *jobs.gated)
    status, message = jobs.ask("wait", "try-2")
    assert status == 2 and f"batch {rerun} has yet to run" in message
    assert jobs.ask("show", "try-2")[0] == 0
    for status in 0, 3:
        jobs.open_gate(status)
    assert (jobs.wait(rerun), jobs.wait("try-1"), jobs.wait("try-2")) == (1, 0, 3)
