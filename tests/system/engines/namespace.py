"""A network with nothing but `lo`, for engines that would otherwise listen or call beyond this host.

It is a PID namespace too, so that closing it ends everything that was started inside.
"""

import os
import shutil
import subprocess
import sys

import pytest

from support import PATIENCE_S

_FIRST_PROCESS = """
import signal, socket, subprocess, sys
assert [name for _, name in socket.if_nameindex()] == ["lo"], "it has more interfaces than lo"
subprocess.run([sys.argv[1], "link", "set", "lo", "up"], check=True)
socket.sethostname("localhost")
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Reaps the orphans that it inherits.
print("ready", flush=True)
sys.stdin.read()
"""


def _tool(name):
    path = os.pathsep.join([os.environ["PATH"], "/usr/bin", "/usr/sbin", "/sbin"])
    return shutil.which(name, path=path) or pytest.skip(f"needs `{name}` to make a network namespace")


class Namespace:
    """`[*namespace.enter, *command]` runs a command inside. Skips the test where none can be made."""

    def __init__(self):
        unshare, nsenter, ip = map(_tool, ("unshare", "nsenter", "ip"))
        user = ["--map-root-user"] if os.geteuid() else []
        kinds = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._unshare = subprocess.Popen(
            [unshare, *user, *kinds, sys.executable, "-c", _FIRST_PROCESS, ip],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        if self._unshare.stdout.readline() != "ready\n":
            pytest.skip(f"cannot make a network namespace with only lo: {self._unshare.communicate()[1]}")
        files = f"/proc/{self._unshare.pid}/ns"
        self.enter = [
            nsenter,
            *([f"--user={files}/user", "--preserve-credentials"] if user else []),
            f"--net={files}/net",
            f"--uts={files}/uts",
            f"--mount={files}/mnt",
            f"--pid={files}/pid_for_children",
            "--wd=.",
        ]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._unshare.communicate(timeout=PATIENCE_S)
