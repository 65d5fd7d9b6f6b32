"""Running a batch: the order of its jobs, retries, signals, logs and progress messages."""

import os
import pty
import shutil
import signal
from contextlib import suppress

import pytest

from hwlease.engine.jobs.report import Report
from hwlease.features.batch.display import summary
from hwlease.features.batch.progress import Failure, Progress, RunningTask
from hwlease.features.batch.tasks import tasks_of
from support import HWLEASE, until


def test_each_job_has_a_log_and_a_result_and_failures_are_listed(sweep):
    jobs = "# mine\necho $SIM_VISIBLE_DEVICES; cat\necho '[red]' >&2; exit 3\n"
    done = sweep.machine.hwlease("batch", "-", "--logs", "jobs.logs", "-j", 1, "--name", "mine", input=jobs)
    good, bad = sweep.results()
    assert (done.returncode, done.stdout) == (1, "")
    assert [(r["schema"], r["job"], r["line"], r["name"], r["exit_code"]) for r in (good, bad)] == [
        (1, 1, 2, "mine", 0),
        (1, 2, 3, "mine", 3),
    ]
    assert (sweep.logs / good["log"]).read_text() == good["devices"][0]["visible_id"] + "\n"
    assert (sweep.logs / bad["log"]).read_text() == "[red]\n"
    ending = done.stderr.partition("2 jobs: 1 succeeded, 1 failed")[2]
    assert "job 2 (line 3) failed with exit 3" in ending
    assert f"jobs.logs/{bad['log']}" in ending
    assert "\x1b" not in done.stderr


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_lines_run_under_bash_and_resume_under_another_shell(sweep):
    (sweep.folder / ".bashrc").write_text("echo bashrc >> ran")
    sweep.write("(sleep 0.1; echo {1..3}) &> log", "[[ a == a* ]] && echo a >> ran", "true")
    assert sweep.run(env={"HOME": str(sweep.folder), "SSH_CLIENT": "x", "SHLVL": "0"}).returncode == 0
    assert (sweep.lines("log"), sweep.lines("ran")) == (["1 2 3"], ["a"])
    sweep.write("echo b >> ran", "true")
    done = sweep.machine.execute([HWLEASE, "batch", "jobs.txt", "--resume"], env={"PATH": str(sweep.folder)})
    assert "1 succeeded, 1 done before" in done.stderr
    assert sweep.results()[-1]["command"][0] == "/bin/sh"


def test_stop_says_how_a_whole_batch_is_ended(sweep):
    sweep.write(sweep.wait_for_file("go"), sweep.wait_for_file("go"))
    batch = sweep.start("--name", "sweep")
    leases = until(lambda: len(now := sweep.machine.status()["leases"]) == 2 and now)
    assert (
        f"`hwlease stop {leases[0]['batch']}` ends it"
        in sweep.machine.hwlease("stop", leases[0]["id"]).stderr
    )
    assert batch.poll() is None


def test_text_reaches_the_job_and_resumes_whatever_the_locale(sweep):
    sweep.write("echo café > ran")
    assert sweep.run(env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}).returncode == 0
    assert sweep.lines("ran") == ["café"]
    assert "0 succeeded, 1 done before" in sweep.run("--resume", env={"LC_ALL": "C.UTF-8"}).stderr


def test_a_grid_passes_values_as_text_and_a_missing_program_fails_only_its_job(sweep):
    grid = ("--grid", "tool=absent,echo", "--grid", "a=$(touch ran) *", "--", "{tool}", "{a}")
    done = sweep.machine.hwlease("batch", "--logs", "jobs.logs", *grid)
    missing, echo = sorted(sweep.results(), key=lambda result: result["job"])
    assert (done.returncode, missing["exit_code"], echo["exit_code"]) == (1, 127, 0)
    assert "command not found" in (sweep.logs / missing["log"]).read_text()
    assert (sweep.logs / echo["log"]).read_text() == "$(touch ran) *\n"


