"""Starts the ranks of rank.py on a real engine, on loopback."""

import json
import socket
import sys
from pathlib import Path

from support import PATIENCE_S, until
from system.engines.namespace import Namespace

RANK = Path(__file__).with_name("rank.py")
MPIEXEC = [
    Path(sys.executable).with_name("mpiexec"),
    "-launcher",
    "fork",
    "-iface",
    "lo",
    "-hosts",
    "127.0.0.1",
]

# mpiexec ends all ranks when it sees one die, at times even with -disable-auto-cleanup, before their clocks
# can raise an error. So each rank runs under this shell, which keeps running if the rank is killed.
HIDE_KILL = ["sh", "-c", '"$@"; status=$?; [ $status = 137 ] && exec sleep 600; exit $status', "sh"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_ranks(machine, engine, scenario, count=3, victim=None):
    """Run a scenario and return each rank's result, except that of the `victim`, which never finishes."""
    command = [sys.executable, RANK, engine, scenario, json.dumps(victim)]
    survivors = [rank for rank in range(count) if rank != victim]
    results = [machine.folder / f"rank-{rank}.json" for rank in survivors]
    if engine == "mpi":
        # Whatever its options, mpiexec listens on every interface.
        with Namespace() as namespace:
            job = machine.start([*namespace.enter, *MPIEXEC, "-n", count, *HIDE_KILL, *command])
            if victim is None:
                _expect_success(job)
            until(lambda: all(map(Path.exists, results)) or job.poll() is not None, "the ranks' results")
            assert all(map(Path.exists, results)), job.communicate()
    else:
        env = {"WORLD_SIZE": str(count), "GLOO_SOCKET_IFNAME": "lo", "PORT": str(free_port())}
        ranks = [machine.start(command, env=env | {"RANK": str(rank)}) for rank in range(count)]
        for rank in survivors:
            _expect_success(ranks[rank])
    return [json.loads(result.read_text()) for result in results]


def _expect_success(process):
    assert process.wait(PATIENCE_S) == 0, process.stderr.read()
