"""The supervisors keep working in awkward surroundings, and leave no trace on the job or on its owner."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import hwlease
from support import HWLEASE, until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture
def unshare():
    """The start of a command that runs the rest as pid 1 of a namespace."""
    command = [shutil.which("unshare") or "unshare", "-rpf", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a PID namespace")
    return command


def test_only_the_job_has_its_command_line(sim):
    job = sim.start([HWLEASE, "run", "--", "sh", "-c", "echo ready; read line", "train.py"])
    job.stdout.readline()
    launcher = psutil.Process(job.pid)
    family = [launcher, *launcher.children(recursive=True)]
    until(lambda: [each.name() for each in family if "train.py" in " ".join(each.cmdline())] == ["sh"])
    assert "run" in launcher.cmdline()


def test_a_suspended_keeper_does_not_suspend_the_time_limit(sim):
    assert (
        sim.hwlease("run", "--time-limit", "0.3", "--", "sh", "-c", "kill -STOP $PPID; sleep 90").returncode
        == 124
    )


@pytest.mark.parametrize("command", [["run"], ["batch", "--grid", "n=1"]], ids=["run", "batch"])
def test_as_pid_1_sigterm_ends_a_waiter_and_stops_a_job(sim, unshare, command):
    def start():
        script = "trap 'touch saved; exit' TERM; touch started; sleep 90 & wait"
        return sim.start([*unshare, HWLEASE, *command, "--", "sh", "-c", script, "{n}"])

    def terminate(container):
        psutil.Process(container.pid).children()[0].terminate()
        assert container.wait() == 143

    holder, waiter = sim.hold("-n", "4"), start()
    next(line for line in waiter.stderr if "waiting" in line)
    terminate(waiter)
    holder.communicate()
    assert not (sim.folder / "started").exists()
    shutil.rmtree(sim.folder / "batch.logs", ignore_errors=True)
    running = start()
    until((sim.folder / "started").exists, "the job")
    terminate(running)
    assert (sim.folder / "saved").exists()


# Root sees every process, so this program becomes another user. It imports first, since that user may be
# unable to read this checkout.
END_HIDDEN_PROCESSES = """
import ctypes, os, resource, signal, time
from hwlease._base.linux import become_subreaper
from hwlease.engine.jobs.descendants import Descendants
os.setgroups([])
os.setgid(54321)
os.setuid(54321)
become_subreaper()
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE
reader, writer = os.pipe()
processes = Descendants(lambda seconds: time.sleep(min(seconds, 0.01)))
if (pid := os.fork()) == 0:
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.write(writer, b"!")
    signal.pause()
os.read(reader, 1)
assert not os.path.exists(f"/proc/{pid}")
processes.first_pid = pid
processes.end_all(0.2)
print(os.waitstatus_to_exitcode(processes.first_status))
"""


@needs_root
def test_processes_that_hidepid_hides_are_ended_too(sim, unshare):
    mount = f'{shutil.which("mount")} -t proc -o hidepid=2 proc /proc && exec "$@"'
    program = [sys.executable, "-c", END_HIDDEN_PROCESSES]
    done = sim.execute([unshare[0], "-mpf", "--kill-child", "sh", "-c", mount, "sh", *program])
    assert done.stdout == f"{-signal.SIGTERM}\n", done.stderr


SHORT_OF_DESCRIPTORS = """
import os, resource, subprocess, hwlease
with hwlease.Pool().acquire() as lease:
    lease.spawn(["true"]).wait()
    before, hard = len(os.listdir("/proc/self/fd")), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for spare in range(12):
        resource.setrlimit(resource.RLIMIT_NOFILE, (before + spare, hard))
        try:
            job = lease.spawn(["true"], stdout=subprocess.PIPE)
        except hwlease.errors.Shortage:
            print("short")
        else:
            job.stdout.close()
            print(job.wait().exit_code)
        assert len(os.listdir("/proc/self/fd")) == before
"""


def test_a_program_that_is_short_of_descriptors_gets_a_shortage_and_loses_none(sim):
    outcomes = sim.python(SHORT_OF_DESCRIPTORS).split()
    assert (outcomes[0], outcomes[-1], set(outcomes)) == ("short", "0", {"short", "0"})


@pytest.mark.parametrize("limit", [8, 13, 18])
def test_a_run_that_is_short_of_descriptors_says_so_in_one_line(sim, limit):
    sim.environ["HWLEASE_PLUGINS"] = "-watch"  # A watcher that cannot start has a line of its own.
    done = sim.execute(
        ["sh", "-c", f'ulimit -n {limit}; exec "$@"', "sh", HWLEASE, "run", "-q", "--", "true"]
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 125 and "`ulimit -n`" in line


# The tests may run as root, whom `ulimit -u` does not bind. So each fork counts in a file, and one fails.
FAILING_FORK = """
import errno, os
fork = os.fork
def failing_fork():
    with open(os.environ["FORKS"], "ab", buffering=0) as count:
        count.write(b".")
        if count.tell() == int(os.environ["FAILING_FORK"]):
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return fork()
os.fork = failing_fork
"""

SHORT_OF_PROCESSES = """
import hwlease
with hwlease.Pool().acquire() as lease:
    try:
        lease.spawn(["./script"])
    except hwlease.errors.Shortage as shortage:
        print(shortage)
    assert lease.spawn(["./script"]).wait().exit_code == 0
