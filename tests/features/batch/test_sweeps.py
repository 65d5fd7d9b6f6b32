"""Ranges, `--repeat`, and the numbers that jobs get, which must survive an edit and `--resume`."""

import random
from contextlib import closing

import pytest

from hwlease import UsageError
from hwlease.engine.pool import Report
from hwlease.features.batch.file import BatchFile
from hwlease.features.batch.grid import Grid
from hwlease.features.batch.placeholders import number_line
from hwlease.features.batch.plan import Plan
from hwlease.features.batch.results import EarlierResults, ResultsFolder


def values(typed):
    return " ".join(command[0] for command, _ in Grid([f"x={typed}"], ["{x}"]))


def tasks(plan):
    return list(EarlierResults().remaining(plan))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("1..3", "1 2 3"),
        (" 1 .. 3 ", "1 2 3"),
        ("\uff11..\uff13", "1 2 3"),
        ("4..4", "4"),
        (r"{1\..5}", "{1..5}"),
        ("-2..1", "-2 -1 0 1"),
        ("3..1", "3 2 1"),
        ("08..10", "08 09 10"),
        ("-01..1", "-01 000 001"),
        ("0..25..10", "0 10 20"),
        ("20..0..10", "20 10 0"),
        ("20..0..-10", "20 10 0"),
        ("1..2,7,none, 9..10", "1 2 7 none 9 10"),
        (r"1\..5,0.1\..0.5", "1..5 0.1..0.5"),
    ],
)
def test_ranges(typed, expected):
    assert values(typed) == expected


@pytest.mark.parametrize(
    "text", ["../data", "..", "1/../2", "main..topic", "v1..v2", "1.2.3", "1-5", r"a\..b"]
)
def test_other_values_with_dots_are_text(text):
    assert values(text) == text


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("0.1..0.5", r"not a range of whole numbers.*'x=0.1\\..0.5'"),
        ("1e-4..1e-2", "not a range"),
        ("1...5", "not a range"),
        ("1\u20265", "not a range"),
        ("{1..5}", "not a range"),
        ("1..", "not a range"),
        ("1..=5", "not a range"),
        ("1.." + "9" * 5000, "not a range"),
        ("1..5..0", "in steps of 0"),
        ("1..5..-1", "in steps of -1"),
        ("0..10..100", "FIRST..LAST..STEP"),
        ("0..1000000", "a grid of 1,000,001 is more than the 1,000,000 jobs"),
        ("1.." + "9" * 30, "more than the 1,000,000 jobs"),
    ],
    ids=lambda text: text[:20],
)
def test_mistaken_ranges_are_refused(typed, cause):
    with pytest.raises(UsageError, match=cause):
        values(typed)


def test_the_whole_grid_is_repeated_with_numbers_in_commands_and_names():
    plan = Plan(Grid(["a=x,{job}"], ["{a}", "out/{job}", "{{job}}", "${job}"]), 2, "{a}-{job}-{other}")
    assert [(task.name, *task.command) for task in tasks(plan)] == [
        (f"{a}-{number}-{{other}}", a, f"out/{number}", "{job}", "${job}")
        for number, a in enumerate(["x", "{job}"] * 2, 1)
    ]


def test_an_axis_called_job_keeps_its_values():
    plan = Plan(Grid(["job=a,b"], ["{job}"]), 1, "{job}")
    assert [(task.name, *task.command) for task in tasks(plan)] == [("a", "a"), ("b", "b")]


def test_a_line_gets_its_number_where_a_variable_would_be_expanded():
    line = """a {job} "it's {job}" '{job}' ${job} "{{job}}" \\{job} "$(jq '{job}')" $'{job}' {lr} x{job}"""
    expected = """a 7 "it's 7" '{job}' ${job} "{job}" \\{job} "$(jq '{job}')" $'{job}' {lr} x7"""
    assert number_line(line, 7) == expected