def test_as_many_run_as_fit_and_only_the_next_one_queues(sweep):
    sweep.write(*(f"echo $HWLEASE_DEVICES >> held; {sweep.wait_for_file('go')} # {n}" for n in range(1, 11)))
    batch = sweep.start("--memory", "50%", "--wait", 0)
    until(lambda: len(sweep.lines("held")) == 8)
    status = until(lambda: (now := sweep.machine.status())["waiting"] and now)
    assert sorted(sweep.lines("held")) == [f"sim-{n // 2}" for n in range(8)]
    assert sorted(lease["command"][-1][-1] for lease in status["leases"]) == list("12345678")
    assert [waiter["command"][-1][-1] for waiter in status["waiting"]] == ["9"]
    sweep.touch("go")
    assert batch.wait() == 0
    assert len(sweep.results()) == 10


def test_another_user_gets_a_turn_in_the_middle(sweep):
    sweep.write(sweep.wait_for_file("go"), "echo second >> order", "echo third >> order")
    batch = sweep.start("-n", 4)
    until(lambda: sweep.machine.status()["waiting"])
    other = sweep.machine.start(["hwlease", "run", "--", "sh", "-c", "echo other >> order"])
    until(lambda: len(sweep.machine.status()["waiting"]) == 2)
    sweep.touch("go")
    assert (batch.wait(), other.wait()) == (0, 0)
    assert sweep.lines("order") == ["second", "other", "third"]


def test_wait_limits_the_time_spent_behind_others(sweep):
    sweep.write("true")
    sweep.machine.hold("-n", 4)
    done = sweep.run("--wait", 0.05)
    assert (done.returncode, sweep.results()) == (75, [])
    assert "not granted within" in done.stderr


def test_retries_and_time_limits_are_per_job(sweep):
    sweep.write("echo try; [ -e tried ] || ! touch tried", "trap 'exit 0' TERM; sleep 60 & wait")
    assert sweep.run("--retries", 1, "--time-limit", 0.7).returncode == 1
    results = sorted(sweep.results(), key=lambda result: result["job"])
    assert [(r["attempt"], r["exit_code"]) for r in results] == [(1, 1), (2, 0), (1, 124), (2, 124)]
    assert (sweep.logs / results[0]["log"]).read_text().count("try\n") == 2


def test_fail_fast_starts_no_more_and_lets_the_running_finish(sweep):
    sweep.write(sweep.wait_for_file("go"), "false", "touch ran")
    batch = sweep.start("-j", 2, "--fail-fast")
    sweep.read_until(batch, "starting no more jobs")
    sweep.touch("go")
    sweep.read_until(batch, "1 succeeded, 1 failed, 1 not run")
    assert batch.wait() == 1
    assert not (sweep.folder / "ran").exists()


def test_the_first_ctrl_c_stops_and_the_second_kills(sweep):
    exits_on_term, ignores_term = "trap 'exit 0' TERM", "trap '' TERM"
    sweep.write(
        *(f"{trap}; echo >> up; sleep 100 & wait" for trap in (exits_on_term, ignores_term)), "touch ran"
    )
    batch = sweep.start("-j", 2, "--retries", 3, "--grace", "1h")
    until(lambda: len(sweep.lines("up")) == 2)
    os.killpg(batch.pid, signal.SIGINT)
    sweep.read_until(batch, "job 1 was stopped")
    assert len(sweep.machine.status()["leases"]) == 1
    os.killpg(batch.pid, signal.SIGINT)
    sweep.read_until(batch, "0 succeeded, 2 interrupted, 1 not run")
    assert batch.wait() == -signal.SIGINT
    assert [(r["ended"], r["exit_code"]) for r in sweep.results()] == [("stopped", 143), ("stopped", 137)]
    assert len(sweep.run("--resume", "--dry-run").stdout.splitlines()) == 3


def test_stop_ends_one_job_for_good_and_the_batch_goes_on(sweep):
    sweep.write("sleep 100", "touch ran", "true")
    batch = sweep.start("-n", 4, "--retries", 1)
    status = until(lambda: (now := sweep.machine.status())["waiting"] and now)
    for job in (*status["waiting"], *status["leases"]):
        assert sweep.machine.hwlease("stop", job["id"]).returncode == 0
    assert batch.wait() == 1
    assert [(r["job"], r["ended"]) for r in sweep.results()] == [
        (2, "not_started"),
        (1, "stopped"),
        (3, "exit"),
    ]


