"""On a real pty, under a real shell, the terminal behaves as if hwlease were not there."""

import json
import os
import pty
import select
import signal
import sys

import pytest

from support import PATIENCE_S, until

LOGIN = """
import os, sys
os.close(os.open(os.ttyname(0), os.O_RDWR))
os.execvp("bash", sys.argv[1:])
"""


class Terminal:
    """An interactive bash on a pseudo-terminal."""

    def __init__(self, machine):
        self.fd, inner = pty.openpty()
        command = [sys.executable, "-c", LOGIN, "bash", "--norc", "--noediting", "+o", "history", "-i"]
        self.shell = machine.start(command, env={"PS1": "prompt> "}, stdin=inner, stdout=inner, stderr=inner)
        os.close(inner)
        self._unread = ""
        self.expect("prompt> ")

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, text):
        """Read until `text` appears, and return the output that came before it."""
        while text not in self._unread:
            assert select.select([self.fd], [], [], PATIENCE_S)[0], f"no {text!r} in {self._unread!r}"
            self._unread += os.read(self.fd, 4096).decode()
        before, _, self._unread = self._unread.partition(text)
        return before

    def hang_up(self):
        if self.fd is not None:
            os.close(self.fd)
        self.fd = None


@pytest.fixture
def terminal(sim):
    opened = Terminal(sim)
    yield opened
    opened.hang_up()


def test_breakpoint_takes_input(sim, terminal):
    """https://github.com/russellb/canhazgpu/issues/8"""
    (sim.folder / "job.py").write_text("answer = 6 * 7\nbreakpoint()\nprint('do' + 'ne')\n")
    terminal.type("hwlease run -- python job.py\n")
    terminal.expect("(Pdb) ")
    terminal.type("p answer * 100\n")
    terminal.expect("4200")
    terminal.type("c\n")
    terminal.expect("done")


COUNTER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("launcher", os.getpgrp(), "ready", flush=True)
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    print("interrupted", flush=True)
print("done")
"""


def test_ctrl_c_arrives_exactly_once(sim, terminal):
    (sim.folder / "job.py").write_text(COUNTER)
    terminal.type("hwlease run -- python job.py\n")
    launcher = terminal.expect("ready").split()[-1]
    terminal.type("\x03")
    terminal.expect("interrupted")
    os.kill(int(launcher), signal.SIGUSR1)  # A second SIGINT would be relayed before this signal.
    assert "interrupted" not in terminal.expect("done")


def test_ctrl_c_stops_a_loop_of_jobs(terminal):
    terminal.type("for i in 1 2; do hwlease run -q -- sh -c 'echo job$0; exec cat' $i; done\n")
    terminal.expect("job1")
    terminal.type("\x03")
    assert "job2" not in terminal.expect("prompt> ")


def test_ctrl_z_keeps_the_lease_and_fg_resumes_the_job(sim, terminal):
    terminal.type("hwlease run -n 4 -- sh -c 'echo rea$0; read line; echo got $line; exit 7' dy\n")
    terminal.expect("ready")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    assert not sim.granted()
    terminal.type("fg; echo status $?\nmore\n")
    terminal.expect("got more")
    terminal.expect("status 7")


def test_another_ctrl_c_ends_the_grace_period_early(terminal):
    terminal.type("""hwlease run --grace 1h -- sh -c 'trap "" INT TERM; (sleep 90; :) &'\n""")
    terminal.expect("left running")
    terminal.type("\x03")
    terminal.expect("job abandoned its background work")


def test_pipes_work_both_ways(terminal):
    terminal.type(
        "echo abc | hwlease run -q -- sh -c 'read x; while echo $x$x; do :; done' | (read y; echo $y)\n"
    )
    assert "Broken" not in terminal.expect("abcabc") + terminal.expect("prompt> ")


def test_a_lost_terminal_ends_the_job_and_the_report_is_still_written(sim, terminal):
    terminal.type("hwlease run --report report.json -- sh -c 'echo rea$0; exec sleep 90' dy\n")
    terminal.expect("ready")
    terminal.hang_up()
    until((sim.folder / "report.json").exists, "the report")
    assert json.loads((sim.folder / "report.json").read_text())["signal"] == signal.SIGHUP


def test_under_nohup_the_job_survives_logout(sim, terminal):
    os.mkfifo(sim.folder / "gate")
    terminal.type("nohup hwlease run --report report.json -- sh -c 'touch up; cat gate' &\n")
    until((sim.folder / "up").exists, "the job")
    terminal.hang_up()
    terminal.shell.wait()
    (sim.folder / "gate").write_text("go")
    until((sim.folder / "report.json").exists, "the report")
    assert json.loads((sim.folder / "report.json").read_text())["exit_code"] == 0
