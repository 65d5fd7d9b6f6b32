"""Running commands as other Unix users."""

import os
import shutil

import pytest

SETPRIV = shutil.which("setpriv")
needs_users = pytest.mark.skipif(os.geteuid() != 0 or not SETPRIV, reason="only root can act as other users")
ADA, BOB, EVE = 60001, 60002, 60003


def as_user(machine, uid):
    """Return the words to put before a command so that it runs as a user with a home folder of its own.

    The user may read every file, because Python and the test's folder may be in root's home. So this cannot
    show that a file is private: look at its owner and mode for that.
    """
    home = machine.folder / f"home-{uid}"
    home.mkdir(exist_ok=True)
    os.chown(home, uid, uid)
    store = machine.environ["HWLEASE_DIR"]
    os.makedirs(os.path.dirname(store), exist_ok=True)
    os.chmod(os.path.dirname(store), 0o1777)
    ids = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    may_read = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    variables = [f"HOME={home}", f"XDG_STATE_HOME={home}", f"XDG_CACHE_HOME={home}", "PATH=/usr/bin:/bin"]
    return [SETPRIV, *ids, *may_read, shutil.which("env"), *variables]