def test_a_log_that_cannot_be_written_ends_the_batch_and_keeps_the_results(sweep):
    sweep.write("true", "echo two", "echo three")
    _, second = tasks_of((("/bin/sh", "-c", text), 0) for text in ("true", "echo two"))
    (sweep.logs / second.log_name).mkdir(parents=True)
    done = sweep.run()
    assert done.returncode == 125
    assert f"cannot write jobs.logs/{second.log_name}: Is a directory" in done.stderr
    assert [(result["job"], result["exit_code"]) for result in sweep.results()] == [(1, 0)]


def test_a_terminal_gets_a_bar_and_its_loss_costs_no_results(sweep):
    sweep.write("true", "false", "sleep 100 # [bold]")
    screen, terminal = pty.openpty()
    # A terminal whose size is unknown reports 0 columns.
    batch = sweep.start(stderr=terminal, env={"TERM": "xterm", "COLUMNS": "0", "NO_COLOR": "1"})
    os.close(terminal)
    shown, wanted = b"", (b"2/3  1 running", b"1 failed", b" left", b"sleep 100 # [bold]", b"with exit 1")
    with suppress(OSError):
        while not all(words in shown for words in wanted):
            shown += os.read(screen, 4096)
    os.close(screen)
    batch.send_signal(signal.SIGHUP)
    assert batch.wait() == -signal.SIGHUP, shown
    assert sweep.results()[-1]["ended"] == "stopped"


def test_a_dry_run_lists_commands_and_leaves_nothing(sweep):
    done = sweep.machine.ask("batch", "--dry-run", "--grid", "a=1,x y", "--", "touch", "{a}")
    assert (done.returncode, done.stdout) == (0, "touch 1\ntouch 'x y'\n")
    assert not list(sweep.folder.glob("*.logs"))


@pytest.mark.parametrize(
    ("last_line", "flags", "status", "cause"),
    [
        ("echo 'a", (), 2, "line 2: the shell cannot parse it"),
        ("SIM_VISIBLE_DEVICES=0 true", (), 2, "line 2: SIM_VISIBLE_DEVICES=0 overrides the lease"),
        ("true", ("-n", 5), 69, "5"),
        ("true", ("-j", 0), 2, "-j 0"),
        ("true", ("--grid", "a=1"), 2, "not both"),
        ("true", ("--logs", "jobs.txt"), 2, "Not a directory"),
    ],
)
def test_mistakes_are_found_before_any_job_starts(sweep, last_line, flags, status, cause):
    sweep.write("touch ran", last_line)
    done = sweep.run("-q", *flags)
    assert done.returncode == status
    assert cause in done.stderr
    assert not (sweep.folder / "ran").exists()


def test_time_left_counts_the_running_and_the_waiting(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 1000.0)
    progress = Progress(total=7, done_before=0)
    progress.running = {2: RunningTask(None, "", since=960.0), 3: RunningTask(None, "", since=980.0)}
    assert progress.seconds_left() is None
    progress.add_success(Report(command=("true",), wall_s=100))
    assert progress.seconds_left() == (60 + 80 + 4 * 100) / 2


def test_the_summary_of_many_failures_stays_short():
    progress = Progress(total=150, done_before=0)
    for task in tasks_of([(("false",), None)] * 150):
        progress.add_failure(Failure(task, Report(command=task.command), task.log_name))
    lines = summary(progress, "results.jsonl", [])
    assert sum("log: " in line for line in lines) == 100
    assert "and 50 more" in lines[-2]


def test_a_crash_does_not_publish_the_token_in_its_line(sweep):
    sweep.write("TOKEN=made-up sh -c 'kill -9 $$'; exit $?")
    assert sweep.run(umask=0o022).returncode == 1
    assert {file.stat().st_mode & 0o777 for file in sweep.logs.iterdir() if file.name != "sweep.json"} == {
        0o600
    }
