"""Running the `hwlease` command in a fork of a process that has imported it already.

Imports are most of a command's cost, and the tests run thousands of commands only to look at a machine. The
fork has run no command before. But it inherits nothing from the test, such as its limits or its CPUs.
"""

import os
import signal
import subprocess
import sys
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile

from hwlease._base.fork_server import ForkServer
from hwlease.cli.main import main
from hwlease.cli.startup import exit_without_teardown

_SERVER = ForkServer()
_FIRST_ENVIRON = dict(os.environ)

# The server imports this module to find `_supervise`, so these are loaded before it forks.
for name in ("importlib_metadata", *Path(__file__).with_name("launch_modules.txt").read_text().split()):
    import_module(name)


def start():
    """Start the server, before a test changes the limits, CPUs or variables that it would inherit."""
    run(["hwlease", "--version"], {}, "/", timeout=0)


def can_obey(environ):
    """Return whether a fork can obey these variables, of which some are read only when a program starts."""
    changed = {name for name in environ if environ[name] != _FIRST_ENVIRON.get(name)} - {"PYTHONPATH"}
    return not any(name.startswith(("LD_", "LC_", "LANG", "PYTHON")) for name in changed)


def run(command, environ, folder, timeout):
    """Run the command with an empty stdin, and return the completed process with its output as text."""
    with open(os.devnull) as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        fds = [stream.fileno() for stream in (stdin, stdout, stderr)]
        arguments = command, environ, folder, _default_path(), timeout
        with closing(_SERVER.start(_supervise, *arguments, fds=fds)) as channel:
            status = channel.receive()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


@cache
def _default_path():
    """Return `sys.path` without the folders that pytest and the tests have added."""
    program = "import sys; print(*sys.path, sep='\\n')"
    return subprocess.check_output([sys.executable, "-I", "-c", program], text=True).splitlines()


def _supervise(channel, fds, command, environ, folder, path, timeout):
    """Fork the command, and send its exit status. Kill it if it takes too long."""
    if (pid := os.fork()) == 0:
        for number, fd in enumerate(fds):
            os.dup2(fd, number)
            os.close(fd)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environ)
        sys.path[:] = [*filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)), *path]
        sys.argv, sys.orig_argv = command, [sys.executable, *command]
        sys.dont_write_bytecode = False
        try:
            main()
        except SystemExit as error:
            exit_without_teardown(error.code)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
    signal.alarm(timeout)
    channel.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
