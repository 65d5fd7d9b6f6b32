"""`run --detach` and `batch --detach`, with `logs`, `wait` and `show`."""

import json
import os
import pty
import signal
import sys

import pytest

from acme import card
from hwlease.engine.jobs import own_record
from hwlease.engine.pool import OwnRecord, Report, new_id
from hwlease.errors import Error
from slow_driver import Driver
from support import HWLEASE, until

LOGIN = "import os; os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execlp('bash', 'bash', '--norc', '-i')"


def test_jobs_survive_logging_out_and_start_in_the_order_of_submission(jobs, sim):
    outer, inner = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    shell = sim.start([sys.executable, "-c", LOGIN], env={"HISTFILE": os.devnull}, **streams)
    os.close(inner)
    script = "read line < gate; echo $0 >> order"
    os.write(
        outer, f"for n in 1 2 3; do hwlease run -dq -n 4 --name $n -- sh -c '{script}' $n; done".encode()
    )
    os.write(outer, b"; touch submitted\n")
    until((sim.folder / "submitted").exists)
    os.close(outer)
    assert shell.wait() != 0
    for _ in range(3):
        jobs.open_gate()
    assert jobs.wait("1", "2", "3") == 0
    assert (sim.folder / "order").read_text().split() == ["1", "2", "3"]


def test_a_job_has_one_id_throughout_a_private_log_and_none_of_the_callers_pipes(jobs, sim):
    reader, writer = os.pipe()
    script = "echo $HWLEASE_ID $SECRET; read line < gate; echo bye >&2; exit 3"
    job = jobs.run(
        "-q", "--report", "r.json", "--", "sh", "-c", script, env={"SECRET": "s3cr"}, pass_fds=[writer]
    )
    os.close(writer)
    with open(reader) as pipe:
        assert pipe.read() == ""
    jobs.until_logged(job, f"{job} s3cr\n")
    shown = jobs.show(job[:4].upper())
    assert (shown["state"], shown["exit_code"], len(shown["devices"])) == ("running", None, 1)
    follower = sim.start([HWLEASE, "logs", "-f", job])
    assert follower.stdout.readline() == f"{job} s3cr\n"
    jobs.open_gate()
    assert (follower.stdout.read(), follower.wait(), jobs.wait(job)) == ("bye\n", 0, 3)
    report, log = json.loads((sim.folder / "r.json").read_text()), jobs.state / "logs" / f"{job}.log"
    assert (report["id"], report["cwd"], report["log"]) == (job, str(sim.folder), str(log))
    assert jobs.history() == [report] and report["user"]
    assert jobs.show(job).items() >= (report | {"state": "finished"}).items()
    assert "exited with 3" in jobs.ask("show", job)[1]
    for file in (each for each in jobs.state.rglob("*") if each.is_file()):
        assert file.stat().st_mode & 0o777 == 0o600
        assert file == log or "s3cr" not in file.read_text()


def test_without_a_history_a_chosen_log_keeps_each_jobs_output_apart(jobs, sim, monkeypatch):
    monkeypatch.setenv("HWLEASE_HISTORY", "off")
    (sim.folder / "out.log").write_text("earlier\n")
    ids = []
    for word in ("one", "two"):
        flags = ["-q", "--log", "out.log", "--name", "same"]
        ids.append(jobs.run(*flags, "--", "echo", word, env={"HWLEASE_HISTORY": "off"}))
        assert jobs.wait("same") == 0
    assert [jobs.ask("logs", each)[1] for each in (*ids, "same")] == ["one\n", "two\n", "two\n"]
    assert (sim.folder / "out.log").read_text() == "earlier\none\ntwo\n"
    assert not (jobs.state / "history.jsonl").exists()


def test_a_later_jobs_output_in_a_new_file_is_not_shown_as_an_earlier_jobs(jobs, sim):
    old = jobs.run("-q", "--log", "out.log", "--", "echo", "old")
    assert jobs.wait(old) == 0
    (sim.folder / "out.log").unlink()
    assert jobs.wait(jobs.run("-q", "--log", "out.log", "--", "echo", "a newer result")) == 0
    status, message = jobs.ask("logs", old)
    assert status == 125 and "has changed" in message


