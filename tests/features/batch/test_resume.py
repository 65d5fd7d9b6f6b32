"""`--resume`: no job is lost, and none that was recorded as successful runs again."""

import os
import random
import shutil
import time
from collections import Counter

import pytest

from hwlease import Error
from hwlease.features.batch.results import EarlierResults
from hwlease.features.batch.tasks import digest_of
from support import REPOSITORY, until

FORMAT_1 = REPOSITORY / "tests" / "fixtures" / "batch-format-1"


def test_kills_at_random_points(sweep):
    rng, jobs = random.Random(7), [f"job{number}" for number in range(40)]
    runs_when_recorded = {}
    for _ in range(8):
        rng.shuffle(jobs)
        sweep.write(*(f"echo {job} >> began; sleep 0.0{job[-1]}; echo {job} >> ended" for job in jobs))
        begun, batch = len(sweep.lines("began")), sweep.start("--resume")
        goal = begun + rng.randrange(6)
        until(lambda: len(sweep.lines("began")) >= goal or batch.poll() is not None)  # noqa: B023
        time.sleep(rng.random() * 0.03)
        batch.kill()
        batch.wait()
        for job in succeeded(sweep):
            runs_when_recorded.setdefault(job, sweep.lines("began").count(job))
    assert sweep.run("--resume").returncode == 0
    assert sorted(succeeded(sweep)) == sorted(jobs) == sorted(set(sweep.lines("ended")))
    runs = Counter(sweep.lines("began"))
    assert runs_when_recorded
    assert {job: runs[job] for job in runs_when_recorded} == runs_when_recorded


def succeeded(sweep):
    return [
        r["command"][-1].split()[1] for r in sweep.results() if (r["ended"], r["exit_code"]) == ("exit", 0)
    ]


def test_a_job_does_not_run_beside_its_dying_copy(sweep):
    cleanup = f"{sweep.wait_for_file('go')}; echo gone >> events; exit 0"
    job = f"exec >&- 2>&-; trap '{cleanup}' TERM; echo began >> events; [ -e go ] || {{ sleep 100 & wait; }}"
    sweep.write(job)
    killed = sweep.start()
    until(lambda: sweep.lines("events"))
    killed.kill()
    killed.wait()
    sweep.write("true", job)
    resumed = sweep.start("--resume")
    sweep.read_until(resumed, "waiting for the end of an earlier batch's job")
    sweep.touch("go")
    assert resumed.wait() == 0
    assert sweep.lines("events") == ["began", "gone", "began"]


def test_an_edited_file_and_a_torn_line(sweep):
    a, b, c, flaky = (f"echo {word} >> ran" for word in ("a", "b", "c", "flaky"))
    sweep.write(a, f"{flaky}; [ -e fixed ]", a, b)
    assert sweep.run("-j", 1).returncode == 1
    results = sweep.logs / "results.jsonl"
    results.write_bytes(torn := results.read_bytes()[:-20])
    (sweep.folder / "ran").unlink()
    sweep.touch("fixed")
    sweep.write("# moved", c, b, f"  {a}", a, a, f"{flaky}; [ -e fixed ]")
    done = sweep.run("--resume")
    assert done.returncode == 0
    assert "1 damaged line" in done.stderr
    assert sorted(sweep.lines("ran")) == ["a", "b", "c", "flaky"]
    assert results.read_bytes().startswith(torn + b"\n")
    assert sweep.run("--resume", "--dry-run").stdout == ""


def test_a_folder_serves_one_batch_at_a_time_and_is_never_overwritten(sweep):
    sweep.write(sweep.wait_for_file("go"))
    first = sweep.start()
    sweep.read_until(first, "started")
    second = sweep.run("--resume")
    assert second.returncode == 2
    assert "another batch is using jobs.logs" in second.stderr
    sweep.touch("go")
    assert first.wait() == 0
    third = sweep.run()
    assert third.returncode == 2
    assert "add --resume" in third.stderr
    assert len(sweep.results()) == 1


def test_results_of_format_1_still_resume(sweep):
    """The fixture is what release 0.1.0 wrote. Never write it afresh: add another beside it."""
    shutil.copytree(FORMAT_1, sweep.folder, dirs_exist_ok=True)
    sweep.touch("fixed")
    assert sweep.run("--resume", "-j", 1).returncode == 0
    assert sweep.lines("ran") == ["failed", "stopped", "twice"]
    assert [result["attempt"] for result in sweep.results()[-3:]] == [2, 2, 1]


