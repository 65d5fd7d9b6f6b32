"""`run --report` destroys nothing, and leaves no earlier success standing."""

import json
import os
import signal

import psutil
import pytest

from hwlease import Report, UsageError
from hwlease.cli.commands import load_command
from support import HWLEASE

REPORT = ("--report", "out.json")


@pytest.fixture
def earlier(sim):
    """The report of an earlier run that succeeded, with an unusual mode."""
    file = sim.folder / "out.json"
    file.write_text(json.dumps(Report(command=("old",), exit_code=0, ended="exit").to_dict(), indent=1))
    file.chmod(0o660)
    return file


def outcome(file):
    report = json.loads(file.read_text())
    assert file.stat().st_mode & 0o777 == 0o660
    return report["ended"], report["exit_code"]


ONE_JOB_HISTORY = json.dumps(Report(command=("old",)).to_dict()).encode() + b"\n"


@pytest.mark.parametrize("data", [b'{"loss": 0.1}', b"\x80\x02weights", ONE_JOB_HISTORY], ids=range(3))
def test_another_file_is_kept_and_the_job_does_not_start(sim, data):
    (sim.folder / "data").write_bytes(data)
    (sim.folder / "out.json").symlink_to("data")
    done = sim.hwlease("run", *REPORT, "--", "echo", "ran")
    assert (done.returncode, done.stdout, "not a report" in done.stderr) == (2, "", True)
    assert (sim.folder / "out.json").read_bytes() == data


def test_what_the_job_saves_there_is_kept_and_the_report_goes_beside_it(sim, earlier):
    done = sim.hwlease("run", "-q", *REPORT, "--", "sh", "-c", "echo results > out.json; exit 3")
    (beside,) = sim.folder.glob("out.*.json")
    assert (done.returncode, earlier.read_text(), outcome(beside)) == (3, "results\n", ("exit", 3))
    assert str(beside) in done.stderr


@pytest.mark.parametrize("blank", [None, "", " \n"])
def test_a_report_or_an_empty_file_is_replaced_and_keeps_its_mode(sim, earlier, blank):
    if blank is not None:
        earlier.write_text(blank)
    sim.hwlease("run", *REPORT, "--", "false", umask=0o077)
    assert outcome(earlier) == ("exit", 1)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--time-limit soon --report out.json -- true", 2),
        ("--report=out.json --gpus 2 -- true", 2),
        ("--report out.json --memory 20 -- true", 2),
        ("--report out.json", 2),
        ("--report out.json --backend tpu -- true", 69),
        ("--report out.json -n 5 -- true", 69),
        ("--report out.json -- no-such-program", 127),
    ],
)
def test_a_refused_run_replaces_an_earlier_success(sim, earlier, arguments, status):
    assert sim.ask("run", *arguments.split()).returncode == status
    assert outcome(earlier) == ("not_started", status)


@pytest.mark.parametrize(("more", "status"), [("-n=5", 69), ("--gpus=2", 2)])
def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(sim, earlier, more, status):
    sim.ask("run", "--report=~/out.json", more, "--", "true", env={"HOME": str(sim.folder)})
    assert outcome(earlier) == ("not_started", status)


def test_another_containers_job_with_the_same_pid_does_not_get_the_path_refused(sim, earlier):
    script = f"true > .hwlease-$$; exec {HWLEASE} run --report out.json -- true"
    assert sim.execute(["sh", "-c", script]).returncode == 0


def test_a_deleted_working_folder_is_named(command, tmp_path, monkeypatch):
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    with pytest.raises(UsageError, match="working folder has been deleted"):
        load_command("run").execute(load_command("run").parse([*REPORT, "--", "true"]))


@pytest.mark.parametrize("more", [[], ["--gpus", "2"]])
def test_a_dry_run_leaves_the_report_alone(sim, earlier, more):
    sim.ask("run", *REPORT, "--dry-run", *more, "--", "true")
    assert outcome(earlier) == ("exit", 0)


def test_a_run_that_never_leaves_the_queue_replaces_an_earlier_success(sim, earlier):
    sim.hold("-n", "4")
    assert not sim.granted("--report", "new.json")
    assert not (sim.folder / "new.json").exists()
    assert not sim.granted(*REPORT)
    assert outcome(earlier) == ("not_started", 75)
    for number, expected in ((signal.SIGINT, ("not_started", 130)), (signal.SIGKILL, ("unfinished", 125))):
        waiter = sim.start(
            [HWLEASE, "run", *REPORT, "--", "true"],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert "waiting" in waiter.stderr.readline()
        waiter.send_signal(number)
        waiter.wait()
        assert outcome(earlier) == expected
        report = json.loads(earlier.read_text())
        if number == signal.SIGKILL:
            assert (report["waited_s"], report["wall_s"]) == (None, None)
        else:
            assert report["waited_s"] > 0


def test_no_earlier_success_stands_when_both_supervisors_are_killed(sim, earlier):
    launcher = sim.hold(*REPORT)
    processes = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in reversed(processes):
            os.kill(process.pid, number)
    launcher.wait()
    assert outcome(earlier) == ("unfinished", 125)


def test_other_users_cannot_read_the_arguments_in_a_new_report(sim):
    sim.hwlease("run", "--report", "new.json", "--", "true", "--token=secret", umask=0o022)
    assert (sim.folder / "new.json").stat().st_mode & 0o777 == 0o600
