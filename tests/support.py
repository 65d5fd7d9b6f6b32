"""A fake machine on which tests run the real command line."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import preloaded
from hwlease.testing import FakeHost

REPOSITORY = Path(__file__).resolve().parent.parent
HWLEASE = str(Path(sys.executable).with_name("hwlease"))
PATIENCE_S = 60

# Recordings of real machines belong to their sources, so they are kept beside the checkout, if at all.
CAPTURES = REPOSITORY.parent / "shared" / "captures"
needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="no recordings beside the checkout")

_PROGRAMS = (
    "sh",
    "bash",
    "env",
    "true",
    "false",
    "cat",
    "echo",
    "sleep",
    "printf",
    "touch",
    "setsid",
    "nohup",
)


def until(condition, what="the condition"):
    """Poll until `condition()` is true, and return its value. Use this only where no event can be awaited."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def gone(pid):
    """Return whether a process has ended, even if nobody has reaped it."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Machine(FakeHost):
    """A fake host whose PATH has a few everyday programs, this Python and hwlease, but no vendor's tool."""

    def __init__(self, folder):
        super().__init__(folder)
        for program in _PROGRAMS:
            (self.folder / "bin" / program).symlink_to(shutil.which(program))
        self.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
        self._started = []

    def hwlease(self, *arguments, env=None, **options):
        """Run the `hwlease` command with these arguments, and return the completed process."""
        return self.execute([HWLEASE, *arguments], env=env, **options)

    def ask(self, *arguments, env=None):
        """Run the command as `hwlease` does, but in a preloaded process, at a quarter of the cost."""
        environ = self.environ | (env or {})
        if not preloaded.can_obey(environ):
            return self.hwlease(*arguments, env=env)
        return preloaded.run([HWLEASE, *map(str, arguments)], environ, self.folder, PATIENCE_S)

    def python(self, program, *arguments, env=None):
        """Run a Python program that must succeed, and return what it prints."""
        done = self.execute([sys.executable, "-c", program, *arguments], env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def execute(self, command, *, env=None, **options):
        """Run any command on this machine, and return the completed process with its output as text."""
        defaults = {"capture_output": True, "text": True, "timeout": PATIENCE_S, "cwd": self.folder}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run(list(map(str, command)), env=self.environ | (env or {}), **defaults | options)

    def start(self, command, *, env=None, **options):
        """Start a command in a session of its own, with pipes. It is killed when the test ends."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        defaults = pipes | {"text": True, "start_new_session": True, "cwd": self.folder}
        process = subprocess.Popen(
            list(map(str, command)), env=self.environ | (env or {}), **defaults | options
        )
        self._started.append(process)
        return process

    def json(self, *arguments, env=None):
        """Run an `hwlease` command that must succeed, and return its output parsed as JSON."""
        done = self.ask(*arguments, env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def ls(self, **env):
        return self.json("ls", "--json", env=env)

    def backend(self, name, **env):
        return next(backend for backend in self.ls(**env)["backends"] if backend["name"] == name)

    def status(self, **env):
        return self.json("status", "--json", env=env)

    def dry_run(self, *request, **env):
        return self.json("run", *request, "--dry-run", "--", "true", env=env)

    def hold(self, *request, env=None):
        """Start a job and wait until it runs. It ends when its stdin is closed, as by `communicate()`."""
        process = self.start([HWLEASE, "run", *request, "--", "sh", "-c", "echo $HWLEASE_ID; cat"], env=env)
        process.lease_id = process.stdout.readline().strip()
        assert process.lease_id, process.stderr.read()
        return process

    def enter(self, monkeypatch):
        """Give the test's own process this machine's environment."""
        for name, value in self.environ.items():
            monkeypatch.setenv(name, value)

    def end_processes(self):
        for process in self._started:
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                with suppress(OSError):
                    stream.close()

    def queue(self, *request, env=None):
        """Start a job like `hold` does, but one that must wait. Return once it has printed why."""
        process = self.start([HWLEASE, "run", *request, "--", "sh", "-c", "echo $HWLEASE_ID; cat"], env=env)
        process.reason = process.stderr.readline()
        assert "waiting" in process.reason, process.reason
        return process

    def granted(self, *request, env=None):
        """Return whether the request is granted without waiting."""
        done = self.ask("run", *request, "--wait", "0", "--", "true", env=env)
        assert done.returncode in (0, 75), done.stderr
        return done.returncode == 0
