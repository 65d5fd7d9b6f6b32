"""A stage of a pipeline that fails makes its job fail, unless it only met a closed pipe."""

import os
import shutil
import subprocess
import sys

import pytest

from hwlease import UsageError
from hwlease.cli.views.job_label import as_written
from hwlease.features.batch.file import BatchFile
from hwlease.features.batch.shell import Shell, checking_stages

PYTHON = f"{sys.executable} -S"
PRINTS_FOR_EVER = "-c 'while True: print(1)'"


@pytest.fixture(params=["bash", "sh"])
def shell(request, monkeypatch):
    if request.param == "bash" and not shutil.which("bash"):
        pytest.skip("needs bash")
    with monkeypatch.context() as patch:
        if request.param == "sh":
            patch.setenv("PATH", "")
        return Shell()


def run(command, folder, variables=None):
    done = subprocess.run(
        command, env=os.environ | (variables or {}), cwd=folder, capture_output=True, text=True, timeout=60
    )
    return done.returncode, done.stdout


def run_checked(shell, line, folder):
    command, variables = checking_stages(shell.command(line), str(folder / "failed"))
    assert command[-1] == line
    return run(command, folder, variables)


@pytest.mark.parametrize(
    ("line", "status", "output"),
    [
        ("false | true", 1, ""),
        ("(echo a; exit 3) 2>&1 | tee log", 3, "a\n"),
        ("exit 3 | exit 4 | cat", 4, ""),
        ("exit 3 | cat && echo next", 3, ""),
        ("exit 3 | cat; echo next", 3, "next\n"),
        ("exit 3 | cat & wait", 3, ""),
        ("exit 3 & true & wait", 3, ""),
        ("exit 3 & a=$!; true & b=$!; wait $a $b", 3, ""),
        ('for i in 3 0; do exit $i & pids="$pids $!"; done; wait $pids', 3, ""),
        ('set -eu; for i in 0 3 4; do exit $i & set -- "$@" $!; done; wait "$@" 2>&1; echo next', 3, ""),
        ('for i in 3 0; do exit $i & pids="$pids $!"; done; for p in $pids; do wait $p; done', 3, ""),
        ("exit 3 & a=$!; true & b=$!; wait $a $b || echo handled", 0, "handled\n"),
        ("exit 3 & a=$!; wait $a; echo $?", 0, "3\n"),
        ("exit 3 & true & a=$!; true & b=$!; wait $a $b", 0, ""),
        ("echo a > file & wait $nothing; cat file", 0, "a\n"),
        ("for i in 3 0; do true | exit $i & done; wait; echo next", 3, "next\n"),
        ("set -e; cd . && (false; echo next) & wait", 1, ""),
        ("false || true & echo a & wait", 0, "a\n"),
        ("exit 3 & wait $! || echo handled; wait", 0, "handled\n"),
        ("for i in 3 0; do exit $i | cat; done | cat", 3, ""),
        ("(set -e; false; echo next) | cat", 1, ""),
        ("set -e; false | cat; echo next", 1, ""),
        ('A="$(exit 3 | cat)" && echo next', 3, ""),
        ("sh -c 'kill -9 $$' | cat", 137, ""),
        ("(echo a; until [ -e read ]; do :; done; exit 1) | (head -1; exec <&-; : > read)", 1, "a\n"),
        ("exit 3 | cat || echo handled", 0, "handled\n"),
        ("{ exit 3 | cat; } && echo next || echo handled", 0, "handled\n"),
        ("if exit 3 | cat; then echo yes; else echo no; fi", 0, "no\n"),
        ("! exit 3 | cat", 0, ""),
        ("yes | head -1", 0, "y\n"),
        ("echo a | xargs yes | head -1", 0, "a\n"),
        ("set -eu; yes | tr y n | head -1 && echo next", 0, "n\nnext\n"),
        (f"{PYTHON} {PRINTS_FOR_EVER} | head -1", 0, "1\n"),
        (f"{PYTHON} -u {PRINTS_FOR_EVER} 2>&1 | head -1; echo next", 0, "1\nnext\n"),
    ],
)
def test_the_status_of_a_line(shell, tmp_path, line, status, output):
    assert run_checked(shell, line, tmp_path) == (status, output)


