"""Where the clock server listens. Each server runs in a network namespace that has only loopback."""

import sys
from importlib.util import find_spec

import pytest

from system.engines.namespace import Namespace

pytestmark = pytest.mark.skipif(not find_spec("portal"), reason="needs portal")

SERVER = """
import hwlease, portal, psutil
from hwlease.compat.dreamer import setup
try:
    portal.setup({settings})
    setup(True, 0, 2, {port!r}, {addr!r}, timeout="1 min")
    print(*(each.laddr.ip for each in psutil.Process().connections() if each.status == "LISTEN"))
except hwlease.Error as error:
    print(error)
"""


def serve(machine, port, addr, settings=""):
    with Namespace() as namespace:
        program = SERVER.format(port=port, addr=addr, settings=settings)
        return machine.execute([*namespace.enter, sys.executable, "-Wignore", "-c", program])


@pytest.mark.parametrize(
    ("port", "addr", "settings", "listening"),
    [
        (2222, "127.0.0.7:2222", "", "127.0.0.7"),
        (2222, "localhost:2222", "", "127.0.0.1"),
        (2222, "2222", "", "127.0.0.1"),
        (2222, "learner:2222", "resolver=lambda address: ('127.0.0.9', address[1])", "127.0.0.9"),
        (2222, "127.0.0.1:2222", "host='0.0.0.0'", "0.0.0.0"),
        ("0.0.0.0:2222", "127.0.0.1:2222", "", "0.0.0.0"),
    ],
)
def test_the_server_listens_only_where_it_is_told_to(machine, port, addr, settings, listening):
    done = serve(machine, port, addr, settings)
    assert (done.stdout.strip(), done.stderr) == (listening, "")


def test_an_address_that_this_host_lacks_is_refused_with_the_fix(machine):
    assert 'port="ADDRESS:2222"' in serve(machine, 2222, "192.0.2.1:2222").stdout
