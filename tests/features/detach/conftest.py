import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from hwlease.cli.commands import load_command
from hwlease.errors import Error
from support import HWLEASE, until


class Jobs:
    """Submits jobs with the real command, and asks about them in the test's own process, which is quicker."""

    def __init__(self, machine, capfd):
        self.machine, self._capfd = machine, capfd
        self.state = machine.folder / "state-of-jobs" / "hwlease"
        machine.environ["XDG_STATE_HOME"] = str(self.state.parent)
        os.mkfifo(machine.folder / "gate")
        self._gate = os.open(machine.folder / "gate", os.O_RDWR)

    gated = ("sh", "-c", "echo running; read line < gate; exit $line")
    """A command that runs until `open_gate`."""

    def open_gate(self, status=0):
        os.write(self._gate, f"{status}\n".encode())

    def submit(self, *arguments, prefix=(), **options):
        done = self.machine.execute([*prefix, HWLEASE, *arguments], **options)
        assert done.returncode == 0, done.stderr
        [job_id] = done.stdout.splitlines()
        return job_id

    def run(self, *arguments, **options):
        return self.submit("run", "-d", *arguments, **options)

    def ask(self, name, *arguments):
        """Return a command's exit status, and its output or else its error message."""
        command = load_command(name)
        try:
            status = command.execute(command.parse(arguments))
        except Error as error:
            return error.exit_code, str(error)
        return status, self._capfd.readouterr().out

    def wait(self, *jobs):
        return self.ask("wait", *jobs)[0]

    def show(self, job):
        return json.loads(self.ask("show", job, "--json")[1])

    def status(self):
        return json.loads(self.ask("status", "--json")[1])

    def history(self):
        return json.loads(self.ask("history", "--json")[1])["jobs"]

    def until_logged(self, job, text):
        until(lambda: text in self.ask("logs", job)[1], f"{text!r} in the log")

    def launcher(self, job):
        status = self.status()
        listed = status["leases"] + status["waiting"] + status["batches"]
        return psutil.Process(next(each["pid"] for each in listed if each["id"] == job))

    def kill_everything(self):
        """Kill all the processes in the test's store at one stroke, as a power cut does."""
        status, processes = self.status(), []
        for each in status["leases"] + status["waiting"] + status["batches"]:
            with suppress(psutil.NoSuchProcess):
                processes += [launcher := psutil.Process(each["pid"]), *launcher.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        until(lambda: not any(map(_is_alive, processes)), "the end of the killed processes")

    def close(self):
        self.kill_everything()
        os.close(self._gate)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def jobs(sim, monkeypatch, capfd):
    made = Jobs(sim, capfd)
    sim.enter(monkeypatch)
    monkeypatch.chdir(sim.folder)
    yield made
    made.close()