"""


@pytest.mark.parametrize("failing", [1, 2, 3])
def test_whichever_fork_fails_the_owner_hears_of_a_shortage(sim, failing):
    sim.environ["HWLEASE_PLUGINS"] = "-watch"  # A job goes on without a watcher that cannot be forked.
    (sim.folder / "sitecustomize.py").write_text(FAILING_FORK)
    (sim.folder / "script").write_text("true")  # Without a #! line, a spawned job needs a fork too.
    (sim.folder / "script").chmod(0o755)
    env = {"PYTHONPATH": str(sim.folder), "FAILING_FORK": str(failing)}
    spawn = sim.execute([sys.executable, "-c", SHORT_OF_PROCESSES], env=env | {"FORKS": "spawn.count"})
    assert (spawn.returncode, spawn.stderr) == (0, "") and "`ulimit -u`" in spawn.stdout
    run = sim.hwlease("run", "-q", "--", "true", env=env | {"FORKS": "run.count"})
    [line] = run.stderr.splitlines()
    assert run.returncode == 125 and "`ulimit -u`" in line
    assert not [name for name in os.listdir(sim.environ["HWLEASE_DIR"]) if name.startswith("lease")]


def test_a_huge_command_does_not_block_the_report(command):
    words = ("true", *(f"data/{number}.jpg" for number in range(30_000)))
    with hwlease.Pool().acquire() as lease:
        job = lease.spawn(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        with job.stdout:
            assert job.stdout.read() == b""
        assert (job.wait().command, job.wait().peak_rss_mib) == (words, None)


def test_a_stderr_that_nobody_reads_holds_up_nothing(sim):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * select.PIPE_BUF)
    os.set_blocking(writer, True)
    job = sim.start([HWLEASE, "run", "--time-limit", "0.1", "--", "sleep", "90"], stderr=writer)
    assert job.wait() == 124
    os.close(reader)
    os.close(writer)


STATE = """
import json, os, signal
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps({
    "leads": [os.getpgrp() == os.getpid(), os.getsid(0) == os.getpid()],
    "in keeper's group": os.getpgrp() == os.getpgid(os.getppid()),
    "status": [status[key] for key in ("SigBlk", "SigIgn", "ShdPnd", "Umask", "Cpus_allowed")],
    "descriptors": sorted(os.listdir("/proc/self/fd")),
    "folder": os.getcwd(),
}))
"""


def test_every_job_starts_in_the_same_state(sim):
    job = [sys.executable, "-c", STATE]
    (sim.folder / "state.py").write_text(STATE)
    expected = json.loads(sim.hwlease("run", "--", *job).stdout)
    assert expected["leads"] == [False, False]
    spawned = sim.python(f"import hwlease; hwlease.Pool().acquire().spawn({job}).wait()")
    sim.hwlease("batch", "-j", "1", "--grid", "n=1,2,3", "--", sys.executable, "state.py", "{n}")
    logs = [log.read_text() for log in (sim.folder / "batch.logs").glob("*.log")]
    assert [json.loads(text) for text in (spawned, *logs)] == [expected] * 4


def test_a_spawned_program_is_found_from_its_own_folder(command, tmp_path, monkeypatch):
    for name in ("here", "there"):
        (program := tmp_path / name / "bin/job").parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\necho {name} "$0" "$1" "$WORD"')
        program.chmod(0o755)
    monkeypatch.chdir(tmp_path / "here")
    env = {"PATH": "bin", "WORD": os.fsdecode(b"a=\xff")}
    with hwlease.Pool().acquire() as lease:
        job = lease.spawn(["job", ""], env=env, cwd="../there", stdout=subprocess.PIPE)
        with job.stdout:
            assert job.stdout.read() == b"there bin/job  a=\xff\n"


def test_a_history_that_cannot_be_written_is_mentioned_once(sim):
    env = {"HWLEASE_HISTORY": "/dev/null/history.jsonl"}
    program = "import hwlease\nlease = hwlease.Pool().acquire()\nfor _ in 1, 2: lease.spawn(['true']).wait()"
    for done in (
        sim.execute([sys.executable, "-c", program], env=env),
        sim.hwlease("batch", "--grid", "n=1,2,3", "--", "true", "{n}", env=env),
    ):
        assert (done.returncode, done.stderr.count(env["HWLEASE_HISTORY"])) == (0, 1), done.stderr


def test_jobs_that_nobody_polls_use_up_no_descriptors(command):
    with hwlease.Pool().acquire() as lease:
        lease.spawn(["true"]).wait()
        before, kept = psutil.Process().num_fds(), []
        for _ in range(5):
            kept.append(lease.spawn(["true"]))
            select.select([kept[-1]._launcher.fd], [], [])
            select.select([lease.spawn(["true"])], [], [])
        lease.spawn(["true"]).wait()
        assert psutil.Process().num_fds() == before
        assert select.select(kept, [], [], 0)[0] == kept
        assert [job.poll().exit_code for job in kept] == [0] * 5
        assert psutil.Process().num_fds() == before


def test_a_program_that_exits_with_its_lease_and_a_job_prints_nothing(sim):
    program = "import hwlease; lease = hwlease.Pool().acquire(); job = lease.spawn(['true']); job.wait()"
    done = sim.execute([sys.executable, "-c", program])
    assert (done.returncode, done.stderr) == (0, "")
