"""Train a small model on pinned ranks, checkpoint on a GlobalClock, and have hwlease report the energy.

    HWLEASE_SIMULATE=2 hwlease run -n 2 --cpus auto --report report.json -- \\
        torchrun --standalone --nproc-per-node 2 --no-python \\
        hwlease pin -- python examples/torchrun_training.py

`run` leases the devices and the CPUs near them, and `pin` gives each rank its own part of those CPUs.
The model stays on the CPU, so simulated devices are enough. A second run resumes from the checkpoint.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist

# The optimizer would import this module later, and its default arguments would then keep the process group
# alive. A rank can abort if Gloo's threads still run when Python exits.
import torch.distributed.nn
from torch import nn

import hwlease


def train(steps: int, save_every: float, checkpoint: Path) -> None:
    model = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    parallel = nn.parallel.DistributedDataParallel(model)

    should_save = hwlease.GlobalClock(every=save_every, first=True, timeout=60)
    for step in range(done + 1, steps + 1):
        x = torch.rand(256, 1) * 6 - 3
        loss = nn.functional.mse_loss(parallel(x), x.sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        if should_save(step) or step == steps:
            # Every rank must call all_reduce at the same step, which the GlobalClock ensures. With a
            # LocalClock, one rank would eventually call it alone and hang.
            total = loss.detach()
            dist.all_reduce(total)
            if dist.get_rank() == 0:
                state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(state, temporary := checkpoint.with_suffix(".draft"))
                temporary.replace(checkpoint)
                print(f"step {step}: loss {total.item() / dist.get_world_size():.4f}, saved", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=float, default=1, metavar="SECONDS")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    args = parser.parse_args()

    dist.init_process_group("gloo")
    device = os.environ["HWLEASE_DEVICES"].split(",")[int(os.environ["LOCAL_RANK"])]
    print(f"rank {dist.get_rank()}: device {device}, CPUs {sorted(os.sched_getaffinity(0))}\n", end="")
    train(args.steps, args.save_every, args.checkpoint)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