def test_chained_jobs_that_share_a_log_each_show_their_own_output(jobs):
    first = jobs.run("-q", "--log", "out.log", "--", "sh", "-c", "read line < gate; echo one")
    second = jobs.run("-q", "--log", "out.log", "--after", first, "--", "echo", "two")
    jobs.open_gate()
    assert jobs.wait(second) == 0
    assert [jobs.ask("logs", each)[1] for each in (first, second)] == ["one\n", "two\n"]


@pytest.mark.parametrize(("status", "words"), [(0, "two"), (1, "exited with 1")])
def test_following_a_waiting_job_skips_the_output_of_the_job_before_it(jobs, sim, status, words):
    first = jobs.run("-q", "--log", "out.log", "--", "sh", "-c", "read s < gate; echo earlier; exit $s")
    second = jobs.run("-q", "--log", "out.log", "--after", first, "--", "echo", "two")
    following = sim.start([HWLEASE, "logs", "-f", second])
    assert jobs.ask("logs", second) == (0, "")
    jobs.open_gate(status)
    for output in following.communicate()[0], jobs.ask("logs", second)[1]:
        assert words in output and "earlier" not in output


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("-d --log missing/log -- true", 2, "cannot write the log"),
        ("-d --log gate -- true", 2, "a terminal or a pipe"),
        ("-d --log= -- true", 2, "name is empty"),
        ("-d --log bin -- true", 2, "is a directory"),
        ("-d --log r --report r -- true", 2, "the report goes there"),
        ("--log r -- true", 2, "with --detach"),
        ("-d --after nobody -- true", 2, "no job called 'nobody'"),
        ("-d --after= -- true", 2, "is empty"),
        ("--in= -- true", 2, "is empty"),
        ("-d -- bash", 2, "would run nothing"),
        ("-d -- sh -es a", 2, "would run nothing"),
        ("-d -- python -u - a", 2, "would run nothing"),
        ("-d -- ture", 127, "not found"),
    ],
)
def test_bad_input_is_refused_before_anything_is_recorded(jobs, arguments, status, words):
    refusal = jobs.ask("run", *arguments.split())
    assert refusal[0] == status and words in refusal[1]
    assert not list(jobs.state.rglob("*.*"))


def test_a_request_that_can_never_be_granted_fails_at_once_and_leaves_nothing(jobs, sim):
    done = sim.hwlease("run", "-d", "-n", "5", "--", "true")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (69, "", 1)
    assert not list(jobs.state.rglob("*.*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_submitter_during_a_slow_reading_submits_nothing(jobs, sim, number):
    del sim.environ["HWLEASE_SIMULATE"]
    driver = Driver(sim, [card(0)])
    submitter = driver.start_held_reading(lambda: sim.start([HWLEASE, "run", "-d", "--", "touch", "ran"]))
    submitter.send_signal(number)
    assert (submitter.communicate(), submitter.returncode) == (("", ""), -number)
    until(lambda: not list(jobs.state.rglob("*.*")), "the removal of the record and the log")


def test_a_batch_is_one_job_with_the_batchs_id(jobs):
    batch = jobs.submit("batch", "-", "-d", "--name", "sweep", input="read line < gate\nexit 4\n")
    assert [each["id"] for each in jobs.status()["batches"]] == [batch]
    assert jobs.show("sweep").items() >= {"id": batch, "kind": "batch", "state": "running"}.items()
    jobs.open_gate()
    assert jobs.wait("sweep") == jobs.wait(batch) == 1
    assert "1 failed" in jobs.ask("logs", "sweep")[1]
    assert sorted(each["exit_code"] for each in jobs.history()) == [0, 4]


def test_a_user_cannot_have_more_detached_jobs_than_the_limit(jobs, monkeypatch):
    monkeypatch.setattr(own_record, "MOST_DETACHED_JOBS", 2)
    first, _ = (OwnRecord(os.environ, Report(command=("true",), id=new_id()), {}) for _ in range(2))
    with pytest.raises(Error, match=r"2 detached jobs.*batch --detach"):
        OwnRecord(os.environ, Report(command=("true",), id=new_id()), {})
    first.finish(first.end_unstarted(ended="cancelled"))
    OwnRecord(os.environ, Report(command=("true",), id=new_id()), {})
