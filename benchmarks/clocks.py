"""A GlobalClock call compared with a bare all-reduce on the same transport, on two real ranks.

The ranks run in a network namespace with only `lo`, since mpiexec listens on every interface.
"""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import tempfile
from array import array
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec

from harness import BIN, Row, compare, report, timed

import hwlease

RANKS = 2
MPIEXEC = [str(BIN / "mpiexec"), "-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1", "-n", str(RANKS)]
ON_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def measure() -> Iterator[Row]:
    for engine in "torch", "mpi4py":
        yield from _launch(engine)
    calls: list[object] = []

    def counting(values: Sequence[int], timeout: float) -> Sequence[int]:
        calls.append(values)
        return values

    off = hwlease.GlobalClock(0, transport=counting)
    seconds = timed(off, 100_000)()
    yield Row("GlobalClock that is off", "no call", len(calls), 0, "calls", f"{seconds * 1e9:.0f} ns each")


def _launch(engine: str) -> Iterator[Row]:
    missing = Row(f"GlobalClock over {engine}", "a bare all-reduce", None, 2)
    if not find_spec(engine):
        yield missing._replace(detail=f"{engine} is not installed")
        return
    with tempfile.TemporaryDirectory() as folder:
        # mpiexec also serves to start torch's ranks.
        command = [*ON_LOOPBACK, *MPIEXEC, sys.executable, __file__, "--rank", engine, folder]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    if done.returncode:
        yield missing._replace(detail=done.stderr.strip().rpartition("\n")[2])
    else:
        yield from (Row(*json.loads(line)) for line in done.stdout.splitlines())


def _bare_torch(folder: str) -> dict[str, Callable[[], object]]:
    import torch
    import torch.distributed as dist

    rank = int(os.environ["PMI_RANK"])
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    atexit.register(dist.destroy_process_group)  # Without this, torch may abort as the interpreter exits.
    value = torch.zeros(1, dtype=torch.int64)
    return {"dist.all_reduce of one integer": lambda: dist.all_reduce(value, dist.ReduceOp.BOR)}


def _bare_mpi() -> dict[str, Callable[[], object]]:
    from mpi4py import MPI

    world, value = MPI.COMM_WORLD.Dup(), array("q", [0])
    return {
        "allreduce of one integer": lambda: world.allreduce(0, MPI.BOR),
        "Allreduce of a one-integer buffer": lambda: world.Allreduce(MPI.IN_PLACE, value, MPI.BOR),
    }


def _run_rank(engine: str, folder: str) -> None:
    bare, repeat = (_bare_torch(folder), 100) if engine == "torch" else (_bare_mpi(), 2000)
    ours = timed(hwlease.GlobalClock(600), repeat)
    for name, call in bare.items():
        row = compare(f"GlobalClock over {engine}", ours, name, timed(call, repeat), target=2, rounds=31)
        if os.environ["PMI_RANK"] == "0":
            print(json.dumps(row))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        _run_rank(*sys.argv[2:])
    else:
        report(measure())