@pytest.mark.parametrize(
    "line",
    [
        "echo 'a | b' \"|\" \\| $((1 | 2)) ${A:-a|b} `echo a | cat` | cat # | rev",
        'false; echo $? $# "${HWLEASE_SCRIPT-}" | cat',
        "echo a | grep b; echo $?",
        "echo a | cat >| file 2>&1; <file cat | { read a; echo $a; }>copy; cat copy",
        "case b in a|b) echo b | cat;; (c) ;; *) echo d; esac | tr b c",
        "{ case a in a) echo a | cat;; esac } | cat; case a in a) ;; esac>file | cat",
        "f() { echo $1 | cat; }; f a | while read a; do echo $a done | cat; done",
        "exec 9>file 8>&1; echo a >&9 | echo b >&8; cat file",
        'echo "$(case a in a) echo a | cat;; esac)" | cat',
        "trap 'echo last' EXIT; if (true) then (echo a) | cat; fi",
        "echo a > file; tail -f file | grep -m1 a",
    ],
)
def test_a_line_without_a_hidden_failure_does_what_it_did(shell, tmp_path, line):
    assert run_checked(shell, line, tmp_path) == run(shell.command(line), tmp_path)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("line", "status", "output"),
    [
        ("(echo a >&2; exit 3) |& cat", 3, "a\n"),
        ("[[ a =~ ^(a|b)$ || b ]] && time -p cat <(echo a | cat) | cat", 0, "a\n"),
        ("function f { exit 3 | cat; }; for ((i = 0; i < 1; i++)); do f; done", 3, ""),
        ('for i in 3 0; do exit $i & pids+=($!); done; wait "${pids[@]}"', 3, ""),
        ("f() { true & p=$!; wait $p; echo a | cat; }; export -f f; bash -c f", 0, "a\n"),
        ("f() { exit 3 | cat; true; }; export -f f; bash -c f", 3, ""),
        ('f() { echo a | cat; }; bash -c "$(declare -f f); f"', 0, "a\n"),
        ("exit 3 | cat; echo ${PIPESTATUS[0]}", 0, "3\n"),
        pytest.param("{ " * 300 + "exit 3 | cat" + "; }" * 300, 3, "", id="deep"),
        ("set +o pipefail; exit 3 | cat", 0, ""),
        ("exit 3 $(case a in a) ;; esac) | cat", 3, ""),
    ],
)
def test_the_syntax_of_bash(tmp_path, line, status, output):
    assert run_checked(Shell(), line, tmp_path) == (status, output)


def test_a_wait_that_a_trapped_signal_interrupts_is_no_failure(shell, tmp_path):
    os.mkfifo(tmp_path / "gate")
    (tmp_path / "signal.sh").write_text("kill -USR1 $PPID; read line < gate")
    line = "trap 'echo > gate' USR1; sh signal.sh & p=$!; wait $p; wait $p; true"
    assert run_checked(shell, line, tmp_path) == (0, "")


def test_kill_reaches_the_stages_of_a_background_pipeline(shell, tmp_path):
    # The line's output ends only once both stages have.
    line = (
        "yes | sh -c ': > began; exec cat >/dev/null' & until [ -e began ]; do :; done; kill $!; exit 3 | cat"
    )
    assert run_checked(shell, line, tmp_path) == (3, "")


@pytest.mark.parametrize("start", ["sh start.sh", ". ./start.sh"])
def test_a_server_that_inherits_a_pipe_holds_up_nothing(shell, tmp_path, start):
    os.mkfifo(tmp_path / "requests")
    (tmp_path / "start.sh").write_text("(read request < requests; true) & echo ready")
    line = f"{start} | grep -q ready && echo stop > requests && echo served"
    assert run_checked(shell, line, tmp_path) == (0, "served\n")


def test_a_line_that_is_too_long_to_check_is_refused(tmp_path):
    (tmp_path / "jobs.txt").write_text("true | true; " * 2000)
    with pytest.raises(UsageError, match="line 1: its pipelines are too long"):
        BatchFile(str(tmp_path / "jobs.txt"))


@pytest.mark.parametrize(
    "command",
    [
        ("sh", "-c", "true | true\ncd runs\ntrain"),
        ("env", "-i", "sh", "-c", "echo $1 | cat", "sh", "7"),
        ("timeout", "1h", "python", "tool.py", "bash", "-c", "train | tee log"),
    ],
    ids=["several lines", "no environment", "another program's arguments"],
)
def test_a_command_that_cannot_be_rewritten_is_left_as_it_is(command):
    assert checking_stages(command, "failed") == (command, {})


@pytest.mark.parametrize(
    "command",
    [
        ("bash", "-xc", "exit $1 | cat", "name", "3"),
        ("env", "A=3", "sh", "-eu", "-c", "exit $A | cat"),
        ("timeout", "1h", "bash", "-lc", "exit 3 | cat"),
        ("sh", "-c", '[ "$0 $# $2" = "name 2 b c" ] && exit 3 | cat', "name", "a", "b c"),
    ],
)
def test_a_shell_may_have_options_arguments_and_a_wrapper(tmp_path, command):
    checked, variables = checking_stages(command, str(tmp_path / "failed"))
    assert run(checked, tmp_path, variables | {"HOME": str(tmp_path)})[0] == 3
    assert next(word for word in command if "|" in word) in as_written(checked)
    assert "HWLEASE_SCRIPT" not in as_written(checked)


def test_a_grid_that_runs_a_shell_has_its_stages_checked(sim):
    done = sim.hwlease("batch", "--grid", "status=0,3", "--", "sh", "-c", "exit {status} | true")
    assert done.returncode == 1
    assert "1 succeeded, 1 failed" in done.stderr and "job 2 failed with exit 3" in done.stderr


def test_a_failed_stage_is_retried_and_its_line_is_shown_as_written(sweep):
    line = "[ -e tried ] | true; : > tried"
    sweep.write(line, "echo plain")
    assert sweep.run("--retries", 1, "-j", 1).returncode == 0
    assert [(r["command"][-2:], r["exit_code"]) for r in sweep.results()[:2]] == [
        (["-c", line], 1),
        (["-c", line], 0),
    ]
    assert not list(sweep.logs.glob("*.failed"))
    history = sweep.machine.ask("history", env={"COLUMNS": "200"}).stdout
    assert line in history and "echo plain" in history and "-c" not in history