@pytest.mark.parametrize(
    ("line", "cause"), [('{"schema": 2}', "upgrade hwlease"), ('{"loss": 0.3}', "not written by")]
)
def test_results_that_are_not_understood_are_not_added_to(tmp_path, line, cause):
    (tmp_path / "results.jsonl").write_text(line)
    with pytest.raises(Error, match=cause):
        EarlierResults.read(str(tmp_path))


def test_damage_costs_only_its_own_line(tmp_path):
    damage = [
        b"\0" * 9,
        b"\xff{",
        b"[]",
        b"7",
        b"[" * 100_000,
        b'{"schema": 1}',
        b'{"schema": 1, "command": 1}',
    ]
    whole = (FORMAT_1 / "jobs.logs" / "results.jsonl").read_bytes()
    (tmp_path / "results.jsonl").write_bytes(b"\r\n".join([*damage, *whole.splitlines()]))
    earlier = EarlierResults.read(str(tmp_path))
    assert (len(earlier.succeeded), earlier.damaged_lines) == (2, len(damage))


def test_another_sweeps_folder_is_refused(sweep):
    sweep.write("echo $MODEL >> ran")
    (sweep.folder / "other").mkdir()
    shutil.copy(sweep.folder / "jobs.txt", sweep.folder / "other")
    assert sweep.run(env={"MODEL": "small"}).returncode == 0
    for cause, model, arguments, cwd in [
        ("/jobs.txt, so", "small", ["other/jobs.txt"], "."),
        ("/jobs.txt, so", "small", ["other/jobs.txt", "--resume"], "."),
        ("jobs that ran in", "small", ["../jobs.txt", "--logs", "../jobs.logs", "--resume"], "other"),
        ("another value of $MODEL", "large", ["jobs.txt", "--resume", "--dry-run"], "."),
    ]:
        done = sweep.machine.hwlease("batch", *arguments, env={"MODEL": model}, cwd=sweep.folder / cwd)
        assert done.returncode == 2 and cause in done.stderr and "another sweep" in done.stderr
    assert "small" not in (sweep.logs / "sweep.json").read_text()
    (sweep.logs / "sweep.json").unlink()
    assert "1 done before" in sweep.run("--resume").stderr


def test_a_sweep_resumes_after_a_move_and_with_what_its_failed_jobs_need(sweep):
    (first := sweep.folder / "first").mkdir()
    (first / "jobs.txt").write_text('echo $SLURM_JOB_ID >> ran\n[ -n "$FIXED" ]')
    assert sweep.run(cwd=first, env={"SLURM_JOB_ID": "1"}).returncode == 1
    moved = first.rename(sweep.folder / "moved")
    done = sweep.run("--resume", "-n", 2, cwd=moved, env={"SLURM_JOB_ID": "2", "FIXED": "yes"})
    assert "1 succeeded, 1 done before" in done.stderr
    assert sweep.lines("moved/ran") == ["1"]


@pytest.mark.parametrize("line", [1, None])
def test_a_job_is_the_same_under_a_latin_1_locale(monkeypatch, line):
    under_utf8 = digest_of(["echo café"], line)
    monkeypatch.setattr(os, "fsencode", lambda text: text.encode("latin-1"))
    assert digest_of(["echo café".encode().decode("latin-1")], line) == under_utf8
    assert digest_of(["echo café"], line) == under_utf8


def test_a_dry_run_lists_lines_as_written_under_an_ascii_locale(sweep):
    sweep.write("echo 'café\tau lait'")
    done = sweep.run("--dry-run", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert done.stdout == "echo 'café\tau lait'\n"


def test_deleted_results_are_written_again(sweep):
    sweep.write("true", f"{shutil.which('rm')} -r jobs.logs", "echo third")
    done = sweep.run("-q", "-j", 1)
    assert done.returncode == 0 and "was deleted while the batch ran" in done.stderr
    assert [result["job"] for result in sweep.results()] == [1, 2, 3]
    assert (sweep.logs / "sweep.json").exists()