@pytest.mark.parametrize(
    ("word", "repeats", "name", "cause"),
    [
        ("{a}", 0, None, "would run nothing"),
        ("{a}", 500_001, None, "1,000,002 jobs"),
        ("{a}", 1, "{a}" * 60, "longer than 200"),
        ("{a}{jbo}", 1, None, "write {job} for the job's number"),
    ],
)
def test_mistaken_plans_are_refused(word, repeats, name, cause):
    with pytest.raises(UsageError, match=cause):
        Plan(Grid(["a=1,long"], [word]), repeats, name)


def test_the_number_cannot_choose_a_device(tmp_path):
    (tmp_path / "jobs").write_text("CUDA_VISIBLE_DEVICES={job} train")
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES"):
        BatchFile(str(tmp_path / "jobs"))
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES"):
        Grid([], ["env", "CUDA_VISIBLE_DEVICES={job}", "train"])


def resume(folder, plan, outcome):
    """Pretend to run what remains. `outcome(task)` is an exit status, or None if the batch is killed."""
    with closing(ResultsFolder(str(folder))) as results:
        remaining = list(EarlierResults.read(str(folder)).remaining(plan))
        for task in remaining:
            with results.log(task, 1):
                if (status := outcome(task)) is not None:
                    results.append(task, 1, Report(command=task.command, ended="exit", exit_code=status))
    return remaining


def test_a_corrected_command_keeps_its_number(tmp_path):
    resume(tmp_path, Plan(Grid(["a=x,typo,z"], ["{a}{job}"])), lambda task: int(task.number == 2))
    [task] = resume(tmp_path, Plan(Grid(["a=x,y,z"], ["{a}{job}"])), lambda task: 0)
    assert task.command == ("y2",)


@pytest.mark.parametrize("seed", range(5))
def test_a_job_keeps_its_number_and_succeeds_once_however_the_sweep_grows(tmp_path, seed):
    rng, letters, repeats, owners, succeeded = random.Random(seed), ["a"], 1, {}, []

    def outcome(task):
        letter, number = task.command
        assert owners.setdefault(number, letter) == letter
        if (status := 0 if is_last else rng.choice([0, 1, None])) == 0:
            succeeded.append(task.command)
        return status

    for letter in "bcdefg":
        letters, repeats = rng.sample([*letters, letter], len(letters) + 1), repeats + rng.randrange(2)
        is_last = letter == "g"
        resume(tmp_path, Plan(Grid(["x=" + ",".join(letters)], ["{x}", "{job}"]), repeats), outcome)
    assert sorted(letter for letter, _ in succeeded) == sorted(letters * repeats)
    assert sorted(int(number) for _, number in succeeded) == list(range(1, len(succeeded) + 1))


def test_a_repeated_file_is_resumed_with_more_repeats(sweep):
    sweep.write("echo {job} $HWLEASE_JOB | cat >> ran; [ {job} != 2 -o -e fixed ]")
    assert sweep.run("--repeat", "2", "-j1").returncode == 1
    sweep.touch("fixed")
    assert sweep.run("--repeat", "3", "-j1", "--resume", "--name", "try-{job}").returncode == 0
    assert sweep.lines("ran") == ["1 1", "2 2", "2 2", "3 3"]
    assert [(r["name"], r["job"], r["repeat"], r["attempt"]) for r in sweep.results()[2:]] == [
        ("try-2", 2, 2, 2),
        ("try-3", 3, 3, 1),
    ]


def test_a_command_needs_no_grid_to_be_repeated(command):
    assert command("batch", "--repeat", "2", "--dry-run", "--", "echo", "{job}").out == "echo 1\necho 2\n"


def test_braces_that_the_shell_has_expanded_are_explained(command):
    with pytest.raises(UsageError, match=r"write seed=1\.\.5"):
        command("batch", "--grid", "seed=1", "seed=2", "seed=3", "--", "echo", "{seed}")
