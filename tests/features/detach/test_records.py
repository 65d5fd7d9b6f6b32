"""What the history and the records say about jobs that did not run to their end, and how JOB is resolved."""

import csv
import errno
import json
import os
import shutil

import pytest

from hwlease.engine.jobs import history, job_records
from hwlease.engine.pool import JobRecords, Report


def record(job_id, finished=False, **fields):
    """Write the record of a job that no process supervises."""
    details = {"history_file": history.history_path(os.environ), "boot_id": "an earlier boot"}
    report = Report(command=("train",), id=job_id, ended="lost", **fields).to_dict()
    folder = f"{JobRecords(os.environ).state_folder}/jobs{'' if finished else '/unfinished'}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{job_id}.jsonl", "w") as file:
        print(" " * 128, json.dumps(report | {"detached": details}), sep="\n", file=file)
    return file.name


def test_the_history_has_jobs_that_were_cancelled_gave_up_or_were_lost_in_a_reboot(jobs, sim):
    running = jobs.run("-n", "4", "--", *jobs.gated)
    gave_up = jobs.run("--wait", "0.01", "--report", "r.json", "--", "true")
    cancelled, waiting = (jobs.run("--", "echo", word) for word in ("no", "never"))
    jobs.launcher(cancelled).terminate()
    assert (jobs.wait(gave_up), jobs.wait(cancelled, gave_up)) == (75, 143)
    assert json.loads((sim.folder / "r.json").read_text())["exit_code"] == 75
    jobs.until_logged(running, "running")
    jobs.kill_everything()
    shutil.rmtree(sim.environ["HWLEASE_DIR"])
    listed = {each["id"]: each for each in jobs.history()}
    endings = {gave_up: "not_started", cancelled: "cancelled", running: "lost", waiting: "lost"}
    assert {job_id: each["ended"] for job_id, each in listed.items()} == endings
    assert (len(listed[running]["devices"]), listed[waiting]["command"]) == (4, ["echo", "never"])
    assert (jobs.wait(running), len(jobs.history())) == (125, 4)
    assert "125 lost" in jobs.ask("history")[1]
    rows = {row["id"]: row for row in csv.DictReader(jobs.ask("history", "--csv")[1].splitlines())}
    assert (rows[running]["wall_s"], rows[running]["device_hours"]) == ("", "")
    for job in (running, waiting):
        for report in (listed[job], jobs.show(job)):
            figures = [report[key] for key in ("wall_s", "cpu_s", "peak_rss_mib")]
            assert [*figures, report["energy"]["total_j"]] == [None] * 4
    assert [job for job in endings if listed[job]["waited_s"] is None] == [waiting]
    assert [job for job in endings if jobs.show(job)["started"]] == [running]
    totals = json.loads(jobs.ask("history", "--json")[1])["totals"]
    assert (totals["unmeasured"], totals["untimed"]) == (1, 1)
    assert "at least 0.0000 device-hours (1 job lost)" in jobs.ask("history")[1]


def test_a_job_whose_launcher_is_killed_is_not_lost(jobs):
    job = jobs.run("--", *jobs.gated)
    jobs.until_logged(job, "running")
    jobs.launcher(job).kill()
    assert jobs.wait(job) == 143
    assert [each["ended"] for each in jobs.history()] == ["launcher_died"]


def test_a_lost_job_may_have_run_until_it_was_noticed(jobs):
    record("aaaa00000001", started="2020-01-15T00:00:00+00:00")
    assert "2020-01-1" in jobs.ask("history", "--since", "1h")[1]
    assert "aaaa" not in jobs.ask("history", "--since", "2200-01-01")[1]


def test_a_job_on_another_host_with_the_same_home_folder_is_not_lost(jobs):
    record("aaaa00000001")
    record("aaaa00000002", host="elsewhere")
    assert [each["id"] for each in jobs.history()] == ["aaaa00000001"]
    assert jobs.show("aaaa00000002").items() >= {"state": "waiting", "host": "elsewhere"}.items()


def test_a_full_disk_does_not_turn_a_finished_job_into_a_lost_one(jobs, monkeypatch):
    def write_half(fd, _):
        os.write(fd, b'{"schema": 1, "comm')
        raise OSError(errno.ENOSPC, "No space left on device")

    path = record("aaaa00000001")
    monkeypatch.setattr(job_records, "append_json_line", write_half)
    job_records.finish(path, Report(command=("train",), ended="exit", exit_code=7, log="log").to_dict())
    assert (jobs.wait("aaaa"), jobs.show("aaaa")["ended"]) == (7, "exit")


@pytest.fixture
def earlier(jobs):
    path = history.history_path(os.environ)
    for job_id, name in [
        ("abcd00000001", "tr"),
        ("abcd00000002", "tr"),
        ("beef00000003", "träin,2"),
        ("0" * 12, "beef"),
    ]:
        history.append(path, Report(command=("true",), id=job_id, name=name, ended="exit", exit_code=0))
    with open(path, "a") as file:
        file.write('{"id": "abcd00000001", "name": "tr", damaged\n{"id": "abcd00000009", "name": "tr"}\n')
    return jobs


@pytest.mark.parametrize(
    ("called", "meant"),
    [
        ("tr", "abcd00000002"),
        ("ABCD00000001\r", "abcd00000001"),
        ("träin,2", "beef00000003"),
        ("beef", "0" * 12),
        ("beef0", "beef00000003"),
    ],
)
def test_a_job_is_its_id_the_last_with_that_name_or_the_start_of_its_id(earlier, called, meant):
    assert (earlier.show(called)["id"], earlier.wait(called)) == (meant, 0)


@pytest.mark.parametrize(
    ("command", "called", "words"),
    [("show", "abcd", "fits 2 of your jobs"), ("wait", "bee", "no job called"), ("logs", "tr", "--detach")],
)
def test_a_job_that_is_unknown_or_ambiguous_is_refused(earlier, command, called, words):
    status, message = earlier.ask(command, called)
    assert status == 2 and words in message


def test_a_name_means_the_job_that_has_not_ended_unless_there_are_two(earlier):
    record("cccc00000001", name="tr", host="elsewhere")
    assert earlier.show("tr")["id"] == "cccc00000001"
    record("cccc00000002", name="tr", host="elsewhere")
    assert "fits 2 of your jobs" in earlier.ask("show", "tr")[1]


@pytest.mark.parametrize(("width", "shown"), [(80, ".py --seed 7"), (60, "--seed 7")])
def test_a_narrow_history_leaves_room_for_the_job(jobs, monkeypatch, width, shown):
    command = ("python", "experiments/vision/train.py", "--seed", "7")
    report = Report(command=command, id="aaaa00000001", ended="stopped", exit_code=143, signal=15)
    history.append(history.history_path(os.environ), report)
    monkeypatch.setenv("COLUMNS", str(width))
    lines = jobs.ask("history")[1].splitlines()
    assert max(map(len, lines[:-1])) <= width
    assert lines[2].startswith("aaaa00")
    assert shown in lines[2]
