"""One rank of a test: `rank.py ENGINE SCENARIO VICTIM` leaves what it saw in rank-N.json."""

import atexit
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import hwlease

SHORT_TIMEOUT_S = 2


def join_torch():
    import torch.distributed as dist

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    # The usual TCP store would listen on every interface.
    dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=rank, world_size=size)
    return rank, hwlease.GlobalClock


def join_mpi():
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    return MPI.COMM_WORLD.rank, hwlease.GlobalClock


def join_portal():
    import portal

    from hwlease.compat import dreamer

    rank, size, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "PORT"))
    portal.setup(host="127.0.0.1")
    dreamer.setup(rank == 0, rank, size, port, f"127.0.0.1:{port}")
    return rank, dreamer.GlobalClock


def jitter():
    save, always, never = Clock(0.02, first=True), Clock(-1), Clock(0)
    steps = range(40)
    skipper = {step: random.Random(step).randrange(12) for step in steps}
    pauses, seen = random.Random(rank), {"saved": [], "always": [], "never": []}
    for step in steps:
        time.sleep(pauses.uniform(0, 0.01))
        for name, clock in ("saved", save), ("always", always), ("never", never):
            answer = clock(step, skip=skipper[step] == rank)
            assert type(answer) is bool
            if answer:
                seen[name].append(step)
        if rank == 1:
            never()
    return seen | {"skipped": [step for step in steps if skipper[step] < 3]}


def killed():
    return _lose_the_victim(signal.SIGKILL)


def stuck():
    return _lose_the_victim(signal.SIGSTOP)


def _lose_the_victim(how):
    long_timeout, short_timeout = Clock(-1), Clock(-1, timeout=SHORT_TIMEOUT_S)
    assert long_timeout()
    Path(f"met-{rank}").touch()
    if rank == victim:
        while len(list(Path().glob("met-*"))) < 3:
            time.sleep(0.01)
        os.kill(os.getpid(), how)
    return [_error_of(short_timeout), _error_of(long_timeout)]


def absent():
    """The victim never makes a first call, which is the one that builds the group or communicator."""
    if rank == victim:
        signal.pause()
    return [_error_of(Clock(-1, timeout=SHORT_TIMEOUT_S))]


def mismatched():
    uneven, log, save = Clock(60 if rank == 2 else 600), Clock(5), Clock(5)
    return [_error_of(uneven), _error_of(save if rank == 1 else log)]


def late():
    """A rank is late for the second clock, which must not inherit the first clock's short timeout."""
    sys.modules["torch.distributed"].barrier()
    answers = [Clock(-1, timeout=SHORT_TIMEOUT_S)()]
    time.sleep(SHORT_TIMEOUT_S + 1 if rank == 1 else 0)
    return [*answers, Clock(-1)()]


def beside_a_collective():
    """The ranks start a collective of their own on different sides of the clock's call."""
    clock = Clock(-1, transport=engine)
    answers = [clock(), *([clock()] if rank else [])]
    if engine == "torch":
        import torch

        # Without this, the collective may abort the process at exit.
        atexit.register(torch.distributed.destroy_process_group)
        total = torch.ones(1)
        finish = torch.distributed.all_reduce(total, async_op=True).wait
    else:
        import numpy
        from mpi4py import MPI

        total = numpy.ones(1)
        finish = MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, total).Wait
    answers += [] if rank else [clock()]
    finish()
    return [*answers, total.item()]


def restarted():
    """A clock fails once its process group is destroyed. One made between two groups uses the second."""
    import torch.distributed as dist

    old = Clock(-1)
    assert old()
    dist.destroy_process_group()
    size = int(os.environ.pop("WORLD_SIZE"))
    early = Clock(-1)
    dist.init_process_group("gloo", init_method=Path("again").absolute().as_uri(), rank=rank, world_size=size)
    return [_error_of(old), early(skip=rank == 0), Clock(-1)()]


def _error_of(clock):
    try:
        return clock()
    except hwlease.Error as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    engine, scenario, victim = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    rank, Clock = globals()[f"join_{engine}"]()
    draft = Path(f"rank-{rank}.draft")
    draft.write_text(json.dumps(globals()[scenario]()))
    draft.rename(draft.with_suffix(".json"))
